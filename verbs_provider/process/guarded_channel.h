#pragma once

#include <sys/stat.h>
#include <sys/syscall.h>

#include <new>

#include "pmd/ipc/control/channel.h"

namespace uroce::verbs_provider {

// A channel inside an application. Programs close descriptors that they never opened, and its
// number may then be another file's, which must be neither used nor closed.
class GuardedChannel {
 public:
  GuardedChannel() = default;
  explicit GuardedChannel(pmd::Channel channel) { Reset(std::move(channel)); }
  GuardedChannel(const GuardedChannel&) = delete;
  GuardedChannel& operator=(const GuardedChannel&) = delete;
  ~GuardedChannel() { Reset(); }

  // Ask before each use.
  bool IsIntact() const { return identity_ != 0 && IdentityOf(channel_.fd()) == identity_; }
  const pmd::Channel* operator->() const { return &channel_; }

  void Reset(pmd::Channel channel = {}) {
    // Overwritten without being destroyed, which would close the number.
    if (!IsIntact()) new (&channel_) pmd::Channel;
    channel_ = std::move(channel);
    identity_ = IdentityOf(channel_.fd());
  }

  // What tells one socket from another. 0 for anything else. The shim's fstat would ask again.
  static ino_t IdentityOf(int fd) {
    struct stat status {};
    const bool is_open = fd >= 0 && syscall(SYS_fstat, fd, &status) == 0;
    return is_open && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
  }

 private:
  pmd::Channel channel_;
  ino_t identity_ = 0;
};

}  // namespace uroce::verbs_provider
