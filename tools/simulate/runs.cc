#include "tools/simulate/runs.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <mutex>
#include <thread>

#include "absl/strings/str_cat.h"
#include "tools/report/terminal.h"

namespace uroce::simulate {
namespace {

namespace fabric = sim::fabric;

// Of flows, links and samples, over a whole sweep.
constexpr size_t kMaxRowsKept = 2'000'000;

unsigned CoresAllowed() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(std::thread::hardware_concurrency(), 1U);
}

// Hands out the runs to threads, and adds up their progress.
class Runner {
 public:
  Runner(const Study& study, const fabric::Hooks& hooks)
      : study_(study), hooks_(hooks), outcomes_(study.variants.size() * study.seeds.size()) {}

  absl::StatusOr<std::vector<Outcome>> Run(size_t jobs) {
    {
      std::vector<std::jthread> helpers;
      try {
        while (helpers.size() + 1 < std::min(jobs, outcomes_.size())) {
          helpers.emplace_back([this] { Work(); });
        }
      } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
        // Fewer threads give the same results.
      }
      Work();
    }
    if (!status_.ok()) return status_;
    return std::move(outcomes_);
  }

 private:
  void Work() {
    for (size_t index = next_++; index < outcomes_.size(); index = next_++) {
      absl::Status status;
      try {
        status = RunOne(index);
      } catch (const std::bad_alloc&) {
        status = absl::ResourceExhaustedError("out of memory: run less, or with fewer --jobs");
      }
      const std::scoped_lock lock(mutex_);
      status_.Update(status);
      if (!status_.ok()) return;
    }
  }

  // Returns whether to go on.
  bool Advance(double& counted, double done) {
    const std::scoped_lock lock(mutex_);
    runs_done_ += done - std::exchange(counted, done);
    const size_t runs = outcomes_.size();
    progress_.ShowBar(runs_done_ / static_cast<double>(runs),
                      runs == 1 ? "" : absl::StrCat("of ", runs, " runs"));
    return status_.ok();
  }

  absl::Status RunOne(size_t index) {
    const size_t variant = index / study_.seeds.size();
    const size_t seed = index % study_.seeds.size();
    Outcome& outcome = outcomes_[index];
    outcome.variant = &study_.variants[variant];
    fabric::Scenario scenario = outcome.variant->scenario;
    outcome.seed = scenario.seed = study_.seeds[seed];
    double counted = 0;
    fabric::Hooks hooks = hooks_;
    hooks.progress = [&](fabric::Picos now, double done) {
      return Advance(counted, done) && (!hooks_.progress || hooks_.progress(now, done));
    };
    absl::StatusOr<fabric::Result> result = fabric::Simulate(scenario, hooks);
    if (!result.ok()) return result.status();
    Advance(counted, 1);

    outcome.metrics = MetricsOf(*result);
    for (const Bound& bound : outcome.variant->bounds) {
      const absl::StatusOr<Metric> metric = FindMetric(*result, bound.metric);
      if (!metric.ok()) return metric.status();
      outcome.checks.push_back({&bound, *metric});
    }
    const size_t rows = result->flows.size() + result->links.size() + result->series.goodput.size();
    outcome.detailed =
        (seed == 0 && variant < kDetailedVariants) || rows * outcomes_.size() <= kMaxRowsKept;
    if (!outcome.detailed) {
      result->nodes = decltype(result->nodes)();
      result->flows = decltype(result->flows)();
      result->links = decltype(result->links)();
      result->series = {};
    }
    outcome.result = *std::move(result);
    return absl::OkStatus();
  }

  const Study& study_;
  const fabric::Hooks& hooks_;
  std::vector<Outcome> outcomes_;
  std::atomic<size_t> next_ = 0;

  std::mutex mutex_;  // Guards what follows.
  absl::Status status_;
  double runs_done_ = 0;
  report::Progress progress_;
};

}  // namespace

double Outcome::operator[](const std::string& metric) const {
  const auto found = std::ranges::find(metrics, metric, &Metric::name);
  if (found != metrics.end()) return found->value;
  for (const fabric::FlowSummary& workload : result.workloads) {
    if (!metric.starts_with(workload.name)) continue;
    for (const Metric& own : MetricsOf(workload)) {
      if (absl::StrCat(workload.name, ".", own.name) == metric) return own.value;
    }
  }
  return NAN;
}

size_t CountChecks(Outcomes outcomes) {
  size_t count = 0;
  for (const Outcome& outcome : outcomes) count += outcome.checks.size();
  return count;
}

size_t CountMissed(Outcomes outcomes) {
  size_t count = 0;
  for (const Outcome& outcome : outcomes) {
    count += std::ranges::count(outcome.checks, false, &Check::met);
  }
  return count;
}

absl::StatusOr<std::vector<Outcome>> RunAll(const Study& study, unsigned jobs,
                                            const fabric::Hooks& hooks) {
  return Runner(study, hooks).Run(jobs == 0 ? CoresAllowed() : jobs);
}

}  // namespace uroce::simulate
