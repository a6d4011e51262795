#pragma once

#include <algorithm>
#include <atomic>

#include "pmd/ipc/os/clock.h"

namespace uroce::pmd {

// The time by which the protocol's timers run. It is the real time until a simulator on the frame
// socket drives it. It then runs no faster than the real time, and stays behind by what it lost.
class WireClock {
 public:
  roce::Time At(roce::Time real) const {
    const roce::Duration state = state_.load(std::memory_order_relaxed);
    return state > roce::Duration() ? roce::Time(state) : real + state;
  }
  roce::Time Now() const { return At(pmd::Now()); }

  // The real time at which to look again whether a deadline of this clock has come.
  roce::Time RealTimeOf(roce::Time deadline) const {
    constexpr roce::Duration kLookEvery = std::chrono::milliseconds(1);
    const roce::Duration state = state_.load(std::memory_order_relaxed);
    if (deadline == roce::kNever) return deadline;
    if (state <= roce::Duration()) return deadline - state;
    const roce::Duration left = deadline - roce::Time(state);
    return pmd::Now() + (left > roce::Duration() ? std::max(left, kLookEvery) : left);
  }

  // It stands at that time until the next call.
  void Set(roce::Time time) { state_ = time.time_since_epoch(); }
  // It goes on by itself from where it stands.
  void Release(roce::Time real) { state_ = std::min(At(real) - real, roce::Duration()); }

 private:
  // The time if it is positive. Otherwise what to add to the real time.
  std::atomic<roce::Duration> state_{};
};

inline constinit const WireClock kRealClock;

}  // namespace uroce::pmd
