#pragma once

#include <mutex>

#include "verbs_provider/runtime/guarded_channel.h"
#include "verbs_provider/runtime/uncancellable.h"

namespace uroce::verbs_provider {

// The control connection, for any thread.
class EngineClient {
 public:
  explicit EngineClient(pmd::Channel channel) : channel_(std::move(channel)) {}

  // EIO, as for a device that the kernel has removed, means that the engine is out of reach.
  template <typename Request>
  pmd::Answer<typename Request::Reply> Call(const Request& request, std::span<const int> fds = {}) {
    if (!IsIntact()) return {.error = EIO};
    const Uncancellable uncancellable;
    const std::lock_guard lock(mutex_);
    auto answer = channel_->Call(request, {}, fds);
    if (answer.error == ECONNRESET) answer.error = EIO;
    return answer;
  }

  bool IsIntact() const { return channel_.IsIntact(); }
  // Only while no other thread can call.
  void Close() { channel_.Reset(); }

 private:
  GuardedChannel channel_;
  std::mutex mutex_;
};

}  // namespace uroce::verbs_provider
