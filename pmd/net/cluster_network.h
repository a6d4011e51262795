#pragma once

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "pmd/net/device_set.h"

namespace uroce::pmd {

// --hosts: the devices of all hosts. They are all the engine's, so frames between hosts go the way
// of those within one. Each device reaches every other, as if routers joined the rails.
class ClusterNetwork final : public DeviceSet {
 public:
  explicit ClusterNetwork(const Settings& settings);

  uint32_t hosts() const override { return hosts_; }
  Network& OfHost(uint32_t host) override { return *views_[host]; }
  std::optional<uint32_t> OwnerOf(const roce::Gid& address) const override;
  void Transmit(std::span<rte_mbuf*> frames) override;

 private:
  void ResolveRemote(const RouteQuery& query, RouteCallback done) override;

  const uint32_t hosts_;
  absl::flat_hash_map<roce::Gid, uint32_t> owners_;
  std::vector<std::unique_ptr<Network>> views_;
};

}  // namespace uroce::pmd
