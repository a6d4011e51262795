#pragma once

#include <cerrno>

#include "verbs_provider/process/guarded_channel.h"
#include "verbs_provider/process/mutex.h"
#include "verbs_provider/process/uncancellable.h"

namespace uroce::verbs_provider {

// The control connection, for any thread.
class EngineClient {
 public:
  // Only while no other thread can call.
  void Reset(pmd::Channel channel = {}) { channel_.Reset(std::move(channel)); }
  bool IsIntact() const { return channel_.IsIntact(); }

  // It waits for the engine, so the caller holds no lane's lock. EIO, as for a device that the
  // kernel has removed, means that the engine is out of reach.
  template <typename Request>
  pmd::Answer<typename Request::Reply> Call(const Request& request, std::span<const int> fds = {}) {
    if (!IsIntact()) return {.error = EIO};
    const Uncancellable uncancellable;
    const std::lock_guard lock(mutex_);
    auto answer = channel_->Call(request, {}, fds);
    if (answer.error == ECONNRESET) answer.error = EIO;
    return answer;
  }

  // Sends a message that has no reply, without waiting. Returns 0 or an errno.
  int Tell(const pmd::Message& message) const {
    const Uncancellable uncancellable;
    return IsIntact() ? channel_->Send(message, pmd::Channel::Wait::kNo) : EIO;
  }

 private:
  GuardedChannel channel_;
  Mutex mutex_;
};

}  // namespace uroce::verbs_provider
