#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pmd/ipc/control/device_state.h"
#include "pmd/net/netlink.h"

namespace uroce::pmd {

inline constexpr uint32_t kLinkAndAddressGroups =
    RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR;

// A network interface of the kernel.
struct Interface {
  uint32_t index = 0;
  std::string name;
  roce::Mac mac{};
  uint32_t mtu = 0;
  bool ethernet = false;
  bool loopback = false;
  bool has_neighbours = false;  // It uses ARP and NDP.
  bool enabled = false;
  bool running = false;  // Enabled, with a carrier.
  uint32_t vlan_parent = 0;
  uint16_t vlan = roce::kNoVlan;
  std::vector<roce::Gid> addresses;

  GidEntry EntryFor(const roce::Gid& gid) const;
};

struct KernelRoute {
  int error = 0;
  uint32_t interface = 0;
  bool local = false;  // The destination is this host's.
  roce::Gid source;
  roce::Gid gateway;       // Zero if the destination is on the link.
  uint32_t mtu = 0;        // Zero if it is the link's.
  uint32_t hop_limit = 0;  // Zero if it is the default.
};

// The interfaces, routes and neighbours of this network namespace.
class KernelTables {
 public:
  // In the order of their indexes. Nothing if the kernel could not be asked.
  std::optional<std::vector<Interface>> Interfaces();
  // `source` and `interface` narrow the choice unless they are zero.
  KernelRoute FindRoute(const roce::Gid& destination, const roce::Gid& source, uint32_t interface);
  std::optional<roce::Mac> FindNeighbour(uint32_t interface, const roce::Gid& address);
  // Has the kernel send ARP or NDP requests for an address.
  void SolicitNeighbour(uint32_t interface, const roce::Gid& address);

 private:
  Netlink netlink_;
};

}  // namespace uroce::pmd
