#pragma once

#include <string>
#include <string_view>

#include "pmd/ipc/control/channel.h"

namespace uroce::pmd {

// An engine listens on an abstract Unix socket named after its user and its name. Such a socket
// belongs to one network namespace, can be bound only once, and vanishes with its process.

inline constexpr size_t kMaxEngineNameBytes = 64;
inline constexpr char kDefaultEngineName[] = "default";
std::string EngineSocketName(std::string_view name);

// The variable through which programs under `uroce run` learn their engine's name.
inline constexpr char kEngineNameVariable[] = "UROCE_NAME";
std::string EngineNameFromEnvironment();

// Returns 0 or an errno: EADDRINUSE if an engine has the name.
int ListenAsEngine(std::string_view name, Descriptor& listener);

// Returns 0 or an errno: ECONNREFUSED if no engine runs, EACCES if another user holds the name.
int ConnectToEngine(std::string_view name, Channel& channel);

// The process at the other end of a socket, or -1 if it is another user's.
pid_t PeerOfSameUser(int socket);

}  // namespace uroce::pmd
