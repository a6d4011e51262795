#pragma once

#include "pmd/engine/nic.h"
#include "pmd/nldev/requests.h"
#include "pmd/sysfs/counter_files.h"

namespace uroce::pmd::nldev {

// What one host and its processes hold. It needs nothing of a process, which may be stopped.
class NicInventory final : public Inventory {
 public:
  NicInventory(Nic& nic, uint32_t host, CounterFiles::Source stats)
      : nic_(nic), host_(host), stats_(std::move(stats)) {}

  std::span<const DeviceState> Devices() const override {
    return nic_.network().OfHost(host_).devices();
  }
  uint32_t Capabilities() const override;
  DeviceStats StatsOf(uint32_t device) const override { return stats_()[device]; }
  uint64_t CountOf(uint32_t device, ResourceKind kind) const override;
  std::vector<Resource> List(uint32_t device, ResourceKind kind) const override;

 private:
  std::vector<Resource> ListQps(uint32_t device) const;
  std::vector<Resource> ListCmIds(uint32_t device) const;
  std::vector<Resource> ListSrqs(uint32_t device) const;

  Nic& nic_;
  uint32_t host_;
  CounterFiles::Source stats_;
};

}  // namespace uroce::pmd::nldev
