#pragma once

#include <functional>
#include <vector>

#include "pmd/ipc/sockets/socket.h"

namespace uroce::pmd {

// Finds what a DPDK driver has opened and keeps to itself.
std::vector<int> FindDescriptors(const std::function<bool(int)>& matches);
// The address family, or -1 if the descriptor is no socket.
int DomainOf(int fd);

}  // namespace uroce::pmd
