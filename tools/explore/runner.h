#pragma once

#include "tools/explore/judge.h"

namespace uroce::explore {

// Carries out trials, and decides how long each gets.
//
// A run that stalls may yet go on, when one of the program's own timeouts ends. So it gets the
// whole of --timeout, unless an earlier run has stalled in the same way and has used all that in
// vain.
class Runner : private Pool::Policy {
 public:
  using OnEnd = std::function<void(const RunPointer&)>;

  Runner(const Recipe& recipe, const Baseline& baseline, Judge& judge, roce::Duration timeout)
      : baseline_(baseline), judge_(judge), timeout_(timeout), pool_(recipe, *this) {}

  Pool& pool() { return pool_; }
  // Until this, nothing is known of how long the command takes, and it gets `limit`.
  void StartLearning(roce::Duration limit) { learning_limit_ = limit; }
  void StopLearning() { learning_limit_.reset(); }

  // Something that keeps runs from starting, or a signal.
  absl::Status status() const;
  void Start(const Trial& trial, const OnEnd& on_end);
  // Runs a trial so many times, and returns those that have ended: all, unless status() says why
  // not.
  std::vector<RunPointer> Repeat(const Trial& trial, size_t times);
  size_t repeats() const { return repeats_; }

  // Comes after each step of Repeat() that leaves no run waiting, and may start others.
  std::function<void()> meanwhile = [] {};

 private:
  bool IsIdle(const Run& run) override;
  bool HasTimedOut(const Run& run) override;
  bool IsOver(const Run& run) override;

  const Baseline& baseline_;
  Judge& judge_;
  const roce::Duration timeout_;
  std::optional<roce::Duration> learning_limit_;
  std::set<std::string> lasting_stalls_;
  absl::Status status_;
  size_t repeats_ = 0;
  Pool pool_;
};

}  // namespace uroce::explore
