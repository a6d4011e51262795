#pragma once

#include <algorithm>
#include <cstdint>

namespace uroce::verbs_provider {

// Whether waiting awake has been paying off. Each failure in a row doubles the waits that go
// without it.
class SpinRecord {
 public:
  // Ask once for each wait.
  bool AllowsSpin() {
    if (spins_to_skip_ == 0) return true;
    --spins_to_skip_;
    return false;
  }
  void OnSuccess() { failures_ = 0; }
  void OnFailure(uint32_t weight = 1) {
    failures_ = std::min(failures_ + weight, kMostFailures);
    spins_to_skip_ = 1U << failures_;
  }

 private:
  static constexpr uint32_t kMostFailures = 8;

  uint32_t failures_ = 0;
  uint32_t spins_to_skip_ = 0;
};

}  // namespace uroce::verbs_provider
