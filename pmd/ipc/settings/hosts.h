#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "roce/wire/address.h"

// How a cluster's hosts are named and addressed, and where their devices sit. The code counts hosts
// from 0, and users count them from 1.
namespace uroce::pmd {

inline constexpr uint32_t kMaxClusterHosts = 128;
inline constexpr uint32_t kMaxFabricSlowdown = 100'000;
inline constexpr uint8_t kRailPrefixBits = 24;

// Such as "host1".
std::string HostName(uint32_t host);
// Takes "1" or "host1".
std::optional<uint32_t> ParseHost(const std::string& text);
// What stands in for the engine's runtime folder on a host.
std::string HostFolder(const std::string& root, uint32_t host);

// The devices with one number are a rail, and share a subnet.
inline roce::Gid HostAddress(uint32_t host, uint32_t rail) {
  return roce::Gid::FromIpv4(10U << 24 | rail << 8 | (host + 1));
}
inline roce::Mac HostMac(uint32_t host, uint32_t rail) {
  return {0x02, 'u', 'r', 0, static_cast<uint8_t>(host + 1), static_cast<uint8_t>(rail + 1)};
}
std::string RailInterface(uint32_t rail);
// Above those of the interfaces that the kernel puts into each new namespace.
inline uint32_t RailInterfaceIndex(uint32_t rail) { return 100 + rail; }

struct PciAddress {
  uint32_t domain = 0;
  uint32_t bus = 0;
  uint32_t slot = 0;
  uint32_t function = 0;

  // Takes "0001:17:00.0".
  static std::optional<PciAddress> Parse(const std::string& text);
  std::string ToString() const;
  // Such as "0001:17".
  std::string BusName() const;
  bool operator==(const PciAddress&) const = default;
};

// Where a device sits, alike on all hosts.
struct Placement {
  std::vector<PciAddress> path;  // The bridges from the root down, and then the device.
  uint32_t numa_node = 0;
  uint64_t bits_per_second = 0;  // 0 for the usual.

  // As under /sys/devices: "pci0001:16/0001:16:00.0/0001:17:00.0", with so many addresses.
  std::string Folder(size_t depth) const;
  bool operator==(const Placement&) const = default;
};

// Takes addresses with slashes between them. Empty if the text is anything else.
std::vector<PciAddress> ParsePciPath(const std::string& text);
std::string Serialize(const Placement& placement);
std::optional<Placement> ParsePlacement(const std::string& text);

}  // namespace uroce::pmd
