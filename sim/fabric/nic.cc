#include "sim/fabric/nic.h"

#include "absl/strings/str_format.h"

namespace uroce::sim::fabric {

void Site::Note(uint32_t host, const std::string& text) {
  if (notes.size() == kMaxNotes) return;
  notes.push_back(absl::StrFormat("%.3f ms, %s: %s", Seconds(events.now()) * 1e3,
                                  plan.graph.names()[host], text));
}

Nic::Nic(Site& site, uint32_t host, roce::Dma& dma)
    : site_(site),
      host_(host),
      edge_(site.plan.graph.Uplink(host)),
      port_(site.network.ports()[edge_]),
      mtu_(std::min(site.scenario.nic.mtu, roce::PathMtuFor(site.plan.graph.edges()[edge_].mtu))),
      alarm_(EventKind::kHostTimer, host),
      adapter_(*this, dma, site.counters, SeedFor(site.scenario.seed, Purpose::kHost, host)) {
  const NicConfig& config = site.scenario.nic;
  const bool dcqcn = config.congestion == Congestion::kDcqcn;
  adapter_.SetCongestion({.ecn = dcqcn,
                          .cnp_interval = ClockAt(config.cnp_interval).time_since_epoch(),
                          .scheme = dcqcn ? roce::MakeDcqcn : nullptr,
                          .dcqcn = site.scenario.dcqcn,
                          .line_rate = static_cast<double>(site.plan.graph.edges()[edge_].rate),
                          .burst = {}});
}

roce::Path Nic::PathTo(uint32_t host, uint32_t priority) const {
  return {.envelope = {.source = roce::Gid::FromIpv4(kFirstHostAddress + host_),
                       .destination = roce::Gid::FromIpv4(kFirstHostAddress + host),
                       .source_mac = MacOf(host_),
                       .destination_mac = MacOf(host),
                       .traffic_class = static_cast<uint8_t>(priority << 5)},
          .datagram_mtu = mtu_};
}

roce::Link& Nic::LinkTo(const roce::Path& path, uint32_t /*destination_qp*/) {
  const uint32_t priority = roce::PriorityOf(path.envelope);
  std::unique_ptr<PriorityLink>& link = links_[priority];
  if (link == nullptr) link = std::make_unique<PriorityLink>(*this, BitOf(priority));
  return *link;
}

const roce::Packet* Nic::Receive(Frame* frame) {
  const roce::Bytes bytes = frame->Unpack(site_.incoming);
  const bool damaged = frame->damaged;
  site_.network.pool().Return(frame);
  roce::Packet& packet = site_.packet;
  if (ParseFrame(bytes, packet) != roce::ParseResult::kOk) {
    adapter().Receive(bytes);  // Which counts it.
  } else if (damaged && !HasValidIcrc(packet)) {
    site_.counters.Add(roce::Counter::kDropBadIcrc);
  } else if (packet.destination_qp == roce::kManagementQp) {
    return &packet;
  } else {
    adapter().Receive(packet);
  }
  return nullptr;
}

void Nic::SendManagementFrame(roce::Bytes frame) {
  Offer(frame, roce::kManagementQp, /*keep_payload=*/true);
}

void Nic::OnTimer() {
  if (!alarm_.Rings(site_.events.now())) return;
  adapter().FireTimers();
}

void Nic::Pump() {
  Network& network = site_.network;
  const Picos now = site_.events.now();
  // A QP's turn may end without a frame.
  for (bool moved = true; moved && port_.busy_until <= now;) {
    moved = adapter_.HasBacklog() && adapter().Transmit(1);
    if (port_.waiting != 0) network.Serve(edge_);
  }
  if (port_.busy_until > now && (adapter_.HasBacklog() || port_.waiting != 0)) {
    network.WakeWhenIdle(edge_);
  }
  alarm_.Set(site_.events, adapter_.NextDeadline());
}

void Nic::Offer(roce::Bytes bytes, uint32_t source_qp, bool keep_payload) {
  const uint8_t* ip = &bytes[kIpOffset];
  const bool ipv4 = ip[0] >> 4 == 4;
  Frame* frame = site_.network.pool().Take();
  frame->contents->source_qp = source_qp;
  frame->source = static_cast<uint16_t>(host_);
  frame->destination = HostOf(bytes.data());
  frame->source_port = roce::Load16(ip + (ipv4 ? roce::kIpv4Bytes : roce::kIpv6Bytes));
  frame->bytes = static_cast<uint16_t>(bytes.size());
  frame->traffic_class = ipv4 ? ip[1] : static_cast<uint8_t>(roce::Load16(ip) >> 4);
  // A shorter frame lies in a longer buffer.
  std::memcpy(frame->contents->head.data(), bytes.data(), FrameContents::kHeadBytes);
  if (keep_payload) frame->KeepWhole(bytes);
  site_.network.Offer(edge_, frame);
}

uint8_t* Nic::PriorityLink::Reserve(size_t /*bytes*/, roce::FrameKind /*kind*/) {
  const bool blocked = ((nic_.port_.waiting | nic_.port_.paused) & bit_) != 0;
  return blocked ? nullptr : nic_.site_.outgoing.data();
}

void Nic::PriorityLink::Commit(size_t bytes, roce::FrameKind /*kind*/, uint32_t source_qp) {
  Site& site = nic_.site_;
  nic_.Offer({site.outgoing.data(), bytes}, source_qp, site.scenario.nic.check_data);
}

}  // namespace uroce::sim::fabric
