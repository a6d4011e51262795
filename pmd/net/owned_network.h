#pragma once

#include "pmd/net/device_set.h"
#include "pmd/net/ip_host.h"
#include "pmd/net/kernel_tables.h"
#include "pmd/net/owned_port.h"
#include "pmd/net/pause_gate.h"

namespace uroce::pmd {

// --dpdk and --socket: a device that is a host of its own, on a port with no kernel behind it.
class OwnedNetwork final : public DeviceSet {
 public:
  static absl::StatusOr<std::unique_ptr<Network>> Open(const Settings& settings, EventLoop& loop,
                                                       FramePool& pool, roce::Counters& counters);
  OwnedNetwork(std::unique_ptr<OwnedPort> port, Subnets subnets, EventLoop& loop, FramePool& pool,
               roce::Counters& counters);

  bool Receive(FrameSink take) override;
  void Transmit(std::span<rte_mbuf*> frames) override;
  PortFacts Facts() const override { return {port_->receive_buffer_bytes()}; }
  bool Backlogged() const override {
    return gate_.Backlogged() || (port_->socket() != nullptr && port_->socket()->Backlogged());
  }
  const WireClock& clock() const override {
    return port_->socket() != nullptr ? port_->socket()->clock() : kRealClock;
  }
  std::string WhyDown() const override { return why_down_; }
  void ShareClockIn(WireClock& copy) override {
    if (port_->socket() != nullptr) port_->socket()->ShareClockIn(copy);
  }
  void ReportPausesIn(PauseRecords& records) override { gate_.ReportIn(records); }
  std::optional<roce::Duration> PollInterval() const override { return port_->PollInterval(); }

 private:
  void ResolveRemote(const RouteQuery& query, RouteCallback done) override;
  uint16_t VlanOf(const GidEntry& source) const override { return subnets_.Find(source.gid)->vlan; }
  const DeviceState& device() const { return devices().front(); }
  void Refresh();
  void OnSocketLinkChanged(const std::string& why_down);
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
  std::string why_down_;
};

}  // namespace uroce::pmd
