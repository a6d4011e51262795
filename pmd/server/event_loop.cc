#include "pmd/server/event_loop.h"

#include <poll.h>

#include <algorithm>
#include <utility>

#include "pmd/ipc/os/clock.h"

namespace uroce::pmd {
namespace {

constexpr int kMaxEventsPerTurn = 64;
constexpr std::chrono::milliseconds kShortWait(20);
constexpr std::chrono::milliseconds kLongestWait = std::chrono::hours(1);

// epoll_wait counts in milliseconds, which is too coarse for a short wait.
int WaitForEvents(int epoll, epoll_event* events, roce::Time deadline) {
  const roce::Time now = Now();
  roce::Duration wait = std::min<roce::Duration>(std::max(deadline, now) - now, kLongestWait);
  if (wait > roce::Duration() && wait < kShortWait) {
    pollfd readable = {epoll, POLLIN};
    const timespec timeout = ToTimespec(std::exchange(wait, {}));
    if (ppoll(&readable, 1, &timeout, nullptr) <= 0) return 0;
  }
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(wait).count();
  return epoll_wait(epoll, events, kMaxEventsPerTurn, static_cast<int>(milliseconds));
}

}  // namespace

EventLoop::Watch::Watch(EventLoop& loop, int fd, Callback on_ready, uint32_t events)
    : loop_(loop), fd_(fd), id_(loop.next_id_++) {
  loop_.watches_[id_] = std::make_shared<Callback>(std::move(on_ready));
  epoll_event event{.events = events, .data = {.u64 = id_}};
  epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_ADD, fd_, &event);
}

EventLoop::Watch::~Watch() {
  epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_DEL, fd_, nullptr);
  loop_.watches_.erase(id_);
}

void EventLoop::Watch::SetEvents(uint32_t events) {
  epoll_event event{.events = events, .data = {.u64 = id_}};
  epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_MOD, fd_, &event);
}

void EventLoop::Timer::Set(roce::Time deadline) {
  loop_.timers_.erase({deadline_, id_});
  deadline_ = deadline;
  if (deadline_ != roce::kNever) loop_.timers_[{deadline_, id_}] = this;
}

EventLoop::EventLoop() : epoll_(epoll_create1(EPOLL_CLOEXEC)) {}

void EventLoop::RunOnce(roce::Time deadline) {
  if (!timers_.empty()) deadline = std::min(deadline, timers_.begin()->first.first);
  epoll_event events[kMaxEventsPerTurn];
  const int ready = WaitForEvents(epoll_.get(), events, deadline);
  for (int i = 0; i < ready; ++i) {
    const uint64_t id = events[i].data.u64;
    if (const auto found = watches_.find(id); found != watches_.end()) {
      const std::shared_ptr<Callback> kept_alive = found->second;
      ready_events_ = events[i].events;
      (*kept_alive)();
    }
  }
  FireTimers();
}

void EventLoop::FireTimers() {
  const roce::Time now = Now();
  // Bounded, so that a timer that keeps setting itself in the past starves nothing.
  for (size_t left = timers_.size(); left > 0 && !timers_.empty(); --left) {
    Timer& timer = *timers_.begin()->second;
    if (timer.deadline_ > now) break;
    timer.Set(roce::kNever);
    const Callback kept_alive = timer.on_expiry_;
    kept_alive();
  }
}

}  // namespace uroce::pmd
