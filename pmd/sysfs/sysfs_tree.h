#pragma once

#include <span>
#include <string>

#include "absl/status/status.h"
#include "pmd/ipc/control/device_state.h"

namespace uroce::pmd {

// Creates or updates `root`/sys and `root`/dev, where programs find the devices as they would find
// the kernel's. A reader never sees a half-written file, and an update keeps the modification time
// of each device's folder, which libibverbs takes for the device's identity.
absl::Status WriteSysfsTree(const std::string& root, std::span<const DeviceState> devices);

}  // namespace uroce::pmd
