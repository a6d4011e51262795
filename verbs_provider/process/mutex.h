#pragma once

#include <mutex>

#include "verbs_provider/process/signals.h"

namespace uroce::verbs_provider {

// A mutex whose holder takes no signal. It nests, and unlike std::recursive_mutex it stays its
// holder's in a forked child.
class Mutex {
 public:
  void lock() {
    Take([this] {
      mutex_.lock();
      return true;
    });
  }
  bool try_lock() {
    return Take([this] { return mutex_.try_lock(); });
  }
  void unlock() {
    shim::ThreadState& thread = *holder_.load(std::memory_order_relaxed);
    if (--depth_ == 0) {
      holder_.store(nullptr, std::memory_order_relaxed);
      mutex_.unlock();
    }
    DeferredSignals::End(thread);
  }

 private:
  template <typename Acquire>
  bool Take(Acquire acquire) {
    shim::ThreadState& thread = ThisThread();
    DeferredSignals::Begin(thread);
    if (holder_.load(std::memory_order_relaxed) != &thread && !acquire()) {
      DeferredSignals::End(thread);
      return false;
    }
    holder_.store(&thread, std::memory_order_relaxed);
    ++depth_;
    return true;
  }

  std::mutex mutex_;
  std::atomic<shim::ThreadState*> holder_ = nullptr;
  uint32_t depth_ = 0;
};

}  // namespace uroce::verbs_provider
