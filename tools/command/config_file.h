#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "pmd/ipc/settings/settings.h"

namespace uroce::tools {

// Reads the engine's options from a TOML file. An error names the file, the line and the key.
absl::StatusOr<pmd::Settings> ReadConfigFile(const std::string& path);

}  // namespace uroce::tools
