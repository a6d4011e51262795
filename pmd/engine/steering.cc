#include "pmd/engine/steering.h"

#include <algorithm>

#include "pmd/ipc/settings/strict_rules.h"

namespace uroce::pmd {

using roce::Counter;

Steering::Steering(const Settings& settings, Parts parts)
    : answers_for_closed_qps_(!settings.strict ||
                              std::ranges::count(settings.suppressed, kNoClosedQpAcksRule) > 0),
      parts_(std::move(parts)) {}

void Steering::Unicast(const Record& frame, const roce::Packet& packet, uint32_t device) {
  if (packet.destination_qp == roce::kManagementQp)
    return parts_.connection_manager(packet, device);
  const QpEntry* entry = parts_.qps.Find(packet.destination_qp);
  if (entry == nullptr || entry->device != device) {
    return parts_.counters.Add(Counter::kDropUnknownQp);
  }
  if (entry->closed) return AnswerForClosedQp(*entry, packet);
  if (entry->owner != kEngineId) return parts_.downlinks.DeliverFrame(entry->lane(), frame, packet);
  // An XRC target sends no requests, so a CNP has nothing to slow.
  if (packet.opcode != roce::kCnpOpcode) parts_.xrc_targets.OnRequest(packet, frame.bytes);
}

void Steering::Multicast(const Record& frame, const roce::Packet& packet,
                         absl::FunctionRef<bool(ProcessId member)> reaches) {
  const MulticastGroups::Members* members = parts_.groups.MembersOf(packet.envelope.destination);
  if (members == nullptr || packet.destination_qp != roce::kMulticastQp) return;
  for (const LaneId member : *members) {
    if (reaches(member.process)) parts_.downlinks.DeliverFrame(member, frame, packet);
  }
}

void Steering::NoteResponse(roce::Bytes frame, const roce::Packet& packet, uint32_t source_qp,
                            bool to_wire) {
  QpEntry* source = parts_.qps.Find(source_qp);
  if (source == nullptr) return;
  if (source->owner == kEngineId) parts_.xrc_targets.OnResponse(source_qp, packet);
  if (packet.info().message == roce::Message::kAcknowledge &&
      roce::AckKindOf(packet.syndrome) == roce::AckKind::kAck) {
    source->last_ack.assign(frame.begin(), frame.end());
    source->peer_on_wire = to_wire;
  }
}

void Steering::AnswerForClosedQp(const QpEntry& entry, const roce::Packet& packet) {
  if (packet.opcode == roce::kCnpOpcode) return;
  const roce::Message message = packet.info().message;
  roce::Packet ack;
  const bool duplicate = (message == roce::Message::kSend || message == roce::Message::kWrite) &&
                         roce::ParseFrame(entry.last_ack, ack) == roce::ParseResult::kOk &&
                         ack.envelope.destination == packet.envelope.source &&
                         packet.psn.Since(ack.psn) <= 0;
  if (!duplicate || !answers_for_closed_qps_) return parts_.counters.Add(Counter::kDropUnknownQp);
  if (!packet.ack_request) return;
  parts_.counters.Add(Counter::kClosedQpAcks);
  parts_.own_frames.Send(entry.last_ack, packet.destination_qp);
}

}  // namespace uroce::pmd
