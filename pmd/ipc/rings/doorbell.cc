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

// Returns false if the futex had another value. ibv_poll_cq is no cancellation point, and leaves
// errno alone.
bool WaitWhile(std::atomic<uint32_t>& futex, uint32_t value, uint32_t bits, roce::Time until) {
  const int saved_errno = errno;
  const timespec deadline = ToTimespec(until.time_since_epoch());
  const bool waited =
      syscall(SYS_futex, &futex, FUTEX_WAIT_BITSET, value, &deadline, nullptr, bits) == 0 ||
      errno != EAGAIN;
  errno = saved_errno;
  return waited;
}

void Wake(std::atomic<uint32_t>& futex, uint32_t bits) {
  syscall(SYS_futex, &futex, FUTEX_WAKE_BITSET, INT_MAX, nullptr, nullptr, bits);
}

}  // namespace

Descriptor Doorbell::CreateEventFile() {
  Descriptor file(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (file.valid()) fcntl(file.get(), F_SETSIG, kDoorbellMark);
  return file;
}

bool Doorbell::IsEventFile(int fd) {
  return fd >= 0 && syscall(SYS_fcntl, fd, F_GETSIG, 0) == kDoorbellMark;
}

void Doorbell::Kick() const {
  if (eventfd_ < 0) {
    std::atomic<uint32_t>& rung = states_->lanes[state_->thread % kMaxLanes].rung;
    if (rung.fetch_or(bit()) == 0) Wake(rung, bit());
  } else if (IsEventFile(eventfd_)) {
    // Not write(), where a thread could be cancelled while it holds a lock.
    const eventfd_t one = 1;
    syscall(SYS_write, eventfd_, &one, sizeof one);
  }
}

void Doorbell::Sleep(roce::Time until) const { WaitWhile(state_->rung, 0, ~0U, until); }

void Doorbell::Nap(uint32_t lanes, roce::Time until) const {
  for (uint32_t armed = states_->napping; (armed & lanes) == lanes; armed = states_->napping) {
    if (WaitWhile(states_->napping, armed, lanes, until)) return;
  }
}

void Doorbell::EndNap() const {
  std::atomic<uint32_t>& napping = states_->napping;
  if ((napping & bit()) != 0 && (napping.fetch_and(~bit()) & bit()) != 0) Wake(napping, bit());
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
