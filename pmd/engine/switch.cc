#include "pmd/engine/switch.h"

#include <algorithm>

#include "pmd/ipc/control/fault_messages.h"
#include "pmd/ipc/os/clock.h"
#include "roce/wire/icrc.h"

namespace uroce::pmd {
namespace {

using roce::Counter;

// A process's ring can wait and the wire cannot. With one burst each, many senders would crowd out
// the very ACKs that they wait for.
constexpr int kMaxWireBursts = 128;

}  // namespace

// The sender can change a frame in its ring at any time, so only a frame that nothing here will
// parse twice, alter or keep is left there. A process seals what it sends to the wire.
roce::Time Switch::Accept(roce::Bytes frame, uint32_t source_qp) {
  if (capture_ != nullptr || fabric_ != nullptr || parts_.faults.active()) {
    std::array<uint8_t, kMaxRecordBytes> copy;
    std::ranges::copy(frame, copy.begin());
    return AcceptCopy({copy.data(), frame.size()}, source_qp);
  }
  roce::Packet packet;
  if (!Parse(frame, packet)) return {};
  const std::optional<uint32_t> device = Admit(frame, packet, source_qp);
  if (Dispatch({.bytes = frame}, packet, device, false)) parts_.wire.SendInPlace(frame);
  return {};
}

roce::Time Switch::AcceptCopy(roce::MutableBytes frame, uint32_t source_qp) {
  roce::Packet packet;
  if (!Parse(frame, packet)) return {};
  const std::optional<uint32_t> device = Admit(frame, packet, source_qp);
  if (fabric_ != nullptr && device) {
    if (const auto from = parts_.network.OwnerOf(packet.envelope.source); from && from != device) {
      fabric_->Send(*from, *device, frame, packet, source_qp);
      return {};
    }
  }
  return PassLocal(frame, packet, source_qp, device);
}

bool Switch::FabricHasRoomFor(roce::Bytes frame) const {
  roce::Packet packet;
  if (roce::ParseFrame(frame, packet) != roce::ParseResult::kOk) return true;
  const std::optional<uint32_t> from = parts_.network.OwnerOf(packet.envelope.source);
  return !from || fabric_->HasRoom(*from, packet);
}

void Switch::AcceptFromFabric(roce::MutableBytes frame, uint32_t source_qp, bool damaged) {
  roce::Packet packet;
  if (damaged) {
    if (capture_ != nullptr) capture_->Record(frame);
    parts_.counters.Add(Counter::kDropBadIcrc);
  } else if (Parse(frame, packet)) {
    PassLocal(frame, packet, source_qp, DeviceFor(packet));
  }
}

roce::Time Switch::PassLocal(roce::MutableBytes frame, const roce::Packet& packet,
                             uint32_t source_qp, std::optional<uint32_t> device) {
  if ((capture_ != nullptr || (parts_.wire.exists() && !device)) &&
      roce::LoadRaw<uint32_t>(frame.last(roce::kIcrcBytes).data()) == 0) {
    roce::SealFrame(frame);
  }
  SwitchFaults::Way way{
      .source_qp = source_qp, .destination_device = device, .to_members = JudgesEachMember(packet)};
  if (source_qp == roce::kManagementQp) {
    way.source_device = parts_.network.OwnerOf(packet.envelope.source);
  }
  return Pass(frame, packet, way);
}

std::optional<uint32_t> Switch::Admit(roce::Bytes frame, const roce::Packet& packet,
                                      uint32_t source_qp) {
  const std::optional<uint32_t> device = DeviceFor(packet);
  if (packet.info().Has(roce::kResponse)) {
    parts_.steering.NoteResponse(frame, packet, source_qp, parts_.wire.exists() && !device);
  }
  return device;
}

void Switch::AcceptFromWire(const WireFrame& frame) {
  roce::Packet packet = roce::kBlankPacket;
  if (!Parse(frame.bytes, packet)) return;
  if (parts_.wire.IsSound(frame, packet)) {
    Pass(frame.bytes, packet, {std::nullopt, DeviceFor(packet)});
  } else if (capture_ != nullptr) {
    capture_->Record(frame.bytes);
  }
}

void Switch::Flush() {
  parts_.downlinks.Publish();
  parts_.wire.Flush();
}

bool Switch::Poll() {
  const bool sent = SendOwnFrames();
  const bool crossed =
      fabric_ != nullptr && fabric_->Poll(std::bind_front(&Switch::AcceptFromFabric, this));
  const bool released = !parts_.faults.delay_line().empty() && ReleaseDelayed(Now(), kMaxBurst);
  Flush();
  int wire_bursts = 0;
  for (; wire_bursts < kMaxWireBursts; ++wire_bursts) {
    if (!parts_.wire.Receive([this](const WireFrame& frame) { AcceptFromWire(frame); })) break;
    Flush();
  }
  return sent || crossed || released || wire_bursts > 0;
}

bool Switch::SendOwnFrames() {
  size_t count = 0;
  for (; count < kMaxBurst; ++count) {
    std::optional<OwnFrames::Frame> frame = parts_.own_frames.Take();
    if (!frame) break;
    AcceptCopy(frame->bytes, frame->source_qp);
  }
  return count > 0;
}

void Switch::ReleaseAllDelayed() {
  while (ReleaseDelayed(roce::kNever, kMaxBurst)) Flush();
  parts_.faults.OnAllReleased();
}

bool Switch::ReleaseDelayed(roce::Time until, size_t most) {
  size_t count = 0;
  for (; count < most; ++count) {
    const auto held = parts_.faults.delay_line().PopDue(until);
    if (!held) break;
    Emerge(held->frame, held->label);
  }
  return count > 0;
}

bool Switch::Parse(roce::Bytes frame, roce::Packet& packet) {
  const roce::ParseResult result = roce::ParseFrame(frame, packet);
  if (result == roce::ParseResult::kOk) return true;
  parts_.counters.Add(result == roce::ParseResult::kNotRoce ? Counter::kDropForeign
                                                            : Counter::kDropMalformed);
  return false;
}

std::optional<uint32_t> Switch::DeviceFor(const roce::Packet& packet) const {
  const roce::Gid& destination = packet.envelope.destination;
  return destination.IsMulticast() ? std::nullopt : parts_.network.OwnerOf(destination);
}

// A group's members can lie on both sides of a cut between hosts.
bool Switch::JudgesEachMember(const roce::Packet& packet) const {
  return parts_.faults.active() && packet.envelope.destination.IsMulticast() &&
         parts_.network.hosts() > 1;
}

roce::Time Switch::Pass(roce::Bytes frame, const roce::Packet& packet,
                        const SwitchFaults::Way& way) {
  if (parts_.faults.active()) {
    const roce::Time now = Now();
    const std::optional<roce::Time> held_until =
        parts_.faults.Apply(frame, packet, way, now, capture_);
    // No frame may overtake those that are overdue.
    ReleaseDelayed(now, SIZE_MAX);
    if (held_until) return *held_until;
  }
  if (capture_ != nullptr) capture_->Record(frame);
  if (Dispatch({.bytes = frame}, packet, way.destination_device, !way.source_qp)) {
    parts_.wire.Send(frame);
  }
  return {};
}

// The capture shows frames in the order that their receivers get them.
void Switch::Emerge(roce::Bytes frame, const SwitchFaults::Label& label) {
  roce::Packet packet;
  if (!Parse(frame, packet)) return;
  if (capture_ != nullptr) capture_->Record(frame, label.mark);
  const std::optional<uint32_t> device = DeviceFor(packet);
  if (label.corrupted) {
    // Local frames have no ICRC check of their own.
    const bool leaves = parts_.wire.exists() && !label.from_wire && !device;
    return leaves ? parts_.wire.Send(frame) : parts_.counters.Add(Counter::kDropBadIcrc);
  }
  const RecordKind kind = label.finds_no_receive ? RecordKind::kFault : RecordKind::kFrame;
  if (Dispatch({kind, kWithholdReceive, frame}, packet, device, label.from_wire)) {
    parts_.wire.Send(frame);
  }
}

bool Switch::Dispatch(const Record& frame, const roce::Packet& packet,
                      std::optional<uint32_t> device, bool from_wire) {
  const bool may_leave = parts_.wire.exists() && !from_wire;
  if (packet.envelope.destination.IsMulticast()) {
    const std::optional<uint32_t> from =
        JudgesEachMember(packet) ? parts_.network.OwnerOf(packet.envelope.source) : std::nullopt;
    parts_.steering.Multicast(frame, packet, [&](ProcessId member) {
      return !from || parts_.faults.Reaches(packet, *from, member);
    });
  } else if (device) {
    parts_.steering.Unicast(frame, packet, *device);
  } else if (!may_leave) {
    parts_.counters.Add(Counter::kDropForeign);
  }
  return may_leave && !device;
}

}  // namespace uroce::pmd
