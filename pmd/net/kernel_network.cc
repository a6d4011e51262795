#include "pmd/net/kernel_network.h"

#include <cerrno>

#include "absl/strings/str_format.h"
#include "pmd/net/sockets.h"

namespace uroce::pmd {
namespace {

using roce::Gid;

bool Has(const Interface& interface, const Gid& address) {
  return std::find(interface.addresses.begin(), interface.addresses.end(), address) !=
         interface.addresses.end();
}

// Peers can resolve only an address that the kernel answers for, so one of its own is preferred.
Gid LinkLocalOf(const Interface& interface) {
  const Gid from_mac = Gid::LinkLocalOf(interface.mac);
  const auto own = std::find_if(interface.addresses.begin(), interface.addresses.end(),
                                [](const Gid& address) { return address.IsLinkLocal(); });
  return own == interface.addresses.end() || Has(interface, from_mac) ? from_mac : *own;
}

int Join(int socket, const Gid& group, uint32_t interface) {
  group_req request{.gr_interface = interface};
  std::memcpy(&request.gr_group, SocketAddress(group, 0).get(), SocketAddress::size());
  const int level = group.IsIpv4() ? IPPROTO_IP : IPPROTO_IPV6;
  return setsockopt(socket, level, MCAST_JOIN_GROUP, &request, sizeof request) == 0 ? 0 : errno;
}

}  // namespace

std::vector<GidEntry> GidsOf(std::span<const Interface> interfaces) {
  std::vector<GidEntry> gids = {interfaces.front().EntryFor(LinkLocalOf(interfaces.front()))};
  for (const bool loopback : {false, true}) {
    for (const bool ipv4 : {true, false}) {
      for (const Interface& interface : interfaces) {
        for (const Gid& address : interface.addresses) {
          if (interface.loopback != loopback || address.IsIpv4() != ipv4) continue;
          if (address != gids.front().gid) gids.push_back(interface.EntryFor(address));
        }
      }
    }
  }
  return gids;
}

absl::Status CheckMtuOption(const Settings& settings, const Interface& interface) {
  if (settings.mtu.value_or(0) <= interface.mtu) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("--mtu %1$u is above the MTU of %2$s, %3$u; leave --mtu out, or run: ip link "
                      "set %2$s mtu %1$u",
                      *settings.mtu, interface.name, interface.mtu));
}

absl::Status PortInUse(const std::string& where) {
  return absl::AlreadyExistsError(absl::StrFormat(
      "UDP port %u of %s is in use, by another uroce engine or by Soft-RoCE; share that engine "
      "(same user and --name) or stop it (ss -ulpn sport = %u shows it); one whose last program "
      "has just ended leaves within 5 s",
      roce::kRocePort, where, roce::kRocePort));
}

KernelNetwork::KernelNetwork(const Settings& settings, EventLoop& loop)
    : mtu_limit_(settings.mtu),
      neighbours_(
          loop, [this](const Neighbour& neighbour) { return FindNeighbour(neighbour); },
          [this](const Neighbour& neighbour) {
            kernel_.SolicitNeighbour(neighbour.interface, neighbour.address);
          }),
      link_monitor_(loop, kLinkAndAddressGroups, [this] { Refresh(); }),
      neighbour_monitor_(loop, RTMGRP_NEIGH, [this] {
        neighbours_.CheckSoon();
        AnnounceNeighbours();
      }) {
  const DeviceState unattached;
  Publish({&unattached, 1});
}

void KernelNetwork::Refresh() {
  all_interfaces_ = kernel_.Interfaces().value_or(all_interfaces_);
  if (device().removed) return;
  std::vector<Interface> selected = Select(all_interfaces_);
  // A listing can miss an interface while others come and go.
  if (selected.empty() && (interfaces_.empty() || !kernel_.IsGone(interfaces_.front().index)))
    return;
  interfaces_ = std::move(selected);
  DeviceState state = device();
  if (interfaces_.empty()) {
    state.gids = {};
    Claim(state);
    return Remove();
  }
  const Interface& first = interfaces_.front();
  if (state.first_mac == roce::Mac{}) state.first_mac = first.mac;
  state.mac = first.mac;
  state.link_up = first.running;
  state.ethernet_mtu = std::min(first.mtu, mtu_limit_.value_or(first.mtu));
  AssignGids(state, GidsOf(interfaces_), GidsInUse(0));
  Claim(state);
  Publish({&state, 1});
}

const Interface* KernelNetwork::FindInterface(uint32_t index) const {
  for (const Interface& interface : interfaces_) {
    if (interface.index == index) return &interface;
  }
  return nullptr;
}

std::string KernelNetwork::WhyDeaf(const Interface& interface) const {
  const auto found = hardware_roce_.find(interface.name);
  return found != hardware_roce_.end() ? found->second : "";
}

// The kernel adds the tag itself when the port is on a VLAN interface rather than below it.
uint16_t KernelNetwork::VlanOf(const Interface& interface) const {
  return interface.vlan_parent == interfaces_.front().index ? interface.vlan : roce::kNoVlan;
}

