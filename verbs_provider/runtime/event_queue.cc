#include "verbs_provider/runtime/event_queue.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>

#include "verbs_provider/process/uncancellable.h"

namespace uroce::verbs_provider {

void EventQueue::Push(Event event, Count* delivered) {
  const auto lock = Lock();
  if (!lock || shut_down_ || entries_.size() == kMaxEvents) return;
  if (intercepting_.exchange(false)) {
    intercepted_ = event.element;
    if (delivered != nullptr) ++*delivered;
    return;
  }
  entries_.push_back({event, delivered});
  if (entries_.size() == 1) SendOldest();
}

bool EventQueue::BeginIntercepting() {
  const std::lock_guard lock(mutex_);
  return entries_.empty() && !ending_ && !intercepted_ && !intercepting_.exchange(true);
}

std::optional<uint64_t> EventQueue::EndIntercepting() {
  const std::lock_guard lock(mutex_);
  intercepting_ = false;
  return std::exchange(intercepted_, std::nullopt);
}

// fcntl is called directly because rsockets' preload library wraps it.
bool EventQueue::Blocks() const {
  const long flags = syscall(SYS_fcntl, socket_, F_GETFL, 0);
  return flags >= 0 && (flags & O_NONBLOCK) == 0;
}

void EventQueue::OnRead() {
  if (const auto lock = Lock()) PopOldest();
}

void EventQueue::PopOldest() {
  if (entries_.empty()) return;
  if (Count* delivered = entries_.front().delivered) ++*delivered;
  entries_.pop_front();
  SendOldest();
}

void EventQueue::Withdraw(Count* delivered) {
  const auto lock = Lock();
  if (!lock || entries_.empty() || !HasSocket()) return;
  const auto is_withdrawn = [delivered](const Entry& entry) {
    return entry.delivered == delivered;
  };
  entries_.erase(std::remove_if(entries_.begin() + 1, entries_.end(), is_withdrawn),
                 entries_.end());
  if (!is_withdrawn(entries_.front())) return;

  entries_.front().delivered = nullptr;
  const Uncancellable uncancellable;
  Event unread{};
  if (recv(socket_, &unread, sizeof unread, MSG_DONTWAIT) > 0) return PopOldest();
  // Another thread has read it, and is on its way to OnRead().
  ++*delivered;
}

void EventQueue::End() {
  const std::lock_guard lock(mutex_);
  ending_ = true;
  if (entries_.empty()) ShutDown();
}

void EventQueue::ShutDown() {
  // A reader that does not block would find the socket ready for ever, and get EAGAIN.
  if (!HasSocket() || !Blocks()) return;
  shutdown(socket_, SHUT_RD);
  shut_down_ = true;
}

void EventQueue::SendOldest() {
  if (entries_.empty() && ending_) ShutDown();
  if (entries_.empty() || !HasSocket()) return;
  const Uncancellable uncancellable;
  send(socket_, &entries_.front().event, event_bytes_, MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace uroce::verbs_provider
