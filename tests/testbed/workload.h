#pragma once

#include <cstdint>
#include <string>

#include "roce/counters.h"
#include "tests/testbed/testbed.h"

namespace uroce::sim {

struct WorkloadResult {
  std::string failure;  // The first broken promise, or nothing.
  std::string setting;  // What the seed chose.
  uint64_t trace_hash = 0;
  roce::Counters counters;  // Of both hosts.
};

struct WorkloadShape {
  size_t operations = 48;  // In each direction of each connection: from 2 to Endpoint::kDepth.
  std::vector<std::string> more_faults;  // Besides loss, duplication, reordering and corruption.
  bool only_those_faults = false;
  bool bounds_bytes_in_flight = false;  // As a live device does where frames can be lost.
};

// Runs mixed operations both ways over RC QPs that share a faulty link, across the PSN wrap, and
// checks every byte and completion. The seed chooses all the rest.
WorkloadResult RunWorkload(uint64_t seed, const Testbed::Tap& tap = {},
                           const WorkloadShape& shape = {});

}  // namespace uroce::sim
