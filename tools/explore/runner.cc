#include "tools/explore/runner.h"

#include "tools/explore/watcher.h"

namespace uroce::explore {
namespace {

// A busy machine makes a run this many times slower than it was without a fault.
constexpr int kSlowdown = 3;

}  // namespace

absl::Status Runner::status() const {
  return pool_.interrupted() ? absl::CancelledError("the search was interrupted") : status_;
}

void Runner::Start(const Trial& trial, const OnEnd& on_end) {
  status_.Update(pool_.Start(trial, [this, on_end](const RunPointer& run) {
    if (run->timed_out && run->trace.done) lasting_stalls_.insert(judge_.StallOf(*run));
    on_end(run);
  }));
}

std::vector<RunPointer> Runner::Repeat(const Trial& trial, size_t times) {
  // After an interruption, runs that end later still have a place.
  const auto ended = std::make_shared<std::vector<RunPointer>>();
  for (size_t started = 0; ended->size() < times && status().ok(); pool_.Step()) {
    for (; started < times && pool_.HasRoom() && status().ok(); ++started, ++repeats_) {
      Start(trial, [ended](const RunPointer& run) { ended->push_back(run); });
    }
    if (started == times) meanwhile();
  }
  return *ended;
}

bool Runner::IsIdle(const Run& run) {
  if (learning_limit_) return false;
  return (run.trace.resting && run.elapsed > baseline_.duration) ||
         run.elapsed > kSlowdown * baseline_.duration + kStallTime;
}

bool Runner::HasTimedOut(const Run& run) {
  if (run.trace.finishing) {
    return run.finishing_for >
           learning_limit_.value_or(kSlowdown * baseline_.duration + timeout_) + kStallTime;
  }
  if (!learning_limit_) return run.elapsed > kSlowdown * baseline_.duration + timeout_;
  return run.elapsed > *learning_limit_ || run.stalled_for > kSlowdown * timeout_;
}

bool Runner::IsOver(const Run& run) {
  const Trace& trace = run.trace;
  if (learning_limit_)
    return trace.wait_status && (trace.stalled || run.since_command_ended > timeout_);
  const auto is_awaited = [this](const auto& entry) {
    const Process& process = entry.second;
    return process.UsesRdma() && !process.wait_status && !baseline_.IsDaemon(process);
  };
  if (run.since_command_ended > kSettlingTime &&
      std::ranges::none_of(trace.processes, is_awaited)) {
    return true;
  }
  return trace.stalled && !run.trial.patient && run.elapsed > baseline_.duration + kStallTime / 2 &&
         lasting_stalls_.contains(judge_.StallOf(run));
}

}  // namespace uroce::explore
