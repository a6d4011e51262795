#include "pmd/net/owned_network.h"

#include <cerrno>

#include "pmd/ipc/control/explanations.h"
#include "pmd/ipc/os/clock.h"

namespace uroce::pmd {
namespace {

constexpr roce::Duration kLinkPollInterval = std::chrono::milliseconds(250);

bool CarriesUdp(const EthernetFrame& frame) {
  const size_t protocol = frame.ether_type == roce::kEtherTypeIpv4 ? 9 : 6;
  return (frame.ether_type == roce::kEtherTypeIpv4 || frame.ether_type == roce::kEtherTypeIpv6) &&
         frame.payload.size() > protocol && frame.payload[protocol] == roce::kProtocolUdp;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Network>> OwnedNetwork::Open(const Settings& settings,
                                                            EventLoop& loop, FramePool& pool,
                                                            roce::Counters& counters) {
  absl::StatusOr<Subnets> subnets = Subnets::Parse(settings);
  if (!subnets.ok()) return subnets.status();
  auto port = OwnedPort::Open(settings, loop, pool, counters);
  if (!port.ok()) return port.status();
  subnets->AddLinkLocal((*port)->mac());
  if (absl::Status status = (*port)->Claim(subnets->all()); !status.ok()) return status;
  return std::make_unique<OwnedNetwork>(*std::move(port), *std::move(subnets), loop, pool,
                                        counters);
}

OwnedNetwork::OwnedNetwork(std::unique_ptr<OwnedPort> port, Subnets subnets, EventLoop& loop,
                           FramePool& pool, roce::Counters& counters)
    : port_(std::move(port)),
      subnets_(std::move(subnets)),
      counters_(counters),
      gate_({.transmit = [this](std::span<rte_mbuf*> frames) { return port_->Transmit(frames); },
             .megabits = [this] { return port_->megabits(); }},
            loop, pool, counters, clock()),
      host_(port_->mac(), subnets_,
            [this, &pool](roce::Bytes bytes) {
              if (rte_mbuf* frame = pool.Copy(bytes)) Transmit({&frame, 1});
            }),
      neighbours_(
          loop, [this](const Neighbour& neighbour) { return host_.Find(clock().Now(), neighbour); },
          [this](const Neighbour& neighbour) { host_.Solicit(neighbour); }, clock()),
      link_monitor_(loop, RTMGRP_LINK, [this] { Refresh(); }),
      link_timer_(loop, [this] { Refresh(); }) {
  if (SocketPort* socket = port_->socket()) {
    socket->OnLinkChanged(std::bind_front(&OwnedNetwork::OnSocketLinkChanged, this));
  }
  Refresh();
}

void OwnedNetwork::OnSocketLinkChanged(const std::string& why_down) {
  why_down_ = why_down;
  if (!why_down.empty()) Note(Pack({"socket-peer-lost", why_down}));
  Refresh();
}

void OwnedNetwork::Refresh() {
  DeviceState state{.mac = port_->mac(), .ethernet_mtu = port_->mtu()};
  // libibverbs wants each GID to name an interface that exists, even if the port has none.
  Interface named = LoopbackInterface();
  // Drivers that sit on a kernel interface do not follow its state.
  if (const uint32_t index = port_->interface_index(); index != 0) {
    if (!devices().empty() && kernel_.IsGone(index)) return Remove();
    for (const Interface& interface : kernel_.Interfaces().value_or(std::vector<Interface>{})) {
      if (interface.index != index) continue;
      named = interface;
      state.link_up = interface.running;
      state.ethernet_mtu = std::min(state.ethernet_mtu, interface.mtu);
    }
  } else {
    state.link_up = port_->link_up();
    if (port_->socket() == nullptr) link_timer_.Set(Now() + kLinkPollInterval);
  }
  for (size_t slot = 0; slot < subnets_.all().size(); ++slot) {
    state.gids[slot] = named.EntryFor(subnets_.all()[slot].address);
  }
  const bool came_up = state.link_up && (devices().empty() || !device().link_up);
  Publish({&state, 1});
  if (came_up) host_.Announce();
}

void OwnedNetwork::ResolveRemote(const RouteQuery& query, RouteCallback done) {
  const std::optional<Subnets::Hop> hop = subnets_.NextHop(query.destination, query.source);
  if (!hop) return done(ENETUNREACH, {});
  std::optional<uint32_t> slot = device().FindGid(query.source);
  if (!slot) {
    const roce::Gid& near = hop->subnet->address;
    slot = near.IsLinkLocal() ? ChooseGid(device(), query.destination) : device().FindGid(near);
  }
  Route route = RouteFrom(0, slot.value_or(0), query.destination);
  route.envelope.vlan = hop->subnet->vlan;
  neighbours_.Complete({hop->subnet->vlan, hop->address}, route, std::move(done));
}

bool OwnedNetwork::Accepts(roce::Bytes bytes) {
  const std::optional<EthernetFrame> frame = EthernetFrame::Parse(bytes);
  if (!frame) return true;  // The switch counts it as malformed.
  if (!CarriesUdp(*frame)) {
    if (gate_.Obey(bytes, device().mac)) return false;
    host_.Receive(clock().Now(), *frame);
    neighbours_.CheckSoon();
    return false;
  }
  const auto on_vlan = [&frame](const Subnet& subnet) { return subnet.vlan == frame->vlan; };
  const std::span<const Subnet> subnets = subnets_.all();
  if (frame->IsFor(device().mac) && std::any_of(subnets.begin(), subnets.end(), on_vlan))
    return true;
  counters_.Add(roce::Counter::kDropForeign);
  return false;
}

bool OwnedNetwork::Receive(FrameSink take) {
  return port_->Receive([&](const WireFrame& frame) {
    if (Accepts(frame.bytes)) take(frame);
  });
}

void OwnedNetwork::Transmit(std::span<rte_mbuf*> frames) {
  gate_.Transmit(KeepSendable(frames, device(), counters_));
}

}  // namespace uroce::pmd
