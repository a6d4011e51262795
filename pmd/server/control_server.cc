#include "pmd/server/control_server.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "pmd/ipc/control/rendezvous.h"
#include "pmd/ipc/os/clock.h"

namespace uroce::pmd {

ControlServer::ControlServer(EventLoop& loop, Descriptor listener)
    : loop_(loop),
      resume_accepting_(loop, [this] { ResumeAccepting(); }),
      spare_(eventfd(0, EFD_CLOEXEC)) {
  AddListener(std::move(listener), 0);
}

void ControlServer::AddListener(Descriptor socket, uint32_t host) {
  fcntl(socket.get(), F_SETFL, O_NONBLOCK);
  Listener& listener = listeners_.emplace_back();
  listener.socket = std::move(socket);
  listener.host = host;
  listener.watch.emplace(loop_, listener.socket.get(), [this, &listener] { Accept(listener); });
}

void ControlServer::OnClosed(std::function<void(ConnectionId)> listener) {
  close_listeners_.push_back(std::move(listener));
}

Connection* ControlServer::Find(ConnectionId id) {
  const auto found = connections_.find(id);
  return found == connections_.end() ? nullptr : found->second.get();
}

void ControlServer::Close(ConnectionId id) {
  if (connections_.erase(id) == 0) return;
  for (const auto& listener : close_listeners_) listener(id);
}

void ControlServer::StopListening() { listeners_.clear(); }

void ControlServer::Accept(const Listener& listener) {
  Descriptor socket(accept4(listener.socket.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket.valid()) {
    if (errno != EMFILE && errno != ENFILE) return;
    spare_.Close();
    return TurnAway(Descriptor(accept4(listener.socket.get(), nullptr, nullptr, SOCK_CLOEXEC)));
  }
  const pid_t pid = PeerOfSameUser(socket.get());
  if (pid < 0) return;
  if (connections_.size() >= kMaxConnections) return TurnAway(std::move(socket));
  const ConnectionId id = next_id_++;
  connections_[id] = std::make_unique<Connection>(
      loop_, Channel(std::move(socket)), id, pid, [this, id] { Serve(id); }, listener.host);
}

// Answers the first request with ENFILE. Closing at once would look like an engine that has left.
// No other connection is accepted meanwhile, which also keeps the loop from spinning on the
// listener.
void ControlServer::TurnAway(Descriptor socket) {
  constexpr std::chrono::milliseconds kPatience(500);
  for (Listener& listener : listeners_) listener.watch->SetEvents(0);
  resume_accepting_.Set(Now() + kPatience);
  if (!socket.valid()) return;
  const pid_t pid = PeerOfSameUser(socket.get());
  if (pid < 0) return resume_accepting_.Set(Now());
  turned_away_.emplace(loop_, Channel(std::move(socket)), 0, pid, [this] {
    if (Message request; turned_away_->Receive(request) == EAGAIN) return;
    turned_away_->Refuse(ENFILE);
    ResumeAccepting();
  });
}

void ControlServer::ResumeAccepting() {
  turned_away_.reset();
  if (!spare_.valid()) spare_ = Descriptor(eventfd(0, EFD_CLOEXEC));
  for (Listener& listener : listeners_) listener.watch->SetEvents(EPOLLIN);
}

void ControlServer::Serve(ConnectionId id) {
  Connection& connection = *Find(id);
  Message message;
  const int error = connection.Receive(message);
  if (error == EAGAIN) return;
  before_event_();
  if (error != 0) {
    if (error == EPROTO) connection.Refuse(EPROTO);
    return Close(id);
  }
  if (const auto notice = notice_handlers_.find(message.type); notice != notice_handlers_.end()) {
    return notice->second(connection, message);
  }
  const auto handler = handlers_.find(message.type);
  if (message.error != 0 || handler == handlers_.end()) {
    connection.Refuse(message.error != 0 ? message.error : EPROTO);
    return;
  }
  handler->second(connection, message);
}

}  // namespace uroce::pmd
