#pragma once

#include "pmd/net/device_set.h"
#include "pmd/net/ip_host.h"
#include "pmd/net/kernel_tables.h"
#include "pmd/net/owned_port.h"
#include "pmd/net/pause_gate.h"

namespace uroce::pmd {

// --dpdk: a device that is a host of its own, on a port that DPDK owns.
class OwnedNetwork final : public DeviceSet {
 public:
  static absl::StatusOr<std::unique_ptr<Network>> Open(const Settings& settings, EventLoop& loop,
                                                       FramePool& pool, roce::Counters& counters);
  OwnedNetwork(std::unique_ptr<OwnedPort> port, Subnets subnets, EventLoop& loop, FramePool& pool,
               roce::Counters& counters);

  bool Receive(FrameSink take) override;
  void Transmit(std::span<rte_mbuf*> frames) override;
  bool Backlogged() const override { return gate_.Backlogged(); }
  PortFacts Facts() const override { return {port_->receive_buffer_bytes()}; }
  void ReportPausesIn(PauseRecords& records) override { gate_.ReportIn(records); }
  std::optional<roce::Duration> PollInterval() const override { return port_->PollInterval(); }

 private:
  void ResolveRemote(const RouteQuery& query, RouteCallback done) override;
  uint16_t VlanOf(const GidEntry& source) const override { return subnets_.Find(source.gid)->vlan; }
  const DeviceState& device() const { return devices().front(); }
  void Refresh();
  bool Accepts(roce::Bytes bytes);

  std::unique_ptr<OwnedPort> port_;
  const Subnets subnets_;
  roce::Counters& counters_;
  PauseGate gate_;
  IpHost host_;
  NeighbourQueue neighbours_;
  KernelTables kernel_;
  NetlinkMonitor link_monitor_;
  EventLoop::Timer link_timer_;
};

}  // namespace uroce::pmd
