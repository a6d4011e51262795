#include "tools/explore/search.h"

#include <fnmatch.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "pmd/ipc/os/clock.h"
#include "tools/explore/shrink.h"
#include "tools/report/terminal.h"
#include "tools/report/text.h"

namespace uroce::explore {
namespace {

using absl::StrCat;

constexpr std::chrono::minutes kDefaultTime(10);
constexpr size_t kSweepRunsForACombination = 4;
constexpr size_t kMoreCleanRuns = 2;
constexpr size_t kMaxFindings = 100;
constexpr size_t kMaxTriesOfASymptom = 2;
constexpr size_t kMaxBrokenRunsInARow = 10;
constexpr size_t kQuotedLines = 20;

std::string WithOutput(const std::string& message, const Run& run) {
  std::vector<std::string> lines =
      absl::StrSplit(run.output + run.verify_output, '\n', absl::SkipEmpty());
  // These are about the fault that stands in for none.
  std::erase_if(lines, [](const std::string& line) {
    return line.starts_with("uroce: repeat these faults") || line.starts_with("uroce: the fault '");
  });
  if (lines.size() > kQuotedLines) lines.erase(lines.begin(), lines.end() - kQuotedLines);
  return lines.empty() ? message
                       : StrCat(message, ". Its output ends:\n  ", absl::StrJoin(lines, "\n  "));
}

class Searcher {
 public:
  explicit Searcher(const Terms& terms) : terms_(terms) {}

  absl::StatusOr<Result> Run() {
    if (absl::Status status = Learn(); !status.ok()) return status;
    runner_.meanwhile = [this] { StartRuns(); };
    while (runner_.status().ok() && status_.ok()) {
      StartRuns();
      if (!suspects_.empty()) {
        LookIntoSuspect();
      } else if (runner_.pool().empty()) {
        break;
      } else {
        runner_.pool().Step();
      }
    }
    while (!suspects_.empty()) LookIntoSuspect();
    progress_.Clear();
    return Conclude();
  }

 private:
  struct Suspect {
    RunPointer run;
    Symptom symptom;
  };

  void Say(const std::string& line) {
    progress_.Clear();
    std::fprintf(stderr, "uroce: %s\n", report::Printable(line).c_str());
  }

  // Returns what is wrong with runs that have no fault, or nothing.
  std::string CheckClean(const std::vector<RunPointer>& runs) {
    for (const RunPointer& run : runs) {
      const Trace& trace = run->trace;
      if (!trace.done) return WithOutput("it could not be run", *run);
      if (!trace.wait_status) {
        return WithOutput("it did not end: if it only needs longer, raise --timeout and --time",
                          *run);
      }
      for (const Symptom& symptom : judge_.Of(*run).symptoms) {
        // The title may quote a line of the output.
        if (symptom.kind == "verify")
          return WithOutput(symptom.title.substr(0, symptom.title.find(':')), *run);
        if (symptom.kind == "crash") return WithOutput(symptom.title, *run);
      }
      if (*trace.wait_status != 0) return WithOutput("it " + DescribeEnd(*trace.wait_status), *run);
    }
    return "";
  }

  // Also finds out whether runs can go side by side.
  absl::Status Learn() {
    Pool& pool = runner_.pool();
    const Trial clean{.settles = true};
    runner_.StartLearning(
        std::max<roce::Duration>(terms_.time.value_or(kDefaultTime), terms_.timeout));
    bool together = !terms_.has_wire;
    pool.SetIsolated(together);
    std::vector<RunPointer> runs = runner_.Repeat(clean, 1);
    if (const std::string problem = CheckClean(runs); together && !problem.empty()) {
      pool.SetIsolated(together = false);
      runs = runner_.Repeat(clean, 1);
      if (runner_.status().ok() && CheckClean(runs).empty()) {
        Say("the command failed with no fault in a network namespace of its own, and passed "
            "outside it, so runs take turns: " +
            problem);
      }
    }
    if (!runner_.status().ok()) return runner_.status();
    if (const std::string problem = CheckClean(runs); !problem.empty()) {
      return absl::FailedPreconditionError(
          "the command fails with no fault, so it is not explored: " + problem);
    }
    together &= terms_.jobs > 1;
    pool.SetJobs(together ? terms_.jobs : 1);
    std::vector<RunPointer> more = runner_.Repeat(clean, kMoreCleanRuns);
    if (const std::string problem = CheckClean(more); together && !problem.empty()) {
      pool.SetJobs(1);
      more = runner_.Repeat(clean, 2 * kMoreCleanRuns);
      if (runner_.status().ok() && CheckClean(more).empty()) {
        Say("runs with no fault failed side by side, and passed alone, so they take turns: " +
            problem);
      }
    }
    if (const std::string problem = CheckClean(more); !problem.empty()) {
      return absl::FailedPreconditionError(
          "the command sometimes fails with no fault, so it is not explored: " + problem);
    }
    if (!runner_.status().ok()) return runner_.status();
    runner_.StopLearning();
    runs.insert(runs.end(), more.begin(), more.end());
    return TakeBaseline(runs);
  }

