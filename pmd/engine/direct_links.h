#pragma once

#include <map>

#include "pmd/engine/inlets.h"
#include "pmd/server/control_server.h"

namespace uroce::pmd {

// The rings that lead straight from one process to another. It moves them to the engine, by the
// steps in fault_messages.h.
class DirectLinks {
 public:
  DirectLinks(ControlServer& server, ProcessTable& processes, Inlets& inlets);

  void Add(ProcessId writer, ProcessId reader, size_t ring_bytes) {
    links_[{writer, reader}] = {ring_bytes};
  }
  void OnProcessGone(ProcessId id);

  void MoveAll();
  // The listener runs after each move.
  void OnMoved(std::function<void()> listener) { on_moved_ = std::move(listener); }
  // A process that a move waits for, if any does.
  std::optional<ProcessId> Awaited() const;

 private:
  enum class State : uint8_t { kDirect, kAwaitsWriter, kAwaitsReader };
  struct Link {
    size_t ring_bytes = 0;
    State state = State::kDirect;
  };

  void OnMoveLink(Connection& writer, ProcessId reader);
  void OnLinkDrained(Connection& reader, ProcessId writer);

  ProcessTable& processes_;
  Inlets& inlets_;
  std::map<std::pair<ProcessId, ProcessId>, Link> links_;  // By writer and reader.
  std::function<void()> on_moved_;
};

}  // namespace uroce::pmd
