#include "pmd/net/udp_network.h"

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "pmd/net/ethernet.h"

namespace uroce::pmd {

UdpNetwork::UdpNetwork(const Settings& settings, EventLoop& loop, FramePool& pool,
                       roce::Counters& counters)
    : KernelNetwork(settings, loop),
      counters_(counters),
      sender_([this](const roce::Gid& source) {
        return device().gids[device().FindGid(source).value_or(0)].interface_index;
      }),
      gate_({.transmit =
                 [this](std::span<rte_mbuf*> frames) {
                   for (UdpReceiver& receiver : receivers_) receiver.ExpectFrames();
                   return SendThrough(sender_, frames, counters_);
                 }},
            loop, pool, counters) {}

absl::StatusOr<std::unique_ptr<Network>> UdpNetwork::Open(const Settings& settings, EventLoop& loop,
                                                          FramePool& pool,
                                                          roce::Counters& counters) {
  std::unique_ptr<UdpNetwork> network(new UdpNetwork(settings, loop, pool, counters));
  for (const int family : {AF_INET, AF_INET6}) {
    if (Descriptor socket = UdpReceiver::Listen(family); socket.valid()) {
      network->receivers_.emplace_back(std::move(socket), network->device(), loop, counters);
    } else if (const int error = errno; error == EADDRINUSE) {
      return PortInUse("this host");
    } else if (error != EAFNOSUPPORT) {
      return absl::UnavailableError(absl::StrCat("cannot open UDP port ", roce::kRocePort, ": ",
                                                 strerror(error), "; --udp needs that port"));
    }
  }
  network->Refresh();
  if (network->interfaces().empty() || network->receivers_.empty()) {
    return absl::UnavailableError("the kernel does not list its interfaces; --udp needs netlink");
  }
  if (absl::Status status = CheckMtuOption(settings, network->interfaces().front()); !status.ok()) {
    return status;
  }
  if (const std::string why = network->WhyDeaf(network->interfaces().front()); !why.empty()) {
    return absl::FailedPreconditionError("--udp would receive nothing: " + why);
  }
  return network;
}

// How likely it is that peers are behind an interface.
int UdpNetwork::Rank(const Interface& interface) const {
  if (interface.loopback) return 1;
  if (interface.addresses.empty()) return 0;
  const bool routable =
      std::any_of(interface.addresses.begin(), interface.addresses.end(),
                  [](const roce::Gid& address) { return !address.IsLinkLocal(); });
  return 2 + (routable ? 4 : 0) + (interface.running ? 2 : 0) +
         (WhyDeaf(interface).empty() ? 1 : 0);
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
    main = std::max_element(
        interfaces.begin(), interfaces.end(),
        [this](const Interface& a, const Interface& b) { return Rank(a) < Rank(b); });
  }
  main_interface_ = main->index;
  if (!main->ethernet) main->mac = MadeUpMac(0);
  std::rotate(interfaces.begin(), main, main + 1);
  for (Interface& interface : interfaces)
    interface.vlan_parent = 0;  // Tags are the kernel's business.
  return interfaces;
}

bool UdpNetwork::Receive(FrameSink take) {
  bool any = false;
  for (UdpReceiver& receiver : receivers_) any |= receiver.Receive(take);
  return any;
}

void UdpNetwork::Transmit(std::span<rte_mbuf*> frames) {
  gate_.Transmit(KeepSendable(frames, device(), counters_));
}

PortFacts UdpNetwork::Facts() const {
  return {.receive_buffer_bytes = receivers_.front().buffer_bytes(),
          .takes_frames_directly = gate_.open() && device().link_up};
}

}  // namespace uroce::pmd
