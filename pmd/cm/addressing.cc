#include "pmd/cm/addressing.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "absl/strings/str_format.h"
#include "pmd/ipc/os/clock.h"
#include "roce/cm/timing.h"
#include "roce/wire/traffic_class.h"

namespace uroce::pmd::cm {
namespace {

void FinishResolving(Id& id, int error, const Route& route) {
  id.resolve_timer.reset();
  if (error == 0 && id.port_space == RDMA_PS_IPOIB) error = EINVAL;
  if (error != 0) {
    id.state = Id::State::kBound;
    id.Post(MakeEvent(EventType::kAddressError, -error));
    return;
  }
  id.state = Id::State::kAddressResolved;
  id.route = route;
  if (id.HasAnyAddress()) {
    id.local.ip = id.remote.IsLoopback() ? id.remote.AsLoopback().ip : route.envelope.source;
  }
  id.device = route.device;
  id.Post(MakeEvent(EventType::kAddressResolved));
}

// As Linux chooses it, so that each connection has a UDP source port of its own.
uint32_t FlowLabelOf(const Id& id) {
  if (id.local.flow_label != 0) return id.local.flow_label;
  return (id.local.port * 31U + id.remote.port) & 0xFFFFF;
}

// Completes the envelope of the id's CM messages.
void FinishRoute(Id& id) {
  roce::Envelope& envelope = id.route.envelope;
  envelope.source_port = roce::SourcePortFor(envelope.flow_label);
  if (envelope.vlan != roce::kNoVlan) {
    envelope.vlan =
        static_cast<uint16_t>(envelope.vlan | (id.service_level & 7) << roce::kVlanPriorityShift);
  }
  id.state = Id::State::kRouteResolved;
  id.Post(MakeEvent(EventType::kRouteResolved));
}

}  // namespace

int Addressing::Bind(Id& id, const SocketAddress& address) {
  if (!address.IsIp())
    return id.Refuse(EAFNOSUPPORT, "the address family ", address.family,
                     " is neither AF_INET nor AF_INET6");
  if (id.state != Id::State::kIdle) return id.RefuseInState("be unbound");
  if (address.ip.IsLinkLocal() && address.scope == 0)
    return id.Refuse(EINVAL, address.ToString(), " is link-local, and needs a sin6_scope_id");
  const std::optional<uint32_t> device =
      address.IsWildcard() ? std::nullopt : network_.OwnerOf(address.ip);
  // Linux takes a loopback address for a wildcard, and so do we unless a device has it.
  if (!device && !address.IsWildcard() && !address.IsLoopback()) {
    const bool on_this_host = address.ip.IsLinkLocal() || network_.HasElsewhere(address.ip);
    const int error = id.Refuse(on_this_host ? ENODEV : EADDRNOTAVAIL,
                                "no RDMA device has the address ", address.ToString());
    // Libraries bind each interface's address, with no port, to learn which have a device.
    return address.port == 0 ? id.file->AsProbe(error) : error;
  }
  if (device && id.port_space == RDMA_PS_IPOIB)
    return id.Refuse(EINVAL, "RDMA_PS_IPOIB needs an InfiniBand port: use RDMA_PS_UDP");
  id.local = address;
  id.device = device;
  if (const int error = ports_.Bind(id); error != 0) {
    id.local = {};
    id.device.reset();
    return error;
  }
  id.remote = SocketAddress::Wildcard(address.family);
  id.state = Id::State::kBound;
  return 0;
}

int Addressing::Listen(Id& id, uint32_t backlog) {
  if (id.state != Id::State::kBound) {
    if (const int error = Bind(id, SocketAddress::Wildcard(AF_INET)); error != 0) return error;
  }
  if (id.reuse_address) {
    if (const int error = ports_.CheckExclusive(id); error != 0) return error;
    id.reuse_address = false;
  }
  id.backlog = backlog == 0 ? kMaxBacklog : std::min(backlog, kMaxBacklog);
  id.state = Id::State::kListening;
  return 0;
}

int Addressing::ResolveAddress(Id& id, const SocketAddress& source,
                               const SocketAddress& destination, roce::Duration timeout) {
  if (!destination.IsIp())
    return id.Refuse(EINVAL, "the destination's family ", destination.family,
                     " is neither AF_INET nor AF_INET6");
  if (id.file->full()) return id.file->RefuseAsFull();
  if (id.state != Id::State::kBound) {
    SocketAddress any = SocketAddress::Wildcard(destination.family);
    any.scope = destination.scope;
    if (const int error = Bind(id, source.family == AF_UNSPEC ? any : source); error != 0) {
      return error;
    }
  }
  if (id.local.family != destination.family)
    return id.Refuse(EINVAL, destination.ToString(), " and the id's ", id.local.ToString(),
                     " are of different families");
  id.remote = destination;
  if (destination.IsWildcard()) {
    id.remote.ip = id.HasAnyAddress() ? destination.AsLoopback().ip : id.local.ip;
  }
  if (!reaches_others_ && !id.remote.ip.IsMulticast() && !network_.OwnerOf(id.remote.ip)) {
    id.file->Note({"no-port",
                   absl::StrFormat("%s is not an address of this machine, and the device has no "
                                   "port to reach others. Give "
                                   "it one with --iface, --dpdk or --udp.",
                                   id.remote.ip.ToString()),
                   {{"peer", id.remote.ip.ToString()}}});
  }
  return StartResolving(id, timeout);
}

int Addressing::ResolveRoute(Id& id) const {
  if (id.state != Id::State::kAddressResolved)
    return id.RefuseInState("have just resolved its address");
  if (LargestPathMtu(id) == 0)
    return id.Refuse(EINVAL, "the route's Ethernet MTU of ", id.route.ethernet_mtu,
                     " holds no RoCE packet");
  const uint8_t tos = id.type_of_service.value_or(default_tos_);
  const uint8_t ack_timeout = id.ack_timeout.value_or(0);
  id.path_mtu = LargestPathMtu(id);
  id.service_level = network_.ServiceLevelFor(id.route, tos);
  id.packet_life_time = ack_timeout != 0 ? ack_timeout - 1 : roce::cm::kPacketLifeTime;
  id.watches_neighbour = !id.route.local;
  id.route.envelope.traffic_class = tos;
  id.route.envelope.flow_label = FlowLabelOf(id);
  FinishRoute(id);
  return 0;
}

int Addressing::SetPath(Id& id, const ibv_path_record& path) const {
  const uint32_t mtu = roce::PathMtuFromCode(path.mtu & 0x3F);
  if (id.state != Id::State::kAddressResolved)
    return id.RefuseInState("have just resolved its address");
  // Linux takes any path, and fails to connect over a wrong one.
  roce::Envelope& envelope = id.route.envelope;
  if (mtu == 0) return id.Refuse(EINVAL, "the path's mtu is none of IBV_MTU_256 to IBV_MTU_4096");
  if ((ntohs(path.pkey) | 0x8000) != roce::kDefaultPartitionKey)
    return id.Refuse(EINVAL, "the path's pkey is not the port's, 0xffff");
  if (roce::Gid::FromBytes(path.sgid.raw) != envelope.source ||
      roce::Gid::FromBytes(path.dgid.raw) != envelope.destination) {
    return id.Refuse(EINVAL, "the path does not lead from ", envelope.source.ToString(), " to ",
                     envelope.destination.ToString());
  }
  const uint32_t label_and_hops = ntohl(path.flowlabel_hoplimit);
  if (const auto hops = static_cast<uint8_t>(label_and_hops); hops != 0) envelope.hop_limit = hops;
  envelope.traffic_class = path.tclass;
  envelope.flow_label = label_and_hops >> 8 & 0xFFFFF;
  id.path_mtu = mtu;
  id.service_level = ntohs(path.qosclass_sl) & 0xF;
  id.packet_life_time = path.packetlifetime & 0x3F;
  FinishRoute(id);
  return 0;
}

roce::Gid Addressing::SourceGidOf(const Id& id) const {
  return id.local.IsLoopback() ? StandInForLoopback(id.device.value_or(0), id.local.ip)
                               : id.local.ip;
}

RouteQuery Addressing::QueryFor(const Id& id) const {
  RouteQuery query{.device = id.device,
                   .destination = id.remote.ip,
                   .scope = id.remote.scope != 0 ? id.remote.scope : id.local.scope};
  if (!id.HasAnyAddress()) query.source = SourceGidOf(id);
  if (id.remote.IsLoopback()) {
    query.destination =
        StandInForLoopback(network_.OwnerOf(id.remote.ip).value_or(0), id.remote.ip);
  }
  return query;
}

// A device on a wire has no GID for loopback addresses, which programs use all the same. Then the
// packets carry one of its own, and only the IP addressing header says what was asked for.
roce::Gid Addressing::StandInForLoopback(uint32_t device, const roce::Gid& loopback) const {
  const DeviceState& state = network_.devices()[device];
  if (state.FindGid(loopback)) return loopback;
  for (const GidEntry& entry : state.gids) {
    if (!entry.gid.IsZero() && entry.gid.IsIpv4() == loopback.IsIpv4()) return entry.gid;
  }
  return loopback;
}

// As in Linux, a failure that is known at once is the call's errno, and a later one an event.
int Addressing::StartResolving(Id& id, roce::Duration timeout) {
  id.state = Id::State::kResolvingAddress;
  id.resolve_timer =
      std::make_shared<EventLoop::Timer>(loop_, [&id] { FinishResolving(id, ETIMEDOUT, {}); });
  id.resolve_timer->Set(Now() + timeout);

  const auto immediate_error = std::make_shared<int>(0);
  const std::weak_ptr<EventLoop::Timer> still_wanted = id.resolve_timer;
  const std::weak_ptr<int> during_call = immediate_error;
  network_.Resolve(QueryFor(id), [&id, still_wanted, during_call](int error, const Route& route) {
    if (still_wanted.expired()) return;
    if (const auto result = during_call.lock(); result && error != 0 && error != ETIMEDOUT) {
      *result = error;
      id.resolve_timer.reset();
      id.state = Id::State::kBound;
    } else {
      FinishResolving(id, error, route);
    }
  });
  if (*immediate_error == 0) return 0;
  // Linux finds the route first, and only then that its interface has no device.
  if (*immediate_error == ENETUNREACH && id.HasAnyAddress() &&
      network_.ReachesElsewhere(id.remote.ip)) {
    FinishResolving(id, ENODEV, {});
    return 0;
  }
  return id.Refuse(*immediate_error, "no route from ", id.local.ToString(), " to ",
                   id.remote.ToString(), ": ", std::strerror(*immediate_error));
}

uint32_t Addressing::LargestPathMtu(const Id& id) const {
  return std::min(roce::PathMtuFor(id.route.ethernet_mtu),
                  network_.devices()[id.route.device].active_mtu());
}

}  // namespace uroce::pmd::cm
