#pragma once

#include <cstdint>
#include <string>

namespace uroce::cluster {

// Where each host has its own folder. MPICH's launcher copies its environment to all hosts, so the
// path must be the same on each.
std::string OwnFolder(const std::string& root);

// Gives this process, which is in a host's other namespaces, the files that differ on that host.
// `root` is the engine's runtime folder. Returns nothing, or the path that failed with errno set.
std::string MountFilesOf(const std::string& root, uint32_t host);

}  // namespace uroce::cluster
