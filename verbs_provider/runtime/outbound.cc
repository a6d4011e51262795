#include "verbs_provider/runtime/outbound.h"

#include "pmd/ipc/os/shortage.h"
#include "pmd/ipc/sockets/udp_sender.h"
#include "roce/text.h"
#include "verbs_provider/runtime/log.h"

namespace uroce::verbs_provider {
namespace {

// A lane's first rings are large for speed, and later ones small, so that many processes can all
// talk to each other.
constexpr size_t kLargeRings = 8;
constexpr size_t kLargeRingBytes = 512 * 1024;
constexpr size_t kSmallRingBytes = 128 * 1024;

}  // namespace

void SayNoRing(const std::string& cause) {
  Say({"no-direct-ring", text::StrCat("a local peer's frames go by way of the engine: ", cause)});
}

Outbound::Outbound(PortState& port, pmd::RingWriter uplink)
    : port_(port), uplink_outlet_(std::make_shared<Outlet>(std::move(uplink), port)) {
  links_.push_back(std::make_unique<PeerLink>(port_, pmd::LaneId{}, uplink_outlet_));
  if (port_.has_wire) {
    links_.push_back(std::make_unique<PeerLink>(port_, pmd::LaneId{}, uplink_outlet_, true));
  }
}

PeerLink& Outbound::LinkTo(const roce::Path& path, uint32_t destination_qp) {
  // Only the engine knows the groups and the interfaces.
  if (port_.has_wire && !path.local && !pmd::NeedsScope(path.envelope)) return *links_[1];
  const roce::QpRecord* peer =
      path.local ? port_.attachment.qp_records.Find(destination_qp) : nullptr;
  if (peer == nullptr || peer->fate != roce::QpRecord::Fate::kOpen || peer->device != path.device) {
    return uplink();
  }
  return LinkTo({peer->process, peer->lane % pmd::kMaxLanes});
}

PeerLink& Outbound::LinkTo(pmd::LaneId peer) {
  for (const auto& link : links_) {
    if (link->peer() == peer) return *link;
  }
  if (peer.process == port_.self.process && peer != port_.self) {
    siblings_ |= 1U << peer.index % pmd::kMaxLanes;
  }
  return *links_.emplace_back(std::make_unique<PeerLink>(port_, peer, OpenOutlet(peer)));
}

std::shared_ptr<Outlet> Outbound::OpenOutlet(pmd::LaneId peer) const {
  if (links_.size() > pmd::kMaxLinks) return uplink_outlet_;
  const Uncancellable uncancellable;
  auto message = pmd::Message::Of(pmd::OpenLink::kType, pmd::OpenLink{{port_.self, peer}});
  const pmd::Descriptor& file = message.descriptors.emplace_back(
      pmd::CreateRingFile(links_.size() <= kLargeRings ? kLargeRingBytes : kSmallRingBytes));
  pmd::RingWriter ring = file.valid() ? pmd::RingWriter(file) : pmd::RingWriter();
  if (!ring.valid()) {
    SayNoRing(pmd::ErrorText(errno));
    return uplink_outlet_;
  }
  if (port_.attachment.engine.Tell(message) != 0) return uplink_outlet_;
  return std::make_shared<Outlet>(std::move(ring), port_);
}

void Outbound::OnLinkRefused(pmd::LaneId peer, roce::Adapter& adapter) {
  for (const auto& link : links_) {
    if (link->peer() == peer) link->Divert(uplink_outlet_);
  }
  adapter.ReleaseHeldTimers();
}

void Outbound::OnPeerGone(pmd::ProcessId peer, roce::Adapter& adapter) {
  // From the back, since abandoning a link can open another.
  for (size_t index = links_.size() - 1; index > 0; --index) {
    if (links_[index]->peer().process != peer) continue;
    const std::unique_ptr<PeerLink> link = std::move(links_[index]);
    links_.erase(links_.begin() + static_cast<ptrdiff_t>(index));
    adapter.Abandon(*link);
  }
}

void Outbound::SendControlRecords() {
  port_.control_records_owed = false;
  for (const auto& link : links_) port_.control_records_owed |= link->SendControlRecords();
}

void Outbound::RequestWakes() const {
  for (const auto& link : links_) {
    if (link->waiting_qps() > 0) link->outlet().RequestWake();
  }
}

}  // namespace uroce::verbs_provider
