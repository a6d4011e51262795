#pragma once

#include <cstdint>
#include <utility>

#include "roce/time.h"

namespace uroce::verbs_provider {

// How long waits for an event take asleep. An emulated CPU needs as long for a peer's answer as a
// real one gives to a busy program, so a long wait awake is judged against these.
class SleepRecord {
 public:
  void OnSleep(roce::Time now) { asleep_since_ = now; }
  void OnEvent(roce::Time now) {
    if (asleep_since_ == roce::kNever) return;
    slept_ += now - std::exchange(asleep_since_, roce::kNever);
    ++sleeps_;
  }

  // Whether sleeping would have taken about as long. A refusal forgets the sleeps, and one comes
  // now and then in any case, so that they are measured anew.
  bool Excuses(roce::Duration awake) {
    if (sleeps_ > 0 && awake <= 2 * slept_ / sleeps_ && ++excused_ <= kMostExcused) return true;
    *this = {};
    return false;
  }

 private:
  static constexpr uint32_t kMostExcused = 128;

  roce::Time asleep_since_ = roce::kNever;
  roce::Duration slept_{};
  int64_t sleeps_ = 0;
  uint32_t excused_ = 0;
};

}  // namespace uroce::verbs_provider
