#pragma once

#include <set>
#include <string>

#include "pmd/engine/nic.h"
#include "pmd/ipc/control/session_messages.h"
#include "pmd/server/control_server.h"

namespace uroce::pmd {

// Serves the `uroce` command, and decides when the engine leaves: once no run, no `up` and no
// application holds it, and no peer across the wire may still need an answer.
class Lifetime {
 public:
  Lifetime(EventLoop& loop, ControlServer& server, Settings settings, Channel launcher);

  // Runs the NIC until the engine should leave. `root` is the runtime folder.
  void Serve(Nic& nic, const std::string& root);
  // Leaves at once, and with no farewell to the runs, which therefore fail.
  void Abandon();
  // Call once the port, the files and the name are free.
  void SayFarewell();

 private:
  void HandleRequests();
  void OnJoin(Connection& connection, const session::Join& join, Message& message);
  void OnLeave(Connection& connection, const session::Leave& leave);
  void OnStop(Connection& connection, const session::Stop& stop);
  void Describe(Connection& connection);

  bool ShouldLeave();
  bool IsHeld() const { return held_ || !runs_.empty() || launcher_.valid(); }
  void Linger();
  bool CanResumeFor(Settings wanted) const;
  std::string ContradictionsOf(Settings wanted) const;
  void FlushCapture();
  void AnswerLeavers(session::Farewell farewell);

  EventLoop& loop_;
  ControlServer& server_;
  Settings settings_;
  Nic* nic_ = nullptr;
  std::string root_;
  Descriptor reserved_log_;

  Channel launcher_;
  std::optional<EventLoop::Watch> launcher_watch_;
  std::set<ConnectionId> runs_;
  std::set<ConnectionId> leavers_;  // They wait to hear whether the engine exits.
  EventLoop::Timer leavers_timer_;
  EventLoop::Timer linger_timer_;
  bool held_ = false;
  bool lingering_ = false;
  bool stopping_ = false;
  std::string capture_error_;
};

}  // namespace uroce::pmd
