#pragma once

#include <functional>

#include "absl/functional/function_ref.h"
#include "pmd/engine/downlinks.h"
#include "pmd/engine/multicast_groups.h"
#include "pmd/engine/own_frames.h"
#include "pmd/engine/qp_table.h"
#include "pmd/engine/xrc_targets.h"

namespace uroce::pmd {

// Hands a frame that has reached a local device to whoever has its destination QP: a process, the
// connection manager or an XRC target. For a QP that has closed, it answers itself.
class Steering {
 public:
  struct Parts {
    QpTable& qps;
    MulticastGroups& groups;
    Downlinks& downlinks;
    XrcTargets& xrc_targets;
    OwnFrames& own_frames;
    roce::Counters& counters;
    std::function<void(const roce::Packet&, uint32_t device)> connection_manager;
  };

  Steering(const Settings& settings, Parts parts);

  // In each call, `packet` was parsed from `frame`.
  void Unicast(const Record& frame, const roce::Packet& packet, uint32_t device);
  void Multicast(const Record& frame, const roce::Packet& packet,
                 absl::FunctionRef<bool(ProcessId member)> reaches);
  // Takes note of a local QP's response, so that the engine can go on where that QP leaves off.
  void NoteResponse(roce::Bytes frame, const roce::Packet& packet, uint32_t source_qp,
                    bool to_wire);

 private:
  void AnswerForClosedQp(const QpEntry& entry, const roce::Packet& packet);

  const bool answers_for_closed_qps_;
  Parts parts_;
};

}  // namespace uroce::pmd
