#pragma once

#include <deque>
#include <functional>

#include "pmd/ipc/control/channel.h"
#include "pmd/server/event_loop.h"

namespace uroce::pmd {

using ConnectionId = uint32_t;

// The engine's end of a channel. It never waits: what the socket can't take is queued.
class Connection {
 public:
  static constexpr size_t kMaxQueuedMessages = 65536;

  // `on_readable` also runs once the other end has closed.
  Connection(EventLoop& loop, Channel channel, ConnectionId id, pid_t pid,
             EventLoop::Callback on_readable, uint32_t host = 0);

  ConnectionId id() const { return id_; }
  pid_t pid() const { return pid_; }
  // The host of a cluster that it comes from, or else 0.
  uint32_t host() const { return host_; }
  int Receive(Message& message) const { return channel_.Receive(message, Channel::Wait::kNo); }

  // Each request gets exactly one Reply() or Refuse(), at once or later.
  template <typename Body = Empty>
  void Reply(const Body& body = {}, std::string text = {}, std::span<const int> fds = {}) {
    Message reply = Message::Of(kReplyType, body, std::move(text));
    reply.Attach(fds) ? Send(std::move(reply)) : Refuse(EMFILE);
  }
  void Refuse(int error, std::string text = {}) { Send({.error = error, .text = std::move(text)}); }

  void Send(Message message);
  // It closes once all that has come so far is served.
  void StopReceiving();

 private:
  bool TryToSend(Message& message);
  void SendQueued();

  Channel channel_;
  ConnectionId id_;
  pid_t pid_;
  uint32_t host_;
  std::deque<Message> queued_;
  EventLoop::Watch watch_;
};

}  // namespace uroce::pmd
