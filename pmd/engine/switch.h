#pragma once

#include <optional>

#include "pmd/engine/capture.h"
#include "pmd/engine/fabric.h"
#include "pmd/engine/steering.h"
#include "pmd/engine/switch_faults.h"
#include "pmd/engine/wire.h"

namespace uroce::pmd {

// Takes frames from processes, from the engine itself and from the wire. It passes each through the
// faults and the capture, and then on to a local device or to the wire.
class Switch {
 public:
  struct Parts {
    const Network& network;
    Wire& wire;
    Steering& steering;
    Downlinks& downlinks;
    OwnFrames& own_frames;
    SwitchFaults& faults;
    roce::Counters& counters;
  };

  explicit Switch(const Parts& parts) : parts_(parts) {}

  void SetCapture(Capture* capture) { capture_ = capture; }
  // Frames between devices then cross it before they meet the faults and the capture.
  void SetFabric(Fabric* fabric) { fabric_ = fabric; }
  Fabric* fabric() const { return fabric_; }
  // False if the frame should stay in its ring, because its link to the fabric is busy or paused.
  bool HasRoomFor(roce::Bytes frame) const { return fabric_ == nullptr || FabricHasRoomFor(frame); }
  absl::Status PrepareCaptureForMarks() {
    return capture_ != nullptr ? capture_->PrepareForMarks() : absl::OkStatus();
  }

  // Takes a frame from a process's ring. Its bytes must stay in place until Flush(). Returns
  // until when a slow link holds the sender back, which is mostly the past.
  roce::Time Accept(roce::Bytes frame, uint32_t source_qp);
  // Ends a burst: only now do processes and the wire get what it brought.
  void Flush();

  // Deals with some of the engine's own, delayed and received frames. Returns whether there were
  // any.
  bool Poll();
  // Sends on all delayed frames now, in their order.
  void ReleaseAllDelayed();

 private:
  bool Parse(roce::Bytes frame, roce::Packet& packet);
  std::optional<uint32_t> DeviceFor(const roce::Packet& packet) const;
  bool JudgesEachMember(const roce::Packet& packet) const;
  // Takes note of a local QP's frame, and returns DeviceFor() it.
  std::optional<uint32_t> Admit(roce::Bytes frame, const roce::Packet& packet, uint32_t source_qp);
  roce::Time AcceptCopy(roce::MutableBytes frame, uint32_t source_qp);
  void AcceptFromWire(const WireFrame& frame);
  bool FabricHasRoomFor(roce::Bytes frame) const;
  // Seals a local QP's frame if need be, and passes it on.
  roce::Time PassLocal(roce::MutableBytes frame, const roce::Packet& packet, uint32_t source_qp,
                       std::optional<uint32_t> device);
  void AcceptFromFabric(roce::MutableBytes frame, uint32_t source_qp, bool damaged);
  bool SendOwnFrames();
  bool ReleaseDelayed(roce::Time until, size_t most);
  roce::Time Pass(roce::Bytes frame, const roce::Packet& packet, const SwitchFaults::Way& way);
  void Emerge(roce::Bytes frame, const SwitchFaults::Label& label);
  // Gives a frame to its local receivers. Returns whether it goes on to the wire.
  bool Dispatch(const Record& frame, const roce::Packet& packet, std::optional<uint32_t> device,
                bool from_wire);

  Parts parts_;
  Capture* capture_ = nullptr;
  Fabric* fabric_ = nullptr;
};

}  // namespace uroce::pmd
