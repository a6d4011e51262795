#include "tools/explore/shrink.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tools/explore/plan.h"
#include "tools/report/text.h"

namespace uroce::explore {
namespace {

using absl::StrCat;
using report::ShellLine;

constexpr size_t kTries = 10;
constexpr size_t kFirstTries = 2;
constexpr size_t kMaxCaptureTries = 3;

std::pair<const Process*, const Call*> FindStrike(const Run& run, const Injection& fault) {
  for (const auto& [pid, process] : run.trace.processes) {
    if (const Call* call = StruckCall(process, fault)) return {&process, call};
  }
  return {};
}

}  // namespace

std::vector<RunPointer> Shrinker::Showing(const Trial& trial, size_t times) {
  std::vector<RunPointer> runs = parts_.runner.Repeat(trial, times);
  std::erase_if(runs, [this](const RunPointer& run) {
    return std::ranges::count(parts_.judge.Of(*run).symptoms, symptom_.signature,
                              &Symptom::signature) == 0;
  });
  return runs;
}

void Shrinker::Shrink() {
  trial_.settles = true;
  DropFaults();
  Measure();
  if (repeats_ > 0 && repeats_ + 1 < tries_) {
    // Perhaps the faults have nothing to do with it.
    const Trial clean{.settles = true};
    if (const std::vector<RunPointer> runs = Showing(clean, kTries); !runs.empty()) {
      trial_ = clean;
      run_ = runs.front();
      repeats_ = runs.size();
    }
  }
  if (repeats_ > 0) Record();
}

void Shrinker::DropFaults() {
  for (size_t i = 0; i < trial_.faults.size() && trial_.faults.size() > 1;) {
    Trial fewer = trial_;
    fewer.faults.erase(fewer.faults.begin() + static_cast<long>(i));
    if (const std::vector<RunPointer> runs = Showing(fewer, kFirstTries); runs.empty()) {
      ++i;
    } else {
      trial_ = fewer;
      run_ = runs.front();
    }
  }
}

// The plainest comes first. A call's number is easier to read than its site, and outlasts a
// rebuild.
std::vector<Trial> Shrinker::SpellingsOf(const Trial& trial) const {
  Trial lax = trial;
  // A leak shows in what --strict says.
  lax.strict = parts_.recipe.is_strict || symptom_.kind == "strict" || symptom_.kind == "leak";
  Trial plain = lax;
  for (Injection& fault : plain.faults) {
    const auto [process, call] = FindStrike(*run_, fault);
    if (call == nullptr || fault.process.empty()) continue;
    const bool has_namesakes =
        std::ranges::any_of(run_->trace.processes, [own = process](const auto& entry) {
          return entry.second.name == own->name && entry.second.namesake > 1;
        });
    if (has_namesakes) fault.process = process->Label();
    fault.site.clear();
    fault.call = call->ordinal;
  }
  std::vector<Trial> spellings = {plain, lax, trial};
  const auto same = [this](const Trial& one, const Trial& other) {
    return parts_.recipe.OptionsFor(one) == parts_.recipe.OptionsFor(other);
  };
  spellings.erase(std::unique(spellings.begin(), spellings.end(), same), spellings.end());
  return spellings;
}

void Shrinker::Measure() {
  const std::vector<Trial> spellings = SpellingsOf(trial_);
  for (const Trial& spelling : spellings) {
    std::vector<RunPointer> runs = Showing(spelling, kFirstTries);
    if (runs.size() < kFirstTries && &spelling != &spellings.back()) continue;
    for (const RunPointer& run : Showing(spelling, kTries - kFirstTries)) runs.push_back(run);
    if (!parts_.runner.status().ok()) return;
    tries_ = kTries;
    if (runs.size() <= repeats_) continue;
    repeats_ = runs.size();
    trial_ = spelling;
    if (repeats_ == kTries) return;
  }
}

// A hang that was cut short has to show that it lasts.
void Shrinker::Record() {
  Trial recorded = trial_;
  recorded.capture = true;
  recorded.patient = run_->cut_off && !run_->timed_out;
  for (size_t tries = 0; tries < kMaxCaptureTries && parts_.runner.status().ok(); ++tries) {
    const std::vector<RunPointer> runs = Showing(recorded, 1);
    if (runs.empty()) continue;
    run_ = runs.front();
    return;
  }
  refuted_ = recorded.patient && symptom_.kind == "hang" && repeats_ == kTries &&
             parts_.runner.status().ok();
}

bool Shrinker::IsReal() const {
  const std::string& kind = symptom_.kind;
  const bool is_proof = kind == "crash" || kind == "sanitizer" || kind == "strict";
  return is_proof || (!refuted_ && (repeats_ > 0 || tries_ == 0));
}

Finding Shrinker::ToFinding() const {
  Finding finding{.symptom = symptom_,
                  .id = absl::StrFormat("%s-%08x", symptom_.kind, HashOf(symptom_.signature) >> 32),
                  .faults = trial_.faults,
                  .output = run_->output,
                  .repeats = repeats_,
                  .tries = tries_};
  for (const Symptom& symptom : parts_.judge.Of(*run_).symptoms) {
    if (symptom.signature == symptom_.signature) finding.symptom = symptom;
  }
  std::vector<std::string> stories;
  for (const Injection& fault : run_->trial.faults) {
    stories.push_back(fault.story);
    const auto [process, call] = FindStrike(*run_, fault);
    if (call == nullptr) continue;
    finding.exhibits.push_back({StrCat("The fault in ", process->name, ": ", fault.story),
                                parts_.symbols.LinesOf(call->stack)});
    absl::StrAppend(&stories.back(), " at ", parts_.symbols.PlaceOf(call->stack));
  }
  finding.title = StrCat(finding.symptom.title, stories.empty() ? " with no fault" : " after ",
                         absl::StrJoin(stories, " and "));
  for (const Exhibit& exhibit : finding.symptom.exhibits) finding.exhibits.push_back(exhibit);
  const Recipe& recipe = parts_.recipe;
  finding.command =
      StrCat("uroce run ", ShellLine(recipe.OptionsFor(trial_)), " -- ", ShellLine(recipe.command));
  if (symptom_.kind == "verify") {
    absl::StrAppend(&finding.command, "; UROCE_STATUS=$? ", ShellLine({"sh", "-c", recipe.verify}));
  }
  if (parts_.runner.pool().tmpdir_is_used()) {
    finding.command = StrCat("(export TMPDIR=\"$(mktemp -d)\"; ", finding.command, ")");
  }
  return finding;
}

}  // namespace uroce::explore
