#include "tools/explore/plan.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "faults/language.h"
#include "roce/mix.h"

namespace uroce::explore {
namespace {

constexpr size_t kMaxFaultsOfARun = 3;
constexpr size_t kMaxSites = 20'000;
constexpr size_t kMaxPlacesShown = 3;
constexpr size_t kWeightOfNewCalls = 4;
constexpr int kMaxDraws = 1000;

// Whether a spec can hold it, and takes it for no pid.
bool IsPlainName(const std::string& name) {
  const auto is_plain = [](char letter) {
    return absl::ascii_isgraph(letter) && std::strchr(",+=/", letter) == nullptr;
  };
  constexpr size_t kMaxBytes = 100;
  return !name.empty() && name.size() <= kMaxBytes && std::ranges::all_of(name, is_plain);
}

}  // namespace

uint64_t HashOf(std::string_view text) {
  uint64_t hash = 0;
  for (const char letter : text) hash = roce::Mix(hash + static_cast<uint8_t>(letter));
  return hash;
}

void Plan::AddSaved(const Injections& faults) {
  if (!faults.empty() && IsNew(faults)) sweep_.insert({{Rank::kSaved, 0}, {faults}});
}

void Plan::Learn(const std::vector<RunPointer>& clean_runs) {
  const auto& processes = clean_runs.front()->trace.processes;
  has_peers_ = std::ranges::count_if(processes,
                                     [](const auto& entry) { return entry.second.UsesRdma(); }) > 1;
  for (const RunPointer& run : clean_runs) AddCalls(*run);
  AddPackets(clean_runs);
}

void Plan::LearnFrom(const Run& run, Outcome outcome) {
  const bool coped = outcome == Outcome::kPassed || outcome == Outcome::kErrorExit ||
                     outcome == Outcome::kStranded;
  if (!coped || run.trial.faults.size() >= kMaxFaultsOfARun) return;
  const size_t weight = AddCalls(run) > 0 ? kWeightOfNewCalls : outcome == Outcome::kPassed ? 1 : 0;
  if (outcome == Outcome::kPassed && run.trial.faults.size() == 1 && !AreHidden(run.trial.faults)) {
    survived_.push_back(run.trial.faults.front());
  }
  parents_.insert(parents_.end(), weight, run.trial.faults);
}

// Which of two namesakes starts first may vary, so that is left out where the site says enough.
std::string Plan::SelectorOf(const Trace& trace, const Process& process,
                             const std::string& site) const {
  if (!IsPlainName(process.name)) return "";
  for (const auto& [pid, other] : trace.processes) {
    if (pid != process.pid && other.UsesRdma() && other.name == process.name &&
        (site.empty() || std::ranges::count(other.calls, site, &Call::site) > 0)) {
      return process.Label();
    }
  }
  // In this run a namesake may have ended before it got there.
  const auto known = sites_.lower_bound({site, process.name + ":"});
  const bool shared = known != sites_.end() && known->first.first == site &&
                      known->first.second.starts_with(process.name + ":");
  return shared ? process.Label() : process.name;
}

size_t Plan::AddCalls(const Run& run) {
  const Injections& before = run.trial.faults;
  size_t added = 0;
  for (const auto& [pid, process] : run.trace.processes) {
    for (const Call& call : process.calls) {
      functions_.insert(FunctionOfVerb(call.verb));
      const std::string selector = SelectorOf(run.trace, process, call.site);
      if (!process.UsesRdma() || sites_.size() >= kMaxSites ||
          !calls_.insert({selector, call.site, call.nth}).second) {
        continue;
      }
      std::vector<Candidate> candidates = CandidatesAt(call, selector, has_peers_);
      if (!before.empty()) {
        // An error path gets the first error of each sort. Combinations bring it the others.
        for (const Candidate& candidate : candidates) singles_.push_back(candidate.fault);
        std::erase_if(candidates, [&call](const Candidate& candidate) {
          return call.nth == 1 && candidate.rank != Rank::kFirstError;
        });
        for (Candidate& candidate : candidates) candidate.rank = Rank::kErrorPath;
      }
      if (candidates.empty()) continue;
      ++added;
      Target*& target = sites_[{call.site, selector}];
      if (target == nullptr || !before.empty()) {
        target = &targets_.emplace_back(
            Target{selector.empty() ? process.name : selector, FunctionOfVerb(call.verb)});
        if (!before.empty()) target->after = before.back().story;
        for (const Source& source : symbols_.SourcesOf(call.stack)) {
          if (!source.IsProgram()) continue;
          files_.insert(source.frame.file);
          if (target->places.size() < kMaxPlacesShown) target->places.push_back(source.Brief());
        }
      }
      for (const Candidate& candidate : candidates) Add(*target, candidate, before);
    }
  }
  return added;
}

void Plan::AddPackets(const std::vector<RunPointer>& clean_runs) {
  struct Kind {
    Packets packets;
    std::set<uint64_t> counts;
  };
  std::map<std::pair<std::string, std::string>, Kind> kinds;
  for (const RunPointer& run : clean_runs) {
    for (const Packets& packets : run->trace.packets) {
      std::string selector;
      for (const auto& [pid, process] : run->trace.processes) {
        if (process.name == packets.process && process.namesake == packets.namesake) {
          selector = SelectorOf(run->trace, process, "");
        }
      }
      Kind& kind = kinds.try_emplace({selector, packets.operation}, Kind{packets}).first->second;
      kind.packets.reliable &= packets.reliable;
      kind.counts.insert(packets.count);
    }
  }
  for (const auto& [key, kind] : kinds) {
    Target& target = targets_.emplace_back(Target{key.first, key.second + " packets"});
    const uint64_t last = kind.counts.size() == 1 ? *kind.counts.begin() : 0;
    for (const Candidate& candidate : CandidatesFor(kind.packets, key.first, last)) {
      Add(target, candidate, {});
    }
  }
}

// An error path is for the shard that has found it.
void Plan::Add(Target& target, const Candidate& candidate, Injections faults) {
  const uint64_t hash = HashOf(candidate.fault.Spec());
  if (faults.empty()) singles_.push_back(candidate.fault);
  if (faults.empty() && hash % shard_.count != shard_.index) return;
  faults.push_back(candidate.fault);
  IsNew(faults);
  Attempt& attempt = target.attempts.emplace_back(Attempt{candidate.label, faults});
  sweep_.insert({{candidate.rank, roce::Mix(hash + seed_)}, {faults, &attempt}});
}

bool Plan::IsNew(const Injections& faults) {
  std::set<std::string> specs;
  for (const Injection& fault : faults) specs.insert(fault.Spec());
  return specs.size() == faults.size() &&
         faults::ParseFaults(std::vector(specs.begin(), specs.end())).ok() &&
         tried_.insert(specs).second;
}

std::optional<Plan::Case> Plan::NextOfSweep() {
  if (sweep_.empty()) return std::nullopt;
  return std::move(sweep_.extract(sweep_.begin()).mapped());
}

uint64_t Plan::Draw(size_t bound) { return (draws_ = roce::Mix(draws_)) % bound; }

std::optional<Plan::Case> Plan::NextCombination() {
  for (int draws = 0; draws < kMaxDraws && !parents_.empty() && !singles_.empty(); ++draws) {
    // What a program copes with one at a time is likeliest to be too much together.
    const bool of_survived = !survived_.empty() && Draw(2) == 0;
    const Injections& others = of_survived ? survived_ : singles_;
    Injections faults =
        of_survived ? Injections{others[Draw(others.size())]} : parents_[Draw(parents_.size())];
    faults.push_back(others[Draw(others.size())]);
    if (IsNew(faults)) return Case{faults};
  }
  return std::nullopt;
}

std::vector<std::string> Plan::NeverCalled() const {
  std::set<std::string> never;
  for (const std::string& file : files_) {
    ForEachDynamicSymbol(file, [&](std::string_view name, bool imported) {
      if (imported && (name.starts_with("ibv_") || name.starts_with("rdma_")) && CanFail(name) &&
          !functions_.contains(std::string(name))) {
        never.emplace(name);
      }
    });
  }
  return {never.begin(), never.end()};
}

}  // namespace uroce::explore
