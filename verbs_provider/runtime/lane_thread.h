#pragma once

#include <array>

#include "verbs_provider/process/thread.h"
#include "verbs_provider/runtime/lane.h"

namespace uroce::verbs_provider {

// Runs lanes while the program doesn't, and otherwise sleeps.
class LaneThread {
 public:
  ~LaneThread() { Stop(); }

  // The first one starts the thread. Returns 0 or an errno.
  int Add(Lane& lane);
  void Stop();

 private:
  void Run();

  std::array<Lane*, pmd::kMaxLanes> lanes_{};
  std::atomic<size_t> count_ = 0;
  std::atomic<bool> stopping_ = false;
  Thread thread_;
};

}  // namespace uroce::verbs_provider
