#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "pmd/ipc/settings/hosts.h"

namespace uroce::cluster {

// Behind a root port of its own. The devices are spread evenly over the machine's NUMA nodes.
pmd::Placement UsualPlacement(uint32_t device, uint32_t devices);

// Reads the file of --topology. An error gives the line.
absl::StatusOr<std::vector<pmd::Placement>> ReadTopology(const std::string& path);

}  // namespace uroce::cluster
