#include "pmd/server/connection.h"

#include <sys/socket.h>

namespace uroce::pmd {

Connection::Connection(EventLoop& loop, Channel channel, ConnectionId id, pid_t pid,
                       EventLoop::Callback on_readable, uint32_t host)
    : channel_(std::move(channel)),
      id_(id),
      pid_(pid),
      host_(host),
      watch_(loop, channel_.fd(), [this, on_readable = std::move(on_readable)] {
        if (!queued_.empty()) SendQueued();
        on_readable();
      }) {}

void Connection::Send(Message message) {
  if (queued_.empty()) {
    if (TryToSend(message)) return;
    watch_.SetEvents(EPOLLIN | EPOLLOUT);
  }
  if (queued_.size() < kMaxQueuedMessages) {
    queued_.push_back(std::move(message));
  } else {
    shutdown(channel_.fd(), SHUT_RDWR);
  }
}

void Connection::StopReceiving() { shutdown(channel_.fd(), SHUT_RD); }

// Returns false if the socket is full.
bool Connection::TryToSend(Message& message) {
  const int error = channel_.Send(message, Channel::Wait::kNo);
  if (error == 0 || error == EAGAIN || message.descriptors.empty()) return error != EAGAIN;
  // Linux limits the descriptors in flight. The other end must still learn what it has missed.
  message.descriptors.clear();
  message.error = error;
  return TryToSend(message);
}

void Connection::SendQueued() {
  for (; !queued_.empty(); queued_.pop_front()) {
    if (!TryToSend(queued_.front())) return;
  }
  watch_.SetEvents(EPOLLIN);
}

}  // namespace uroce::pmd
