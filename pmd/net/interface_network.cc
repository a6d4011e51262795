#include "pmd/net/interface_network.h"

#include <netinet/udp.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "pmd/net/ethernet.h"
#include "pmd/net/sockets.h"

namespace uroce::pmd {
namespace {

// Returns 0 or an errno.
int OpenSink(const Neighbour& own, Descriptor& sink) {
  sink = OpenUdpSocket(FamilyOf(own.address));
  if (!sink.valid()) return errno;
  DiscardInput(sink.get());
  // The kernel then merges frames for this port, and does not cut batches only to discard them.
  SetOption(sink.get(), IPPROTO_UDP, UDP_GRO, 1);
  // An IPv6 address cannot otherwise be bound while the kernel checks it for duplicates.
  SetOption(sink.get(), IPPROTO_IP, IP_FREEBIND, 1);
  if (!own.address.IsIpv4()) SetOption(sink.get(), IPPROTO_UDP, UDP_NO_CHECK6_RX, 1);
  return Bind(sink.get(), SocketAddress(own.address, roce::kRocePort, own.interface));
}

}  // namespace

std::vector<Interface> WithVlans(std::span<const Interface> all, uint32_t index) {
  std::vector<Interface> interfaces;
  std::copy_if(all.begin(), all.end(), std::back_inserter(interfaces),
               [index](const Interface& interface) { return interface.index == index; });
  if (interfaces.empty()) return interfaces;
  std::copy_if(all.begin(), all.end(), std::back_inserter(interfaces),
               [index](const Interface& interface) { return interface.vlan_parent == index; });
  return interfaces;
}

absl::StatusOr<Interface> FindEthernetInterface(const std::string& name) {
  std::vector<std::string> others;
  for (const Interface& interface :
       KernelTables().Interfaces().value_or(std::vector<Interface>{})) {
    if (interface.ethernet && interface.name == name) return interface;
    if (interface.name == name) {
      return absl::InvalidArgumentError(absl::StrCat(
          name, " is not an Ethernet interface; ",
          interface.loopback ? "without a port option the device has its addresses" : "use --udp"));
    }
    if (interface.ethernet) others.push_back(interface.name);
  }
  return absl::NotFoundError(absl::StrCat(
      "there is no interface ", name, "; ",
      others.empty()
          ? "this network namespace has no Ethernet interface, so leave the port option out"
          : "use one of: " + absl::StrJoin(others, ", ")));
}

absl::StatusOr<std::unique_ptr<Network>> InterfaceNetwork::Open(const Settings& settings,
                                                                EventLoop& loop, FramePool& pool,
                                                                roce::Counters& counters) {
  const absl::StatusOr<Interface> interface = FindEthernetInterface(settings.iface.front());
  if (!interface.ok()) return interface.status();
  if (absl::Status status = CheckMtuOption(settings, *interface); !status.ok()) return status;
  std::unique_ptr<InterfaceNetwork> network(
      new InterfaceNetwork(settings, loop, pool, interface->index, counters));
  network->Refresh();
  if (network->taken_address_) {
    return PortInUse(absl::StrCat(network->taken_address_->ToString(), " (", interface->name, ")"));
  }
  if (const std::string why = network->WhyDeaf(*interface); !why.empty()) {
    return absl::FailedPreconditionError("--iface would receive nothing: " + why);
  }
  auto port = PacketPort::Open(*interface, PacketPort::Traffic::kRoce, loop, counters);
  if (!port.ok()) return port.status();
  network->port_ = *std::move(port);
  return network;
}

InterfaceNetwork::InterfaceNetwork(const Settings& settings, EventLoop& loop, FramePool& pool,
                                   uint32_t index, roce::Counters& counters)
    : KernelNetwork(settings, loop),
      index_(index),
      counters_(counters),
      gate_({.transmit = [this](std::span<rte_mbuf*> frames) { return port_->Transmit(frames); },
             .megabits = [index] { return MegabitsOf(index); }},
            loop, pool, counters) {}

void InterfaceNetwork::Claim(DeviceState& device) {
  std::map<Neighbour, Descriptor> kept;
  for (GidEntry& slot : device.gids) {
    if (slot.gid.IsZero()) continue;
    // VLAN interfaces share their parent's link-local address, and each needs a socket for it.
    for (const Interface& interface : interfaces()) {
      const bool first = interface.index == slot.interface_index;
      if (!first && !slot.gid.IsLinkLocal()) continue;
      const Neighbour own{slot.gid.IsLinkLocal() ? interface.index : 0, slot.gid};
      Descriptor sink = std::move(sinks_[own]);
      const int error = sink.valid() ? 0 : OpenSink(own, sink);
      if (error == 0) kept[own] = std::move(sink);
      if (error == EADDRINUSE && first) {
        taken_address_ = std::exchange(slot, {}).gid;
        break;
      }
    }
  }
  sinks_ = std::move(kept);
}

bool InterfaceNetwork::Accepts(roce::Bytes bytes) {
  if (gate_.Obey(bytes, device().mac)) return false;
  const std::optional<EthernetFrame> frame = EthernetFrame::Parse(bytes);
  for (const Interface& interface : interfaces()) {
    const uint16_t vlan = interface.index == index_ ? roce::kNoVlan : interface.vlan;
    if (frame && frame->vlan == vlan && frame->IsFor(interface.mac)) return true;
  }
  counters_.Add(roce::Counter::kDropForeign);
  return false;
}

bool InterfaceNetwork::Receive(FrameSink take) {
  return port_->Receive([&](const WireFrame& frame) {
    if (Accepts(frame.bytes)) take(frame);
  });
}

void InterfaceNetwork::Transmit(std::span<rte_mbuf*> frames) {
  gate_.Transmit(KeepSendable(frames, device(), counters_));
}

}  // namespace uroce::pmd
