#include "pmd/engine/switch.h"

#include <algorithm>

#include "pmd/ipc/control/fault_messages.h"
#include "pmd/ipc/os/clock.h"
#include "pmd/ipc/settings/strict_freedoms.h"
#include "roce/wire/icrc.h"

namespace uroce::pmd {
namespace {

using roce::Counter;

constexpr size_t kMaxInjectedFrames = 16384;

// A process's ring can wait and the wire cannot. With one burst each, many senders would crowd out
// the very ACKs that they wait for.
constexpr int kMaxWireBursts = 128;

bool IsOneSided(const roce::Packet& packet) {
  return !packet.info().Has(roce::kResponse | roce::kImmediate) &&
         packet.info().message != roce::Message::kSend;
}

}  // namespace

Switch::Switch(const Settings& settings, Network& network, FramePool& pool, EthernetPort& loopback,
               ProcessTable& processes, QpTable& qps, FaultStage& faults, roce::Counters& counters)
    : has_wire_(settings.HasWire()),
      port_copies_at_once_(settings.dpdk.empty() && !settings.udp),
      answers_for_closed_qps_(!settings.strict ||
                              std::ranges::count(settings.suppressed, kNoClosedQpAcksRule) > 0),
      max_groups_(settings.nic.max_mcast_grp),
      network_(network),
      pool_(pool),
      loopback_(loopback),
      processes_(processes),
      qps_(qps),
      faults_(faults),
      counters_(counters) {
  copier_.AllowStreaming();
}

// The sender can change a frame in its ring at any time, so only a frame that nothing here will
// parse twice, alter or keep is left there.
void Switch::Accept(roce::Bytes frame, uint32_t source_qp) {
  const bool in_place = port_copies_at_once_ && capture_ == nullptr && !faults_.active();
  AddToBurst(in_place ? pool_.Borrow(frame) : pool_.Copy(frame), source_qp);
}

void Switch::AddToBurst(rte_mbuf* buffer, uint32_t source_qp) {
  if (buffer == nullptr) return counters_.Add(Counter::kDropQueueFull);
  burst_sources_[burst_size_] = source_qp;
  burst_[burst_size_++] = buffer;
  burst_bytes_ += BytesOf(buffer).size();
}

void Switch::Forward() {
  if (burst_size_ == 0) return;
  // The loopback port is empty between calls, so it gives back the same frames in the same order.
  counters_.Add(Counter::kDropQueueFull, loopback_.Transmit({burst_.data(), burst_size_}));
  const size_t count = loopback_.Receive(burst_);
  burst_size_ = burst_bytes_ = 0;

  size_t outbound = 0;
  for (size_t i = 0; i < count; ++i) {
    if (Route(burst_[i], burst_sources_[i])) std::swap(burst_[outbound++], burst_[i]);
  }
  Publish();
  FreeFrames(std::span(burst_).subspan(outbound, count - outbound));
  counters_.Add(Counter::kWireTxFrames, outbound);
  if (outbound > 0) network_.Transmit({burst_.data(), outbound});
}

bool Switch::Parse(roce::Bytes frame) {
  const roce::ParseResult result = roce::ParseFrame(frame, packet_);
  if (result == roce::ParseResult::kOk) return true;
  counters_.Add(result == roce::ParseResult::kNotRoce ? Counter::kDropForeign
                                                      : Counter::kDropMalformed);
  return false;
}

bool Switch::Route(rte_mbuf* buffer, uint32_t source_qp) {
  const roce::MutableBytes frame = BytesOf(buffer);
  if (!Parse(frame)) return false;
  const std::optional<uint32_t> device = DestinationDevice();
  const bool to_wire = has_wire_ && !device;

  QpEntry* source = qps_.Find(source_qp);
  if (source != nullptr && packet_.info().Has(roce::kResponse)) {
    if (source->owner == kEngineId) endpoints_.xrc_response(source_qp, packet_);
    if (packet_.info().message == roce::Message::kAcknowledge &&
        roce::AckKindOf(packet_.syndrome) == roce::AckKind::kAck) {
      source->last_ack.assign(frame.begin(), frame.end());
      source->peer_on_wire = to_wire;
    }
  }
  // A process seals what it sends to the wire.
  if ((to_wire || capture_ != nullptr) && !IsBorrowed(buffer) &&
      roce::LoadRaw<uint32_t>(frame.last(roce::kIcrcBytes).data()) == 0) {
    roce::SealFrame(frame);
  }
  if (faults_.active()) return Impair(frame, {source_qp, device});
  if (capture_ != nullptr) capture_->Record(frame);
  return Dispatch({.bytes = frame}, device, has_wire_);
}

bool Switch::Impair(roce::MutableBytes frame, const FaultStage::Way& way) {
  const std::optional<Passage> passage = faults_.Apply(frame, packet_, way, capture_);
  // The frame may have been marked.
  return passage && Parse(frame) && Emerge(frame, *passage, way.destination_device);
}

// The capture shows frames in the order that their receivers get them.
bool Switch::Emerge(roce::Bytes frame, const Passage& passage, std::optional<uint32_t> device) {
  if (capture_ != nullptr) capture_->Record(frame, passage.mark);
  const bool may_leave = has_wire_ && !passage.from_wire;
  if (passage.corrupted) {
    // Local frames have no ICRC check of their own.
    if (may_leave && !device) return true;
    counters_.Add(Counter::kDropBadIcrc);
    return false;
  }
  const RecordKind kind = passage.finds_no_receive ? RecordKind::kFault : RecordKind::kFrame;
  return Dispatch({kind, kWithholdReceive, frame}, device, may_leave);
}

std::optional<uint32_t> Switch::DestinationDevice() const {
  const roce::Gid& destination = packet_.envelope.destination;
  return destination.IsMulticast() ? std::nullopt : network_.OwnerOf(destination);
}

bool Switch::Dispatch(const Record& frame, std::optional<uint32_t> device, bool may_leave) {
  if (packet_.envelope.destination.IsMulticast()) {
    Multicast(frame);
  } else if (device) {
    Steer(frame, *device);
  } else if (!may_leave) {
    counters_.Add(Counter::kDropForeign);
  }
  return may_leave && !device;
}

void Switch::ReleaseAllDelayed() {
  while (!faults_.delay_line().empty()) ReleaseDelayed(roce::kNever);
}

bool Switch::ReleaseDelayed(roce::Time until) {
  if (faults_.delay_line().NextDue() > until) return false;
  std::array<rte_mbuf*, kMaxBurst> outbound{};
  size_t count = 0;
  for (size_t released = 0; released < kMaxBurst; ++released) {
    const std::optional<DelayLine::Held> held = faults_.delay_line().PopDue(until);
    if (!held) break;
    if (!Parse(held->frame) || !Emerge(held->frame, held->passage, DestinationDevice())) continue;
    outbound[count] = pool_.Copy(held->frame);
    if (outbound[count] != nullptr) {
      ++count;
    } else {
      counters_.Add(Counter::kDropQueueFull);
    }
  }
  Publish();
  counters_.Add(Counter::kWireTxFrames, count);
  if (count > 0) network_.Transmit({outbound.data(), count});
  return true;
}

void Switch::Inject(roce::Bytes frame, uint32_t source_qp) {
  if (injected_.size() == kMaxInjectedFrames) return counters_.Add(Counter::kDropQueueFull);
  injected_.push_back({{frame.begin(), frame.end()}, source_qp});
}

bool Switch::Poll() {
  const bool had_injected = !injected_.empty();
  while (!injected_.empty() && burst_size_ < kMaxBurst) {
    AddToBurst(pool_.Copy(injected_.front().frame), injected_.front().source_qp);
    injected_.pop_front();
  }
  Forward();
  const bool released = !faults_.delay_line().empty() && ReleaseDelayed(Now());
  int wire_bursts = 0;
  while (has_wire_ && wire_bursts < kMaxWireBursts && ReceiveFromWire()) ++wire_bursts;
  return wire_bursts > 0 || had_injected || released;
}

bool Switch::ReceiveFromWire() {
  std::array<rte_mbuf*, kMaxBurst> frames{};
  const size_t count = network_.Receive(frames);
  if (count == 0) return false;
  counters_.Add(Counter::kWireRxFrames, count);
  for (rte_mbuf* received : std::span(frames).first(count)) {
    const roce::MutableBytes frame = BytesOf(received);
    if (!Parse(frame)) continue;
    const bool sound = AcceptFromWire(frame);
    if (sound && faults_.active()) {
      Impair(frame, {std::nullopt, DestinationDevice()});
      continue;
    }
    if (capture_ != nullptr) capture_->Record(frame);
    if (sound) Dispatch({.bytes = frame}, DestinationDevice(), false);
  }
  Publish();
  FreeFrames({frames.data(), count});
  return true;
}

bool Switch::AcceptFromWire(roce::Bytes frame) {
  if (frame.size() > kMaxRecordBytes ||
      packet_.datagram.size() > network_.devices().front().ethernet_mtu) {
    counters_.Add(Counter::kDropOversize);
  } else if (!roce::HasValidIcrc(packet_)) {
    counters_.Add(Counter::kDropBadIcrc);
    network_.ReportBadIcrc(packet_.envelope.source);
  } else {
    return true;
  }
  return false;
}

void Switch::Steer(const Record& frame, uint32_t device) {
  if (packet_.destination_qp == roce::kManagementQp) return endpoints_.management(packet_);
  const QpEntry* entry = qps_.Find(packet_.destination_qp);
  if (entry == nullptr || entry->device != device) return counters_.Add(Counter::kDropUnknownQp);
  if (entry->closed) return AnswerForClosedQp(*entry);
  if (entry->owner != kEngineId) return Deliver(entry->owner, frame);
  // An XRC target sends no requests, so a CNP has nothing to slow.
  if (packet_.opcode != roce::kCnpOpcode) endpoints_.xrc_request(packet_, frame.bytes);
}

void Switch::Multicast(const Record& frame) {
  const auto group = groups_.find(packet_.envelope.destination);
  if (group == groups_.end() || packet_.destination_qp != roce::kMulticastQp) return;
  for (const ProcessId member : group->second) Deliver(member, frame);
}

void Switch::AnswerForClosedQp(const QpEntry& entry) {
  if (packet_.opcode == roce::kCnpOpcode) return;
  const roce::Message message = packet_.info().message;
  roce::Packet ack;
  const bool duplicate = (message == roce::Message::kSend || message == roce::Message::kWrite) &&
                         roce::ParseFrame(entry.last_ack, ack) == roce::ParseResult::kOk &&
                         ack.envelope.destination == packet_.envelope.source &&
                         packet_.psn.Since(ack.psn) <= 0;
  if (!duplicate || !answers_for_closed_qps_) return counters_.Add(Counter::kDropUnknownQp);
  if (!packet_.ack_request) return;
  counters_.Add(Counter::kClosedQpAcks);
  Inject(entry.last_ack, packet_.destination_qp);
}

void Switch::Deliver(ProcessId to, const Record& record) {
  Process* process = processes_.Find(to);
  if (process == nullptr) return;
  const bool is_frame = record.kind == RecordKind::kFrame ||
                        (record.kind == RecordKind::kFault && record.tag == kWithholdReceive);
  const size_t limit = is_frame ? process->frame_limit() : process->downlink.capacity();
  uint8_t* room = process->downlink.Reserve(record.bytes.size(), limit);
  if (room == nullptr) return counters_.Add(Counter::kDropQueueFull);
  if (!record.bytes.empty()) copier_.Copy(room, record.bytes.data(), record.bytes.size());
  process->downlink.Commit(record.kind, record.tag, record.bytes.size());
  if (is_frame) counters_.Add(Counter::kEngineForwarded);
  Attention& needed = unpublished_.try_emplace(to, Attention::kAnything).first->second;
  if (is_frame && IsOneSided(packet_)) needed = Attention::kOneSided;
}

void Switch::Publish() {
  for (const auto& [id, needed] : unpublished_) {
    Process* process = processes_.Find(id);
    if (process != nullptr && process->downlink.Publish()) process->bell.Ring(needed);
  }
  unpublished_.clear();
}

int Switch::SetMembership(const roce::Gid& group, ProcessId process, bool member) {
  auto found = groups_.find(group);
  if (!member) {
    if (found == groups_.end() || found->second.erase(process) == 0) return EINVAL;
    if (found->second.empty()) {
      network_.LeaveGroup(group);
      groups_.erase(found);
    }
    return 0;
  }
  if (found == groups_.end()) {
    if (groups_.size() == max_groups_) return ENOMEM;
    if (const int error = network_.JoinGroup(group); error != 0) return error;
  }
  groups_[group].insert(process);
  return 0;
}

void Switch::LeaveAllGroups(ProcessId process) {
  for (auto next = groups_.begin(); next != groups_.end();) {
    const roce::Gid group = (next++)->first;
    SetMembership(group, process, false);
  }
}

void Switch::ExpireClosedQps(roce::Time now) {
  qps_.Expire(now, [this](uint32_t qp) { faults_.ForgetQp(qp); });
}

}  // namespace uroce::pmd
