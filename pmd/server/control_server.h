#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "pmd/server/connection.h"
#include "pmd/server/event_loop.h"

namespace uroce::pmd {

// Accepts the connections of the engine's own user, and hands each request to its handler.
class ControlServer {
 public:
  static constexpr size_t kMaxConnections = 8192;

  ControlServer(EventLoop& loop, Descriptor listener);
  // Also accepts connections on a socket in the network namespace of a cluster's host.
  void AddListener(Descriptor socket, uint32_t host);

  // `handler(connection, request, message)`: the message holds the text and descriptors.
  template <typename Request, typename Handler>
  void Handle(Handler handler) {
    handlers_[Request::kType] = [handler](Connection& connection, Message& message) {
      if (const std::optional<Request> request = message.As<Request>()) {
        handler(connection, *request, message);
      } else {
        connection.Refuse(EPROTO);
      }
    };
  }

  // The same for a message that gets no reply. Its handler also runs if descriptors were lost.
  template <typename Notice, typename Handler>
  void HandleNotice(Handler handler) {
    notice_handlers_[Notice::kType] = [handler](Connection& connection, Message& message) {
      if (const auto notice = message.As<Notice>()) handler(connection, *notice, message);
    };
  }

  // Runs before each request and each close, so that frames sent earlier take effect first.
  void BeforeEachEvent(std::function<void()> hook) { before_event_ = std::move(hook); }
  // Listeners run in the order of these calls.
  void OnClosed(std::function<void(ConnectionId)> listener);

  // Null once the connection has closed.
  Connection* Find(ConnectionId id);
  // As if the other end had closed it.
  void Close(ConnectionId id);

  // Frees the engine's name for a successor. Open connections go on.
  void StopListening();

 private:
  struct Listener {
    Descriptor socket;
    uint32_t host = 0;
    std::optional<EventLoop::Watch> watch;
  };

  void Accept(const Listener& listener);
  void TurnAway(Descriptor socket);
  void ResumeAccepting();
  void Serve(ConnectionId id);

  EventLoop& loop_;
  std::list<Listener> listeners_;
  EventLoop::Timer resume_accepting_;
  Descriptor spare_;  // Given up to accept a connection when no other descriptor is left.
  std::optional<Connection> turned_away_;
  ConnectionId next_id_ = 1;
  std::map<ConnectionId, std::unique_ptr<Connection>> connections_;
  using Handlers = std::map<uint16_t, std::function<void(Connection&, Message&)>>;
  Handlers handlers_;
  Handlers notice_handlers_;
  std::function<void()> before_event_ = [] {};
  std::vector<std::function<void(ConnectionId)>> close_listeners_;
};

}  // namespace uroce::pmd
