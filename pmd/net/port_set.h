#pragma once

#include <memory>
#include <vector>

#include "pmd/net/device_set.h"

namespace uroce::pmd {

// Several devices on one port or more. Each port is a network of its own that has one device, whose
// addresses are dealt out among the devices that it carries here.
class PortSet final : public DeviceSet {
 public:
  using Ports = std::vector<std::unique_ptr<Network>>;
  using Opener = std::function<absl::StatusOr<std::unique_ptr<Network>>(const Settings&)>;

  // `open` gets the settings of each port.
  static absl::StatusOr<std::unique_ptr<Network>> Open(const Settings& settings,
                                                       const Opener& open);
  PortSet(Ports ports, uint32_t devices_per_port);

  void Resolve(const RouteQuery& query, RouteCallback done) override;
  bool HasElsewhere(const roce::Gid& address) override;
  bool ReachesElsewhere(const roce::Gid& address) override;
  uint8_t ServiceLevelFor(const Route& route, uint8_t tos) override;
  std::optional<roce::Mac> NeighbourAtEndOf(const Route& route) override;

  bool Receive(FrameSink take) override;
  void Transmit(std::span<rte_mbuf*> frames) override;
  bool Backlogged() const override;
  bool BackloggedFor(roce::Bytes frame) const override;
  PortFacts Facts() const override;
  // Only a socket has these, and it is an engine's only port.
  const WireClock& clock() const override { return ports_.front()->clock(); }
  void ShareClockIn(WireClock& copy) override { ports_.front()->ShareClockIn(copy); }
  std::string WhyDown() const override { return ports_.front()->WhyDown(); }
  void ReportPausesIn(PauseRecords& records) override;
  std::optional<roce::Duration> PollInterval() const override;
  int JoinGroup(const roce::Gid& group) override;
  void LeaveGroup(const roce::Gid& group) override;

 private:
  void ResolveRemote(const RouteQuery& query, RouteCallback done) override;
  void Refresh();
  // The addresses of each of a port's devices.
  std::vector<std::vector<GidEntry>> Deal(uint32_t port) const;
  Network& PortOf(uint32_t device) const { return *ports_[device / devices_per_port_]; }
  uint32_t PortFor(roce::Bytes frame) const;
  // As its port would have given it.
  Route OnPort(Route route) const;

  Ports ports_;
  const uint32_t devices_per_port_;
  std::vector<DeviceState> states_;
};

}  // namespace uroce::pmd
