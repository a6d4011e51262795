#pragma once

#include <span>
#include <string>

#include "pmd/ipc/settings/hosts.h"
#include "pmd/sysfs/tree_writer.h"

namespace uroce::pmd {

// Writes the PCI function of the device `name`, which has the placement `index`, and the bridges
// above it. As in Linux, the device's folder in sys/class/infiniband is then a link to there.
void WritePciAdapter(TreeWriter& tree, const std::string& name,
                     std::span<const Placement> placements, size_t index);

}  // namespace uroce::pmd
