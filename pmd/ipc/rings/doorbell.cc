#include "pmd/ipc/rings/doorbell.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <cerrno>
#include <climits>
#include <csignal>

#include "pmd/ipc/os/clock.h"

namespace uroce::pmd {
namespace {

// All eventfds have one inode, so ours are known by an F_SETSIG value that no program chooses.
constexpr int kDoorbellMark = SIGURG;

}  // namespace

Descriptor Doorbell::CreateFile() {
  Descriptor file(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (file.valid()) fcntl(file.get(), F_SETSIG, kDoorbellMark);
  return file;
}

bool Doorbell::IsIntact() const {
  return eventfd_.valid() && syscall(SYS_fcntl, fd(), F_GETSIG, 0) == kDoorbellMark;
}

void Doorbell::Kick() const {
  // Not write(), where a thread could be cancelled while it holds the provider's mutex.
  const eventfd_t one = 1;
  if (IsIntact()) syscall(SYS_write, fd(), &one, sizeof one);
}

void Doorbell::Nap(roce::Duration longest) const {
  // ibv_poll_cq is no cancellation point, and leaves errno alone.
  const int saved_errno = errno;
  const timespec timeout = ToTimespec(longest);
  syscall(SYS_futex, &slot_->napping, FUTEX_WAIT, 1, &timeout);
  errno = saved_errno;
}

void Doorbell::EndNap() const {
  if (slot_->napping.exchange(0) != 0) syscall(SYS_futex, &slot_->napping, FUTEX_WAKE, INT_MAX);
}

bool Doorbell::Clear() const {
  eventfd_t count = 0;
  return IsIntact() && eventfd_read(fd(), &count) == 0;
}

void PreferPromptWakeUps() {
  constexpr unsigned long kTimerSlackNs = 1000;
  prctl(PR_SET_TIMERSLACK, kTimerSlackNs);

  // Since Linux 6.12 a waking thread with a shorter time slice preempts the running one.
  constexpr uint64_t kShortestSliceNs = 100'000;
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 ||
      attributes.policy != SCHED_OTHER) {
    return;
  }
  attributes.runtime = kShortestSliceNs;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace uroce::pmd
