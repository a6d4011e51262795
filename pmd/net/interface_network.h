#pragma once

#include <map>

#include "pmd/net/kernel_network.h"
#include "pmd/net/packet_port.h"
#include "pmd/net/pause_gate.h"

namespace uroce::pmd {

// An interface and the VLAN interfaces on it, or nothing if it is gone.
std::vector<Interface> WithVlans(std::span<const Interface> all, uint32_t index);

// The Ethernet interface of that name. An error lists those that there are.
absl::StatusOr<Interface> FindEthernetInterface(const std::string& name);

// --iface: a device beside the kernel on one of its interfaces.
class InterfaceNetwork final : public KernelNetwork {
 public:
  static absl::StatusOr<std::unique_ptr<Network>> Open(const Settings& settings, EventLoop& loop,
                                                       FramePool& pool, roce::Counters& counters);

  bool Receive(FrameSink take) override;
  void Transmit(std::span<rte_mbuf*> frames) override;
  bool Backlogged() const override { return gate_.Backlogged(); }
  PortFacts Facts() const override {
    return {port_->buffer_bytes(), index_, gate_.open() && device().link_up};
  }
  void ReportPausesIn(PauseRecords& records) override { gate_.ReportIn(records); }

 private:
  InterfaceNetwork(const Settings& settings, EventLoop& loop, FramePool& pool, uint32_t index,
                   roce::Counters& counters);

  std::vector<Interface> Select(std::span<const Interface> all) override {
    return WithVlans(all, index_);
  }
  void Claim(DeviceState& device) override;
  bool Accepts(roce::Bytes bytes);

  const uint32_t index_;
  roce::Counters& counters_;
  std::unique_ptr<PacketPort> port_;
  PauseGate gate_;
  // Port 4791 of each address, so that the kernel sends no ICMP errors and no one else takes it.
  std::map<Neighbour, Descriptor> sinks_;
  std::optional<roce::Gid> taken_address_;
};

}  // namespace uroce::pmd
