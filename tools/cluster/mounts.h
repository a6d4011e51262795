#pragma once

#include <cstdint>
#include <string>

namespace uroce::cluster {

// Gives this process, which is in a host's other namespaces, the files that differ on that host.
// `root` is the engine's runtime folder. Returns nothing, or the path that failed with errno set.
std::string MountFilesOf(const std::string& root, uint32_t host);

}  // namespace uroce::cluster
