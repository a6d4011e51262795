#pragma once

#include <span>
#include <string>

#include "absl/status/status.h"
#include "pmd/ipc/control/device_state.h"
#include "pmd/ipc/settings/hosts.h"

namespace uroce::pmd {

// libibverbs wants a character device with the announced number on which ioctl answers ENOTTY.
// These are the numbers of /dev/null.
inline constexpr uint32_t kDeviceMajor = 1;
inline constexpr uint32_t kDeviceMinor = 3;
inline constexpr uint32_t kDriverAbi = 1;

// Its interface is the one that the device as a whole is said to have. Programs take their address
// from there, so it is one that rdma_cm can use.
GidEntry MainGidOf(const DeviceState& device);

// Creates or updates `root`/sys and `root`/dev, where programs find the devices as they would find
// the kernel's. A reader never sees a half-written file, and an update keeps the modification time
// of each device's folder, which libibverbs takes for the device's identity.
// Devices that have a placement are on a PCI bus.
absl::Status WriteSysfsTree(const std::string& root, std::span<const DeviceState> devices,
                            std::span<const Placement> placements = {});

}  // namespace uroce::pmd
