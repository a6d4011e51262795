#pragma once

#include <list>

#include "pmd/ipc/sockets/udp_sender.h"
#include "pmd/net/kernel_network.h"
#include "pmd/net/pause_gate.h"
#include "pmd/net/udp_receiver.h"

namespace uroce::pmd {

// --udp: a device on all of the host's addresses, whose wire is UDP sockets.
class UdpNetwork final : public KernelNetwork {
 public:
  static absl::StatusOr<std::unique_ptr<Network>> Open(const Settings& settings, EventLoop& loop,
                                                       FramePool& pool, roce::Counters& counters);

  bool Receive(FrameSink take) override;
  void Transmit(std::span<rte_mbuf*> frames) override;
  bool Backlogged() const override { return gate_.Backlogged(); }
  PortFacts Facts() const override;
  void ReportPausesIn(PauseRecords& records) override { gate_.ReportIn(records); }

 private:
  UdpNetwork(const Settings& settings, EventLoop& loop, FramePool& pool, roce::Counters& counters);

  std::vector<Interface> Select(std::span<const Interface> all) override;
  int Rank(const Interface& interface) const;

  roce::Counters& counters_;
  std::list<UdpReceiver> receivers_;  // One for each address family that the kernel has.
  UdpSender sender_;
  PauseGate gate_;
  uint32_t main_interface_ = 0;
};

}  // namespace uroce::pmd
