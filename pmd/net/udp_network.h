#pragma once

#include "pmd/net/kernel_network.h"
#include "pmd/net/udp_receiver.h"
#include "pmd/net/udp_sender.h"

namespace uroce::pmd {

// --udp: a device on all of the host's addresses, whose wire is UDP sockets.
class UdpNetwork final : public KernelNetwork {
 public:
  static absl::StatusOr<std::unique_ptr<Network>> Open(const Settings& settings, EventLoop& loop,
                                                       FramePool& pool, roce::Counters& counters);

  size_t Receive(std::span<rte_mbuf*> frames) override;
  void Transmit(std::span<rte_mbuf*> frames) override;

 private:
  UdpNetwork(const Settings& settings, EventLoop& loop, FramePool& pool, roce::Counters& counters);

  std::vector<Interface> Select(std::span<const Interface> all) override;

  roce::Counters& counters_;
  std::array<UdpReceiver, 2> receivers_;
  UdpSender sender_;
  uint32_t main_interface_ = 0;
  bool ipv6_first_ = false;
};

}  // namespace uroce::pmd