  absl::Status TakeBaseline(const std::vector<RunPointer>& runs) {
    for (const RunPointer& run : runs) baseline_.Add(*run);
    for (const RunPointer& run : runs) {
      for (const Symptom& symptom : judge_.Of(*run).symptoms) {
        if (!baseline_.signatures.insert(symptom.signature).second) continue;
        Say(StrCat("this needs no fault, and so is no finding: ", symptom.kind, ": ",
                   symptom.title));
      }
    }
    for (const Injections& faults : terms_.saved.cases) plan_.AddSaved(faults);
    plan_.Learn(runs);
    if (!result_.targets.empty()) return absl::OkStatus();
    return absl::FailedPreconditionError(
        WithOutput("the command made no RDMA call, so there is nothing to explore", *runs.front()));
  }

  std::optional<Plan::Case> NextCase() {
    if (started_ >= terms_.runs.value_or(SIZE_MAX) || result_.findings.size() >= kMaxFindings ||
        (Elapsed() >= TimeLimit() && started_ > 0)) {
      return std::nullopt;
    }
    if (std::optional<Plan::Case> next = plan_.NextOfSweep()) return next;
    const bool has_budget = terms_.time || terms_.runs;
    if (!has_budget && combinations_ * kSweepRunsForACombination >= started_ - combinations_) {
      return std::nullopt;
    }
    std::optional<Plan::Case> next = plan_.NextCombination();
    if (next) ++combinations_;
    return next;
  }

  void StartRuns() {
    ShowProgress();
    while (runner_.pool().HasRoom() && runner_.status().ok() && status_.ok()) {
      const std::optional<Plan::Case> next = NextCase();
      if (!next) return;
      ++started_;
      runner_.Start({next->faults}, [this, attempt = next->attempt](const RunPointer& run) {
        OnEnd(run, attempt);
      });
    }
  }

  void OnEnd(const RunPointer& run, Attempt* attempt) {
    const Verdict verdict = judge_.Of(*run);
    ++result_.runs;
    ++result_.outcomes[verdict.outcome];
    if (attempt != nullptr) attempt->outcome = verdict.outcome;
    broken_in_a_row_ = verdict.outcome == Outcome::kBroken ? broken_in_a_row_ + 1 : 0;
    if (broken_in_a_row_ == kMaxBrokenRunsInARow) {
      status_ = absl::InternalError(WithOutput("runs can no longer be carried out", *run));
    }
    plan_.LearnFrom(*run, verdict.outcome);
    for (const Symptom& symptom : verdict.symptoms) {
      if (attempt != nullptr && attempt->signature.empty()) attempt->signature = symptom.signature;
      ++cases_[symptom.signature];
      if (!closed_.contains(symptom.signature)) suspects_.push_back({run, symptom});
    }
  }

  bool IsIgnored(const Finding& finding) const {
    return std::ranges::any_of(terms_.saved.ignored, [&finding](const std::string& pattern) {
      return pattern == finding.id || fnmatch(StrCat("*", pattern, "*").c_str(),
                                              finding.Headline().c_str(), FNM_NOESCAPE) == 0;
    });
  }

