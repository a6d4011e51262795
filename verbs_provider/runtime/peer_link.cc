#include "verbs_provider/runtime/peer_link.h"

#include "roce/text.h"
#include "roce/wire/frame_builder.h"
#include "roce/wire/icrc.h"
#include "verbs_provider/runtime/log.h"

namespace uroce::verbs_provider {
namespace {

using roce::FrameKind;

// Datagrams wait for a slow reader, but like a switch's pause watchdog not for one that has
// stopped: it would hold up all that their QP sends to others.
constexpr roce::Duration kDatagramPatience = std::chrono::milliseconds(500);

}  // namespace

void Outlet::Commit(roce::MutableBytes frame, FrameKind kind, uint32_t source_qp, bool for_wire) {
  const size_t bytes = frame.size();
  ring_.Commit(pmd::RecordKind::kFrame, source_qp, bytes);
  if (for_wire && port_.sends_directly) {
    wire_frames_.push_back(frame);
    wire_sources_.push_back(source_qp);
  } else {
    needs_reader_ = true;
  }
  if (kind == FrameKind::kOneSided) needed_ = pmd::Attention::kOneSided;
  last_ack_qp_ = kind == FrameKind::kAcknowledgement ? source_qp : 0;
  last_ack_position_ = ring_.last_record();
  last_ack_bytes_ = bytes;
}

roce::MutableBytes Outlet::StagedAck(uint32_t source_qp) {
  uint8_t* frame = last_ack_qp_ == source_qp ? ring_.Amend(last_ack_position_) : nullptr;
  return {frame, frame != nullptr ? last_ack_bytes_ : 0};
}

[[gnu::noinline]] bool Outlet::SendStagedFrames() {
  // They must not overtake what the engine has yet to send, in the ring or behind it.
  if (needs_reader_ || !ring_.IsRead()) return false;
  pmd::FrameSender* sender = port_.attachment.WireSender();
  if (sender == nullptr) return false;
  // Or the engine would send them again, should this process die in the call.
  ring_.Unstage();
  last_ack_qp_ = 0;
  const int errno_before = errno;
  const size_t sent = sender->Send(wire_frames_, port_.counters);
  errno = errno_before;
  port_.counters.Add(roce::Counter::kWireTxFrames, sent);
  port_.attachment.board->wire.frames_sent_directly.fetch_add(sent, std::memory_order_relaxed);
  if (sent == wire_frames_.size()) return true;
  // The engine's frames come from another socket, so each change of sender could reorder a flow.
  port_.sends_directly = false;
  for (size_t i = sent; i < wire_frames_.size(); ++i) {
    Write({pmd::RecordKind::kFrame, wire_sources_[i], wire_frames_[i]});
  }
  return false;
}

void Outlet::Flush() {
  if (!wire_frames_.empty()) {
    if (SendStagedFrames()) {
      port_.woke_reader = true;  // The system call has cost as much.
      needed_ = pmd::Attention::kAnything;
    }
    wire_frames_.clear();
    wire_sources_.clear();
  }
  needs_reader_ = false;
  if (!ring_.Publish()) return;
  port_.woke_reader = port_.attachment.board.BellOf(ring_.reader_slot())
                          .Ring(std::exchange(needed_, pmd::Attention::kAnything));
}

void Outlet::Inherit(Outlet&& unread) {
  pmd::RingReader records(std::move(unread.ring_));
  for (records.Refresh(); const std::optional<pmd::Record> record = records.Peek(); records.Pop()) {
    if (!Write(*record)) port_.counters.Add(roce::Counter::kDropQueueFull);
  }
  needed_ = pmd::Attention::kOneSided;
  Flush();
}

bool Outlet::Stalled(roce::Time now) {
  if (stalled_at_ != ring_.consumed()) {
    stalled_at_ = ring_.consumed();
    stalled_since_ = now;
  }
  return now - stalled_since_ > kDatagramPatience;
}

void PeerLink::Divert(std::shared_ptr<Outlet> outlet) {
  if (outlet != outlet_) outlet->Inherit(std::move(*outlet_));
  outlet_ = std::move(outlet);
  probe_sent_at_.reset();
}

uint8_t* PeerLink::Reserve(size_t bytes, FrameKind kind) {
  reserved_ = outlet_->Reserve(bytes, kind >= FrameKind::kAcknowledgement);
  if (reserved_ == nullptr && kind == FrameKind::kDatagram && outlet_->Stalled(port_.now)) {
    reserved_ = port_.discarded.data();
  }
  return reserved_;
}

[[gnu::flatten]] void PeerLink::Commit(size_t bytes, FrameKind kind, uint32_t source_qp) {
  if (reserved_ == port_.discarded.data()) return port_.counters.Add(roce::Counter::kDropQueueFull);
  if (bytes > port_.attachment.ethernet_mtu + roce::kEthernetBytes &&
      ExceedsMtu(bytes, source_qp)) {
    return port_.counters.Add(roce::Counter::kDropOversize);
  }
  if (Seals()) Seal({reserved_, bytes}, kind, source_qp);
  outlet_->Commit({reserved_, bytes}, kind, source_qp, to_wire_);
}

[[gnu::noinline]] void PeerLink::Seal(roce::MutableBytes frame, FrameKind kind,
                                      uint32_t source_qp) const {
  roce::SealFrame(frame);
  if (kind != FrameKind::kAcknowledgement || !to_wire_) return;
  if (roce::QpRecord* record = port_.attachment.qp_records.Find(source_qp)) {
    std::ranges::copy(frame, record->last_ack.begin());
    record->last_ack_bytes = static_cast<uint8_t>(frame.size());
  }
}

bool PeerLink::ExtendAck(uint32_t source_qp, roce::Psn psn, uint32_t msn) {
  const roce::MutableBytes ack = outlet_->StagedAck(source_qp);
  if (ack.empty()) return false;
  roce::RenumberAck(ack, psn, msn);
  if (Seals()) Seal(ack, FrameKind::kAcknowledgement, source_qp);
  return true;
}

[[gnu::cold, gnu::noinline]] bool PeerLink::ExceedsMtu(size_t bytes, uint32_t source_qp) {
  const uint32_t mtu = port_.attachment.ethernet_mtu;
  roce::Packet packet;
  roce::ParseFrame({reserved_, bytes}, packet);
  if (packet.datagram.size() <= mtu) return false;
  if (!std::exchange(port_.explained_oversize, true)) {
    Say({"packet-exceeds-link",
         text::StrCat("QP ", source_qp, ": path_mtu exceeds the link: a packet with ",
                      packet.payload.size(), " B of payload does not fit the Ethernet MTU of ", mtu,
                      " and is dropped. Use a path_mtu of at most the port's ", "active_mtu, ",
                      roce::PathMtuFor(mtu)),
         {{"qp", source_qp}, {"payload", packet.payload.size()}, {"ethernet_mtu", mtu}}});
  }
  return true;
}

bool PeerLink::PeerHasCaughtUp(roce::Time time) {
  if (peer_.process == pmd::kEngineId || port_.attachment.settings.real_timeouts ||
      caught_up_until_ > time)
    return true;
  if (!probe_sent_at_) probe_wanted_ = port_.control_records_owed = true;
  return false;
}

void PeerLink::OnProbe() {
  // By then each QP that owes the peer something has had a turn.
  echo_after_turn_ = turns() + waiting_qps();
  port_.control_records_owed = true;
}

void PeerLink::OnEcho() {
  if (probe_sent_at_) caught_up_until_ = *probe_sent_at_;
  probe_sent_at_.reset();
}

bool PeerLink::SendControlRecords() {
  const pmd::Probe body{port_.self, peer_};
  if (probe_wanted_ && outlet_->Write({pmd::RecordKind::kProbe, 0, pmd::BodyBytes(body)})) {
    probe_wanted_ = false;
    probe_sent_at_ = port_.now;
  }
  if (echo_after_turn_ && turns() >= *echo_after_turn_ &&
      outlet_->Write({pmd::RecordKind::kEcho, 0, pmd::BodyBytes(body)})) {
    echo_after_turn_.reset();
  }
  outlet_->Flush();
  return probe_wanted_ || echo_after_turn_.has_value();
}

}  // namespace uroce::verbs_provider
