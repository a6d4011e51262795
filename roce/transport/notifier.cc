#include "roce/transport/notifier.h"

#include "roce/invariant.h"

namespace uroce::roce {

[[gnu::cold, gnu::noinline]] void Notifier::OnMarked(const QpCore& qp, const Packet& packet) {
  qp.Count(Counter::kEcnMarkedPackets);
  // Acknowledgements are not paced, and a group's sender cannot slow down for each member.
  if (!environment_.congestion.ecn || packet.info().message == Message::kAcknowledge ||
      packet.destination_qp == kMulticastQp) {
    return;
  }
  const Key key{qp.config.number,
                packet.info().Has(kDeth) ? packet.source_qp : qp.attributes.destination_qp,
                packet.envelope.source};
  if (const auto known = flows_.find(key); known != flows_.end()) {
    known->second.marked = true;
  } else if (flows_.size() < kMaxFlows) {
    owed_.PushBack(flows_.emplace(key, Flow{&qp, PathBack(qp, packet)}).first);
  }
}

Path Notifier::PathBack(const QpCore& qp, const Packet& packet) const {
  Path path = qp.attributes.path;
  Envelope& envelope = path.envelope;
  if (packet.info().Has(kDeth)) {
    const Envelope& received = packet.envelope;
    envelope = {.source = received.destination,
                .destination = received.source,
                .source_mac = received.destination_mac,
                .destination_mac = received.source_mac,
                .vlan = received.vlan};
  }
  // A CNP has a priority of its own, so that it passes the queues that it reports on.
  envelope.traffic_class = static_cast<uint8_t>(environment_.congestion.cnp_dscp << 2);
  if (envelope.vlan != kNoVlan) {
    envelope.vlan =
        static_cast<uint16_t>(PriorityOf(kNoVlan, envelope.traffic_class) << kVlanPriorityShift |
                              (envelope.vlan & ((1 << kVlanPriorityShift) - 1)));
  }
  return path;
}

void Notifier::Forget(uint32_t qp) {
  auto flow = flows_.lower_bound({qp, 0, {}});
  while (flow != flows_.end() && flow->first.qp == qp) {
    owed_.Erase(flow);
    quiet_.Erase(flow);
    flow = flows_.erase(flow);
  }
}

bool Notifier::Transmit() {
  // Each flow is owed a CNP or has just had one.
  UROCE_ASSERT(owed_.size() + quiet_.size() == flows_.size());
  bool moved = false;
  for (size_t left = owed_.size(); left > 0; --left) {
    const auto entry = owed_.PopFront();
    Flow& flow = entry->second;
    if (Send(entry->first, flow)) {
      moved = true;
      flow.marked = false;
      flow.quiet_until = environment_.now + environment_.congestion.cnp_interval;
      quiet_.PushBack(entry);
    } else {
      owed_.PushBack(entry);
    }
  }
  return moved;
}

bool Notifier::Send(const Key& key, const Flow& flow) {
  Link& link = environment_.host.LinkTo(flow.path, key.sender_qp);
  const FrameBuilder builder(flow.qp->EnvelopeFor(flow.path, key.sender_qp));
  const size_t bytes = builder.FrameBytes(kCnpOpcode, kCnpReservedBytes);
  uint8_t* frame = link.Reserve(bytes, FrameKind::kNotification);
  if (frame == nullptr) return false;
  builder.WriteCnp(frame, key.sender_qp);
  link.Commit(bytes, FrameKind::kNotification, key.qp);
  link.Flush();
  flow.qp->Count(Counter::kCnpsSent);
  return true;
}

void Notifier::FireTimers() {
  while (!quiet_.empty() && NextDeadline() <= environment_.now) {
    const auto entry = quiet_.PopFront();
    if (entry->second.marked) {
      owed_.PushBack(entry);
    } else {
      flows_.erase(entry);
    }
  }
}

}  // namespace uroce::roce
