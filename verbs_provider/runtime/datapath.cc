#include "verbs_provider/runtime/datapath.h"

#include <limits>

#include "pmd/ipc/os/clock.h"
#include "verbs_provider/runtime/verb_faults.h"

namespace uroce::verbs_provider {
namespace {

constexpr size_t kReceiveBurst = 256;
constexpr size_t kEverything = std::numeric_limits<size_t>::max();
// Replies leave, and room is handed back, this often within a burst, so that both ends work at
// once.
constexpr size_t kReleaseEveryBytes = 64 * 1024;
// DCQCN's timers must outlast the gaps in its feedback, which here come from the scheduler.
constexpr roce::Duration kDcqcnPeriod = std::chrono::milliseconds(2);
// A fabric's many programs wait long for a core, and its links smooth their bursts out.
constexpr roce::Duration kFabricBurst = std::chrono::milliseconds(20);
// A CNP that comes with a NAK stands alone, so there a ConnectX's own periods do.
constexpr roce::DcqcnParameters::Periods kConnectXPeriods = {std::chrono::microseconds(1),
                                                             std::chrono::microseconds(300)};
// Less than the downlink from a port holds.
constexpr uint64_t kMostBytesInFlight = 4 << 20;

}  // namespace

Datapath::Datapath(Attachment& attachment, uint32_t index, roce::Counters& counters,
                   EngineRings rings, LanePolicy& policy)
    : policy_(policy),
      port_{attachment, {attachment.id, index}, counters, attachment.settings.HasWire()},
      outbound_(port_, std::move(rings.uplink)),
      dma_(index),
      adapter_(host_, dma_, counters, attachment.keys) {
  AddInlet({}, pmd::Board::kEngineSlot, std::move(rings.downlink));
  ReadClock();
  adapter_.SetCongestion({.dcqcn = {.alpha_period = kDcqcnPeriod,
                                    .increase_period = kDcqcnPeriod,
                                    .after_loss = kConnectXPeriods}});
  if (const pmd::FabricPace& pace = attachment.pace; pace.line_rate > 0) {
    adapter_.SetCongestion({.cnp_interval = pace.cnp_interval,
                            .dcqcn = pace.dcqcn,
                            .line_rate = pace.line_rate,
                            .burst = kFabricBurst});
  }
  if (attachment.may_lose_frames) ExpectLoss();
  const pmd::Profile& nic = attachment.settings.nic;
  adapter_.SetQuirks({.long_datagram_fails = nic.long_datagram_fails,
                      .holds_early_sends = nic.early_post == pmd::EarlyPost::kHeld,
                      .failed_invalidation = nic.failed_invalidation});
  adapter_.SetLinkRate(nic.link_bits_per_second,
                       double{1} * nic.strict_ordering_share / pmd::Profile::kWholeShare);
  if (!port_.has_wire) dma_.copier().AllowStreaming();
}

// A peer's receive buffer is taken to be like this port's.
void Datapath::ExpectLoss() {
  if (!port_.attachment.settings.fabric.empty()) return;  // Its NICs are the scenario's.
  const uint64_t buffer = port_.attachment.board->wire.receive_buffer_bytes;
  adapter_.BoundBytesInFlight(buffer == 0 ? kMostBytesInFlight
                                          : std::min(buffer / 5 * 4, kMostBytesInFlight));
}

void Datapath::ReadClock() {
  port_.now = pmd::Now();
  // The engine may have stopped the wire's clock a moment before `now`.
  wire_time_ = std::max(wire_time_, port_.attachment.board->clock.At(port_.now));
  adapter_.SetTime(wire_time_);
}

bool Datapath::Transmit() {
  if (dead()) return false;
  const bool moved = adapter_.HasBacklog() && adapter_.Transmit(policy_.PacketsPerBurst());
  if (port_.control_records_owed) outbound_.SendControlRecords();
  if (borrowed_.HasWork()) borrowed_.Settle();
  return moved;
}

bool Datapath::Run() {
  ReadClock();
  if (dead()) return false;
  if (policy_.awaits_answer() && policy_.AnswerIsOverdue(port_.now)) ReleaseAcks();
  if (adapter_.WaitsForMemory()) return false;
  // An ACK that is already here must not count as missing.
  const bool timers_due = adapter_.NextDeadline() <= wire_time_;
  const bool received = Receive(timers_due ? kEverything : kReceiveBurst);
  if (timers_due) adapter_.FireTimers();
  return Transmit() || received;
}

void Datapath::CatchUp() {
  ReadClock();
  if (dead()) return;
  ReleaseAcks();
  Receive(kEverything);
  Transmit();
}

bool Datapath::Receive(size_t records_per_ring) {
  bool received = false;
  for (Inlet& inlet : inlets_) {
    if (inlet.ring.Refresh()) received |= Receive(inlet, records_per_ring);
  }
  return received;
}

bool Datapath::Receive(Inlet& inlet, size_t most) {
  roce::Packet packet = roce::kBlankPacket;
  bool is_write = false;
  size_t count = 0;
  size_t unreleased_bytes = 0;
  for (; count < most; ++count) {
    const std::optional<pmd::Record> record = inlet.ring.Peek();
    if (!record) break;
    if (record->kind == pmd::RecordKind::kFrame) {
      is_write = OnFrame(record->bytes, packet);
    } else {
      OnOtherRecord(*record, packet);
    }
    inlet.ring.Pop();
    if ((unreleased_bytes += record->bytes.size()) >= kReleaseEveryBytes) {
      Release(inlet, false);
      unreleased_bytes = 0;
    }
  }
  if (count == 0) return false;
  // A send between two programs that poll wakes nobody, and is quicker with its ACK ahead. The
  // probe of a peer whose ACK timer has expired is echoed behind the ACKs that wait.
  const bool wakes = is_write || port_.attachment.through_engine();
  Release(inlet, wakes && most != kEverything && outbound_.HasStagedAck() &&
                     policy_.OnRequests(port_.now, count));
  return true;
}

// Replies are published first: once its frames are consumed, a writer may take silence for loss.
void Datapath::Release(Inlet& inlet, bool holds_acks) {
  adapter_.memory().Settle();
  if (!holds_acks) outbound_.Flush();
  if (inlet.ring.Release()) inlet.writer_bell.Ring();
}

inline bool Datapath::OnFrame(roce::Bytes frame, roce::Packet& packet) {
  if (roce::ParseFrame(frame, packet) != roce::ParseResult::kOk) {
    port_.counters.Add(roce::Counter::kDropMalformed);
    return false;
  }
  adapter_.Receive(packet);
  if (packet.info().Has(roce::kXrcEth)) borrowed_.AfterRequest(packet.destination_qp);
  return packet.info().message == roce::Message::kWrite;
}

void Datapath::OnOtherRecord(const pmd::Record& record, roce::Packet& packet) {
  using enum pmd::RecordKind;
  if (record.kind == kProbe || record.kind == kEcho) {
    const std::optional<pmd::Probe> probe = record.As<pmd::Probe>();
    if (!probe) return;
    PeerLink& link = outbound_.LinkTo(probe->from);
    if (record.kind == kProbe) return link.OnProbe();
    link.OnEcho();
    adapter_.ReleaseHeldTimers();
  } else if (record.kind == kFault && record.tag == pmd::kFailQp) {
    FailQp(adapter_, record);
  } else if (record.kind == kFault) {
    adapter_.WithholdReceives(true);
    OnFrame(record.bytes, packet);
    adapter_.WithholdReceives(false);
  } else {
    port_.sends_directly = false;  // The engine follows an XRC target's responses.
    borrowed_.OnRecord(record);
  }
}

void Datapath::AddInlet(pmd::LaneId writer, uint32_t writer_slot, pmd::RingReader ring) {
  inlets_.push_back({std::move(ring), port_.attachment.board.BellOf(writer_slot), writer});
}

void Datapath::RemoveInlet(pmd::LaneId writer) {
  std::erase_if(inlets_, [writer](const Inlet& inlet) { return inlet.writer == writer; });
}

void Datapath::OnPeerGone(pmd::ProcessId peer) {
  const auto is_peers = [peer](const Inlet& inlet) { return inlet.writer.process == peer; };
  for (Inlet& inlet : inlets_) {
    if (is_peers(inlet)) inlet.ring.OnWriterDead();
  }
  CatchUp();
  std::erase_if(inlets_, is_peers);
  outbound_.OnPeerGone(peer, adapter_);
}

}  // namespace uroce::verbs_provider
