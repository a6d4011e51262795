#include "sim/node.h"

#include "roce/wire/icrc.h"

namespace uroce::sim {

roce::Path Node::PathTo(const Node& peer) const {
  return {.envelope = {.source = address_,
                       .destination = peer.address_,
                       .source_mac = mac_,
                       .destination_mac = peer.mac_},
          .datagram_mtu = roce::kMaxPathMtu};
}

void Node::Deliver(roce::Bytes frame) {
  roce::Packet packet;
  // The adapter counts what cannot be parsed.
  if (ParseFrame(frame, packet) != roce::ParseResult::kOk) return adapter_.Receive(frame);
  if (!HasValidIcrc(packet)) return counters_.Add(roce::Counter::kDropBadIcrc);
  adapter_.Receive(packet);
}

roce::Link& Node::LinkTo(const roce::Path& path, uint32_t /*destination_qp*/) {
  const auto route = routes_.find(path.envelope.destination);
  return route != routes_.end() ? *route->second : nowhere_;
}

void Node::Raise(roce::AsyncEvent event, void* /*owner*/) {
  if (events_.size() < kMaxEvents) events_.push_back(event);
}

}  // namespace uroce::sim
