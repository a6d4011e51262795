#pragma once

#include <map>
#include <string>
#include <vector>

#include "pmd/engine/nic.h"
#include "pmd/nldev/nic_inventory.h"
#include "pmd/nldev/service.h"
#include "pmd/server/control_server.h"
#include "pmd/sysfs/counter_files.h"

namespace uroce::pmd {

// Gives out the devices' state, the counters and what processes hold: to the `uroce` command, as
// files and over netlink. It reads them from shared memory, so it needs nothing of an application,
// which may be stopped.
class StatsService {
 public:
  StatsService(const Settings& settings, EventLoop& loop, ControlServer& server, Nic& nic);

  // Writes a host's files into a folder, and keeps them up to date. Later calls do nothing.
  absl::Status Publish(uint32_t host, const std::string& root);

 private:
  struct PortHistory {
    bool up = false;
    uint32_t times_down = 0;
  };
  struct Published {
    Published(EventLoop& loop, Nic& nic, uint32_t host, const std::string& root,
              const CounterFiles::Source& stats)
        : files(loop, root, stats), inventory(nic, host, stats), netlink(loop, root, inventory) {}

    CounterFiles files;
    nldev::NicInventory inventory;
    nldev::Service netlink;
  };

  void NoteLinks();
  std::vector<DeviceStats> Devices(uint32_t first, uint32_t count) const;
  void OnGetStats(Connection& connection) const;

  const Settings& settings_;
  EventLoop& loop_;
  Nic& nic_;
  std::vector<PortHistory> ports_;
  std::map<uint32_t, Published> hosts_;
};

}  // namespace uroce::pmd
