#include "pmd/net/udp_network.h"

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "pmd/net/ethernet.h"
#include "pmd/net/ipv4_id.h"

namespace uroce::pmd {
namespace {

// How likely it is that peers are behind an interface.
int Rank(const Interface& interface) {
  if (interface.loopback) return 1;
  if (interface.addresses.empty()) return 0;
  const bool routable =
      std::any_of(interface.addresses.begin(), interface.addresses.end(),
                  [](const roce::Gid& address) { return !address.IsLinkLocal(); });
  return 2 + (routable ? 2 : 0) + (interface.running ? 1 : 0);
}

// A frame that is wrong in any way is left for the switch to count.
void RestoreIpv4Id(roce::MutableBytes frame) {
  roce::Packet packet;
  if (roce::ParseFrame(frame, packet) == roce::ParseResult::kOk &&
      packet.envelope.source.IsIpv4()) {
    RecoverIpv4Id(frame.subspan(roce::kEthernetBytes));
  }
}

}  // namespace

UdpNetwork::UdpNetwork(const Settings& settings, EventLoop& loop, FramePool& pool,
                       roce::Counters& counters)
    : KernelNetwork(settings, loop),
      counters_(counters),
      receivers_{UdpReceiver(pool, counters), UdpReceiver(pool, counters)},
      sender_(counters) {}

absl::StatusOr<std::unique_ptr<Network>> UdpNetwork::Open(const Settings& settings, EventLoop& loop,
                                                          FramePool& pool,
                                                          roce::Counters& counters) {
  std::unique_ptr<UdpNetwork> network(new UdpNetwork(settings, loop, pool, counters));
  for (const int family : {AF_INET, AF_INET6}) {
    const int error = network->receivers_[family == AF_INET ? 0 : 1].Open(family, loop);
    if (error == EADDRINUSE) return PortInUse("this host");
    if (error != 0 && error != EAFNOSUPPORT) {
      return absl::UnavailableError(absl::StrCat("cannot open UDP port ", roce::kRocePort, ": ",
                                                 strerror(error), "; --udp needs that port"));
    }
  }
  network->Refresh();
  if (network->interfaces().empty()) {
    return absl::UnavailableError("the kernel does not list its interfaces; --udp needs netlink");
  }
  if (absl::Status status = CheckMtuOption(settings, network->interfaces().front()); !status.ok()) {
    return status;
  }
  return network;
}

std::vector<Interface> UdpNetwork::Select(std::span<const Interface> all) {
  std::vector<Interface> interfaces(all.begin(), all.end());
  if (interfaces.empty()) return interfaces;
  // The main interface stays so while it exists, or the device's GUID would change with its link.
  auto main =
      std::find_if(interfaces.begin(), interfaces.end(), [this](const Interface& interface) {
        return interface.index == main_interface_ && !interface.loopback;
      });
  if (main == interfaces.end()) {
    main =
        std::max_element(interfaces.begin(), interfaces.end(),
                         [](const Interface& a, const Interface& b) { return Rank(a) < Rank(b); });
  }
  main_interface_ = main->index;
  if (!main->ethernet) main->mac = MadeUpMac(0);
  std::rotate(interfaces.begin(), main, main + 1);
  for (Interface& interface : interfaces)
    interface.vlan_parent = 0;  // Tags are the kernel's business.
  return interfaces;
}

size_t UdpNetwork::Receive(std::span<rte_mbuf*> frames) {
  // They take turns at being first, so that a flood of one family does not starve the other.
  ipv6_first_ = !ipv6_first_;
  size_t count = receivers_[ipv6_first_ ? 1 : 0].Receive(frames, device().mac);
  if (count == 0) count = receivers_[ipv6_first_ ? 0 : 1].Receive(frames, device().mac);
  for (rte_mbuf* frame : frames.first(count)) RestoreIpv4Id(BytesOf(frame));
  return count;
}

void UdpNetwork::Transmit(std::span<rte_mbuf*> frames) {
  for (auto rest = KeepSendable(frames, device(), counters_); !rest.empty();) {
    const size_t count = std::min(rest.size(), kMaxBurst);
    const std::span<rte_mbuf*> burst = rest.first(count);
    sender_.Send(burst, device());
    FreeFrames(burst);
    rest = rest.subspan(count);
  }
}

}  // namespace uroce::pmd