  void LookIntoSuspect() {
    const Suspect suspect = std::move(suspects_.front());
    suspects_.pop_front();
    const std::string& signature = suspect.symptom.signature;
    // One symptom may have several causes, of which the user ignores only some.
    std::set<std::string> causes;
    for (const Injection& fault : suspect.run->trial.faults) {
      causes.insert(fault.verb.empty() ? fault.effect : fault.verb);
    }
    std::set<std::string>& ignored = ignored_causes_[signature];
    if (closed_.contains(signature) ||
        std::ranges::any_of(causes, [&](const auto& cause) { return ignored.contains(cause); })) {
      return;
    }
    Shrinker shrinker({terms_.recipe, runner_, judge_, symbols_}, suspect.run, suspect.symptom);
    // A known finding is not worth the runs.
    const bool known = IsIgnored(shrinker.ToFinding());
    if (!known) {
      if (++tries_[signature] == kMaxTriesOfASymptom) closed_.insert(signature);
      shrinker.Shrink();
    }
    if (!shrinker.IsReal()) {
      ++result_.unrepeated;
      return;
    }
    std::erase_if(result_.findings,
                  [&](const Finding& older) { return older.symptom.signature == signature; });
    Finding& finding = result_.findings.emplace_back(shrinker.ToFinding());
    finding.ignored = known || IsIgnored(finding);
    if (finding.ignored) return ignored.merge(causes);
    closed_.insert(signature);
    status_.Update(
        SaveFinding(terms_.folder, shrinker.CapturePath(), runner_.status().ok(), finding));
    Say("found " + finding.Headline());
  }

  roce::Duration Elapsed() const { return pmd::Now() - start_; }
  roce::Duration TimeLimit() const {
    return terms_.time.value_or(terms_.runs ? roce::Duration::max() : roce::Duration(kDefaultTime));
  }

  void ShowProgress() {
    const auto share = [](auto part, auto whole) {
      return static_cast<double>(part) / static_cast<double>(whole);
    };
    const size_t sweep = started_ - combinations_ + plan_.sweep_left();
    double done = share(Elapsed().count(), TimeLimit().count());
    if (terms_.runs || !terms_.time) {
      const size_t planned = terms_.runs.value_or(sweep + sweep / kSweepRunsForACombination + 1);
      done = std::max(done, share(result_.runs, planned));
    }
    progress_.ShowBar(done, StrCat(report::Count(result_.runs, "run"), ", ",
                                   report::Count(result_.CountUnignored(), "finding")));
  }

  absl::StatusOr<Result> Conclude() {
    status_.Update(runner_.status());
    result_.interrupted = !status_.ok();
    if (absl::IsCancelled(status_) && result_.CountUnignored() == 0) {
      return absl::CancelledError(StrCat(status_.message(), " after ",
                                         report::Count(result_.runs, "run"), " with no finding"));
    }
    if (!status_.ok() && result_.CountUnignored() == 0) return status_;
    if (!status_.ok() && !absl::IsCancelled(status_)) Say(std::string(status_.message()));
    if (result_.runs >= kMaxBrokenRunsInARow &&
        result_.outcomes.rbegin()->first < Outcome::kPassed) {
      return absl::FailedPreconditionError(
          "no fault struck the command: its programs must use the engine that they are given, and "
          "have the same names in each run");
    }
    for (Finding& finding : result_.findings) finding.cases = cases_[finding.symptom.signature];
    result_.seed = terms_.seed;
    result_.reruns = runner_.repeats();
    result_.elapsed = Elapsed();
    result_.clean_duration = baseline_.duration;
    result_.never_called = plan_.NeverCalled();
    return std::move(result_);
  }

  const Terms& terms_;
  const roce::Time start_ = pmd::Now();
  Result result_;
  Symbols symbols_;
  Baseline baseline_;
  Judge judge_{baseline_, symbols_};
  Plan plan_{result_.targets, symbols_, terms_.seed, terms_.shard};
  Runner runner_{terms_.recipe, baseline_, judge_, terms_.timeout};
  report::Progress progress_;
  absl::Status status_;
  size_t started_ = 0;
  size_t combinations_ = 0;
  size_t broken_in_a_row_ = 0;
  std::deque<Suspect> suspects_;
  // These go by signature. A symptom is closed once it is a finding, or has had all its tries.
  std::set<std::string> closed_;
  std::map<std::string, std::set<std::string>> ignored_causes_;
  std::map<std::string, size_t> tries_;
  std::map<std::string, size_t> cases_;
};

}  // namespace

absl::StatusOr<Result> Search(const Terms& terms) { return Searcher(terms).Run(); }

}  // namespace uroce::explore
