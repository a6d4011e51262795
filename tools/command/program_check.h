#pragma once

#include <string>

#include "absl/status/status.h"

namespace uroce::tools {

// The file that execvp() would run, or nothing.
std::string FindProgram(const std::string& command);

// Refuses a program that could never see the device, because the loader would not preload the
// shim into it. A program that is missing or unreadable passes: exec will judge it.
absl::Status CheckCanLoadProvider(const std::string& command);

}  // namespace uroce::tools
