#pragma once

#include <map>

#include "pmd/engine/inlets.h"
#include "pmd/ipc/settings/settings.h"
#include "pmd/server/control_server.h"

namespace uroce::pmd {

// Finds a reader for each ring from one lane to another. That is the other lane itself, until the
// engine has to see the frames or the lane cannot map the ring. The engine then reads on from where
// the lane has stopped, so no frame is lost or overtaken.
class DirectLinks {
 public:
  DirectLinks(const Settings& settings, ControlServer& server, ProcessTable& processes,
              Inlets& inlets);

  void OnProcessGone(ProcessId id);
  // Asks each lane for its rings.
  void MoveAll();
  // The listener runs after each move.
  void OnMoved(std::function<void()> listener) { on_moved_ = std::move(listener); }
  // A process that a move waits for, if any does.
  std::optional<ProcessId> Awaited() const;

 private:
  struct DirectRing {
    RingReader ring;
    bool moving = false;
  };

  void OnOpen(Process& writer, const LinkEnds& ends, const Message& message);
  void OnHandOver(Connection& reader, const LinkEnds& ends);

  const Settings& settings_;  // Its faults may change.
  ProcessTable& processes_;
  Inlets& inlets_;
  std::map<LinkEnds, DirectRing> rings_;
  std::function<void()> on_moved_;
};

}  // namespace uroce::pmd
