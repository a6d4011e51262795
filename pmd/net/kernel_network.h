#pragma once

#include <map>

#include "pmd/ipc/os/hardware_roce.h"
#include "pmd/net/device_set.h"
#include "pmd/net/kernel_tables.h"
#include "pmd/net/neighbour_queue.h"

namespace uroce::pmd {

// The GIDs of some interfaces: the first one's link-local address, then IPv4, then IPv6, and
// loopback addresses last because no peer reaches them.
std::vector<GidEntry> GidsOf(std::span<const Interface> interfaces);

// Refuses an --mtu above the interface's, which is never changed.
absl::Status CheckMtuOption(const Settings& settings, const Interface& interface);

// The refusal for a UDP port 4791 that another socket has.
absl::Status PortInUse(const std::string& where);

// One device that shares the addresses, routes and neighbours of some kernel interfaces.
class KernelNetwork : public DeviceSet {
 public:
  int JoinGroup(const roce::Gid& group) final;
  void LeaveGroup(const roce::Gid& group) final { memberships_.erase(group); }
  bool HasElsewhere(const roce::Gid& address) final;
  bool ReachesElsewhere(const roce::Gid& address) final;
  uint8_t ServiceLevelFor(const Route& route, uint8_t tos) final;
  std::optional<roce::Mac> NeighbourAtEndOf(const Route& route) final;

 protected:
  KernelNetwork(const Settings& settings, EventLoop& loop);

  // Reads the kernel's interfaces anew. The subclass makes the first call.
  void Refresh();
  const DeviceState& device() const { return devices().front(); }
  std::span<const Interface> interfaces() const { return interfaces_; }
  const Interface* FindInterface(uint32_t index) const;

  // Why no RoCE frame arrives on that interface, or nothing.
  std::string WhyDeaf(const Interface& interface) const;

  // The interfaces that the device uses. The first gives it its MAC, MTU and link state.
  virtual std::vector<Interface> Select(std::span<const Interface> all) = 0;
  // May empty the slots of addresses that the device cannot have.
  virtual void Claim(DeviceState& /*device*/) {}

 private:
  void ResolveRemote(const RouteQuery& query, RouteCallback done) final;
  uint16_t VlanOf(const GidEntry& source) const final;
  KernelRoute FindRoute(const RouteQuery& query);
  uint16_t VlanOf(const Interface& interface) const;
  std::optional<roce::Mac> FindNeighbour(const Neighbour& neighbour);

  std::optional<uint32_t> mtu_limit_;
  const std::map<std::string, std::string> hardware_roce_ = FindHardwareRoce();
  bool explained_hardware_roce_ = false;
  KernelTables kernel_;
  std::vector<Interface> all_interfaces_;
  std::vector<Interface> interfaces_;
  std::map<roce::Gid, Descriptor> memberships_;
  NeighbourQueue neighbours_;
  NetlinkMonitor link_monitor_;
  NetlinkMonitor neighbour_monitor_;
};

}  // namespace uroce::pmd
