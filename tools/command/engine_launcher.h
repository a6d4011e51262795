#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "pmd/ipc/control/channel.h"
#include "pmd/ipc/settings/settings.h"

namespace uroce::tools {

// Starts an engine on a bound socket, detached from this process, and waits until it is ready.
// The engine stays for as long as the returned channel is open.
// AlreadyExists: something else has the port.
absl::StatusOr<pmd::Channel> LaunchEngine(const pmd::Settings& settings, pmd::Descriptor listener);

// What an engine last wrote to its standard error, as the end of a sentence. Empty if nothing.
std::string LastWords(const pmd::Descriptor& log);

}  // namespace uroce::tools
