#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "pmd/ipc/rings/ring.h"
#include "roce/transport/link.h"
#include "verbs_provider/runtime/attachment.h"

namespace uroce::verbs_provider {

// What all the links of a lane share.
struct PortState {
  Attachment& attachment;
  const pmd::LaneId self;
  roce::Counters& counters;
  const bool has_wire;
  roce::Time now{};
  bool explained_oversize = false;
  bool control_records_owed = false;
  bool sends_directly = true;  // To the wire, where the engine allows that.
  bool woke_reader = false;    // With the last frames that were published.
  std::array<uint8_t, roce::kMaxFrameBytes> discarded{};
};

// A ring that this process writes.
class Outlet {
 public:
  Outlet(pmd::RingWriter ring, PortState& port) : ring_(std::move(ring)), port_(port) {}

  // Urgent records may use the last part of the ring, which data leaves free.
  uint8_t* Reserve(size_t bytes, bool urgent) {
    return ring_.Reserve(bytes, urgent ? ring_.capacity() : data_limit());
  }
  // A frame that is `for_wire` concerns the engine only on its way there.
  void Commit(roce::MutableBytes frame, roce::FrameKind kind, uint32_t source_qp, bool for_wire);
  // The last frame if it is a staged ACK from that QP, or nothing.
  roce::MutableBytes StagedAck(uint32_t source_qp);
  bool HasStagedAck() { return last_ack_qp_ != 0 && ring_.Amend(last_ack_position_) != nullptr; }
  bool Write(const pmd::Record& record) {
    needs_reader_ = true;
    return ring_.Write(record, ring_.capacity());
  }
  // Frames for the wire go there from here if they can, and all else to the ring's reader.
  void Flush();
  // Takes on the records of an outlet that has found no reader, as far as they fit.
  void Inherit(Outlet&& unread);

  void RequestWake() { ring_.RequestWake(data_limit()); }
  // Called while the ring is full. Returns whether its reader has taken nothing for a long time.
  bool Stalled(roce::Time now);

 private:
  size_t data_limit() const { return ring_.capacity() - ring_.capacity() / 16; }
  // Returns whether they have all gone.
  bool SendStagedFrames();

  pmd::RingWriter ring_;
  PortState& port_;
  bool needs_reader_ = false;  // Some staged record is not among these:
  std::vector<roce::MutableBytes> wire_frames_;
  std::vector<uint32_t> wire_sources_;
  pmd::Attention needed_ = pmd::Attention::kAnything;
  uint32_t last_ack_qp_ = 0;
  uint64_t last_ack_position_ = 0;
  size_t last_ack_bytes_ = 0;
  std::optional<uint64_t> stalled_at_;
  roce::Time stalled_since_;
};

// Takes the frames of a path that nobody could answer, as from a RoCE v1 GID.
class DeadEnd : public roce::Link {
 public:
  explicit DeadEnd(PortState& port) : port_(port) {}

  uint8_t* Reserve(size_t /*bytes*/, roce::FrameKind /*kind*/) override {
    return port_.discarded.data();
  }
  void Commit(size_t /*bytes*/, roce::FrameKind /*kind*/, uint32_t /*source_qp*/) override {
    port_.counters.Add(roce::Counter::kDropForeign);
  }

 private:
  PortState& port_;
};

// The way to one local lane, or, for kEngineId, to the wire or to everything else.
class PeerLink : public roce::Link {
 public:
  // A long turn fills whole batches.
  PeerLink(PortState& port, pmd::LaneId peer, std::shared_ptr<Outlet> outlet, bool to_wire = false)
      : Link(to_wire ? roce::kMaxBatchPackets : kShortTurn),
        port_(port),
        peer_(peer),
        to_wire_(to_wire),
        outlet_(std::move(outlet)) {}

  Outlet& outlet() const { return *outlet_; }
  pmd::LaneId peer() const { return peer_; }
  // Gives up a ring that nobody has read.
  void Divert(std::shared_ptr<Outlet> outlet);

  uint8_t* Reserve(size_t bytes, roce::FrameKind kind) override;
  void Commit(size_t bytes, roce::FrameKind kind, uint32_t source_qp) override;
  void Flush() override { outlet_->Flush(); }
  bool Stages() const override { return true; }
  bool ExtendAck(uint32_t source_qp, roce::Psn psn, uint32_t msn) override;
  bool PeerHasCaughtUp(roce::Time time) override;

  void OnProbe();
  void OnEcho();
  // Sends the probe and the echo that are due. Returns whether any is still owed.
  bool SendControlRecords();

 private:
  // Here a frame is still in the cache.
  bool Seals() const { return peer_.process == pmd::kEngineId && port_.has_wire; }
  void Seal(roce::MutableBytes frame, roce::FrameKind kind, uint32_t source_qp) const;
  bool ExceedsMtu(size_t bytes, uint32_t source_qp);

  PortState& port_;
  const pmd::LaneId peer_;
  const bool to_wire_;
  std::shared_ptr<Outlet> outlet_;
  uint8_t* reserved_ = nullptr;

  roce::Time caught_up_until_{};
  bool probe_wanted_ = false;
  std::optional<roce::Time> probe_sent_at_;
  std::optional<uint64_t> echo_after_turn_;
};

}  // namespace uroce::verbs_provider
