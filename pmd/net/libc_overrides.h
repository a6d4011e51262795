#pragma once

namespace uroce::pmd {

// While one exists, DPDK's start skips two steps that it has no option for and that take nine
// tenths of its time: loading every installed driver, and timing the CPU's clock for 100 ms.
// Only for drivers that are named with -d and keep no time.
class EalShortcuts {
 public:
  EalShortcuts();
  EalShortcuts(const EalShortcuts&) = delete;
  EalShortcuts& operator=(const EalShortcuts&) = delete;
  ~EalShortcuts();
};

}  // namespace uroce::pmd
