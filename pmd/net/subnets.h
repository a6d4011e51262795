#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "pmd/ipc/settings/settings.h"
#include "roce/wire/packet.h"

namespace uroce::pmd {

// One address of a port that DPDK owns.
struct Subnet {
  roce::Gid address;
  unsigned prefix_bits = 0;  // Of the GID, so 96 more than an IPv4 prefix.
  uint16_t vlan = roce::kNoVlan;

  bool Contains(const roce::Gid& other) const;
};

// The addresses and routes that --ip and --gateway give.
class Subnets {
 public:
  struct Hop {
    const Subnet* subnet = nullptr;
    roce::Gid address;
  };

  static absl::StatusOr<Subnets> Parse(const Settings& settings);
  // Gives the port GID 0, on the VLAN of its first address, unless --ip has given it one.
  void AddLinkLocal(const roce::Mac& mac);

  // In the order of the GID table.
  std::span<const Subnet> all() const { return subnets_; }
  const Subnet* Find(const roce::Gid& own) const;
  // Of equally long prefixes, the source's is taken.
  std::optional<Hop> NextHop(const roce::Gid& destination, const roce::Gid& source) const;

 private:
  const Subnet* Containing(const roce::Gid& address, const roce::Gid& source) const;
  absl::Status AddGateway(const std::string& text);

  std::vector<Subnet> subnets_;
  std::vector<roce::Gid> gateways_;
};

}  // namespace uroce::pmd