uint16_t KernelNetwork::VlanOf(const GidEntry& source) const {
  const Interface* interface = FindInterface(source.interface_index);
  return interface != nullptr ? VlanOf(*interface) : roce::kNoVlan;
}

KernelRoute KernelNetwork::FindRoute(const RouteQuery& query) {
  // The source's interface comes first, then the kernel's choice if it is one of ours.
  const std::optional<uint32_t> slot = device().FindGid(query.source);
  const uint32_t interface = device().gids[slot.value_or(0)].interface_index;
  if (query.destination.IsLinkLocal()) {
    return {.interface = query.scope != 0 ? query.scope : interface};
  }
  // The kernel refuses a source that it lacks, as it may GID 0.
  const Gid source = query.source.IsLinkLocal() ? Gid{} : query.source;
  if (slot) {
    const KernelRoute from_source = kernel_.FindRoute(query.destination, source, interface);
    if (from_source.error == 0 && !from_source.local) return from_source;
  }
  const KernelRoute best = kernel_.FindRoute(query.destination, source, 0);
  if (best.error == 0 && !best.local && FindInterface(best.interface) != nullptr) return best;
  return kernel_.FindRoute(query.destination, source, interface);
}

void KernelNetwork::ResolveRemote(const RouteQuery& query, RouteCallback done) {
  if (IsIpv4Loopback(query.destination) || query.destination == kIpv6Loopback) {
    return done(ENETUNREACH, {});
  }
  const KernelRoute found = FindRoute(query);
  const Interface* interface = FindInterface(found.interface);
  if (found.error != 0 || interface == nullptr || !interface->enabled) return done(ENETUNREACH, {});
  std::optional<uint32_t> slot =
      device().FindGid(query.source.IsZero() ? found.source : query.source);
  if (!slot) slot = ChooseGid(device(), query.destination);
  if (!slot) return done(ENETUNREACH, {});

  if (const std::string why = WhyDeaf(*interface);
      !why.empty() && !std::exchange(explained_hardware_roce_, true)) {
    Note(
        {"hardware-roce", "no answer will come from " + query.destination.ToString() + ": " + why});
  }

  Route route = RouteFrom(0, *slot, query.destination);
  route.envelope.vlan = VlanOf(*interface);
  if (interface->ethernet) route.envelope.source_mac = interface->mac;
  if (found.hop_limit != 0) route.envelope.hop_limit = static_cast<uint8_t>(found.hop_limit);
  route.ethernet_mtu =
      std::min({route.ethernet_mtu, interface->mtu, found.mtu != 0 ? found.mtu : interface->mtu});
  const Gid& next_hop = found.gateway.IsZero() ? query.destination : found.gateway;
  neighbours_.Complete({interface->index, next_hop}, route, std::move(done));
}

std::optional<roce::Mac> KernelNetwork::FindNeighbour(const Neighbour& neighbour) {
  const Interface* via = FindInterface(neighbour.interface);
  if (via == nullptr) return std::nullopt;
  if (!via->has_neighbours) return via->mac;
  // Two ports of this host may be cabled together, and the kernel never asks itself for a MAC.
  for (const Interface& interface : all_interfaces_) {
    if (interface.ethernet && Has(interface, neighbour.address)) return interface.mac;
  }
  return kernel_.FindNeighbour(neighbour.interface, neighbour.address);
}

bool KernelNetwork::HasElsewhere(const Gid& address) {
  return kernel_.FindRoute(address, {}, 0).local;
}

bool KernelNetwork::ReachesElsewhere(const Gid& address) {
  const KernelRoute route = kernel_.FindRoute(address, {}, 0);
  return route.error == 0 && (route.local || FindInterface(route.interface) == nullptr);
}

// As iboe_tos_to_sl() in Linux: the port's traffic classes count before a VLAN's egress map.
uint8_t KernelNetwork::ServiceLevelFor(const Route& route, uint8_t tos) {
  const Interface* interface = FindInterface(device().GidAt(route.gid_index).interface_index);
  if (interface == nullptr) return 0;
  const uint32_t port = interface->vlan_parent != 0 ? interface->vlan_parent : interface->index;
  return kernel_.TrafficClassesOf(port).value_or(interface->egress_map)[SocketPriorityOf(tos)];
}

std::optional<roce::Mac> KernelNetwork::NeighbourAtEndOf(const Route& route) {
  return kernel_
      .PeekAtNeighbour(device().GidAt(route.gid_index).interface_index, route.envelope.destination)
      .first;
}

// The kernel sends the IGMP or MLD reports and opens the NIC's filter. It allows a socket few
// memberships, so each group has its own.
int KernelNetwork::JoinGroup(const Gid& group) {
  Descriptor member = OpenUdpSocket(FamilyOf(group));
  if (!member.valid()) return errno;
  if (interfaces_.empty()) return ENODEV;
  if (const int error = Join(member.get(), group, interfaces_.front().index)) return error;
  for (const Interface& interface : interfaces().subspan(1)) {
    if (!interface.loopback) Join(member.get(), group, interface.index);
  }
  memberships_[group] = std::move(member);
  return 0;
}

}  // namespace uroce::pmd
