#include "pmd/server/connection.h"

#include <sys/socket.h>

namespace uroce::pmd {

Connection::Connection(EventLoop& loop, Channel channel, ConnectionId id, pid_t pid,
                       EventLoop::Callback on_readable)
    : channel_(std::move(channel)),
      id_(id),
      pid_(pid),
      watch_(loop, channel_.fd(), [this, on_readable = std::move(on_readable)] {
        if (!queued_.empty()) SendQueued();
        on_readable();
      }) {}

void Connection::Send(Message message) {
  if (queued_.empty()) {
    if (channel_.Send(message, Channel::Wait::kNo) != EAGAIN) return;
    watch_.SetEvents(EPOLLIN | EPOLLOUT);
  }
  if (queued_.size() < kMaxQueuedMessages) {
    queued_.push_back(std::move(message));
  } else {
    shutdown(channel_.fd(), SHUT_RDWR);
  }
}

void Connection::SendQueued() {
  for (; !queued_.empty(); queued_.pop_front()) {
    if (channel_.Send(queued_.front(), Channel::Wait::kNo) == EAGAIN) return;
  }
  watch_.SetEvents(EPOLLIN);
}

}  // namespace uroce::pmd
