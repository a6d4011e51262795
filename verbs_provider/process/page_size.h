#pragma once

#include <unistd.h>

#include <cstdint>

namespace uroce::verbs_provider {

inline uintptr_t PageSize() { return static_cast<uintptr_t>(sysconf(_SC_PAGESIZE)); }

}  // namespace uroce::verbs_provider
