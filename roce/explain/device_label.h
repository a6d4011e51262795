#pragma once

#include <cstdint>

namespace uroce::roce {

// Paths and QP records name a device by a label: its number, plus this times the number of its host
// if there are several. Hosts count from 1.
inline constexpr uint32_t kLabelsPerHost = 256;

}  // namespace uroce::roce
