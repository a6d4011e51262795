#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "pmd/ipc/settings/settings.h"

namespace uroce::tools {

// The engine's options as the command line gave them.
struct GivenOptions {
  std::map<std::string, std::vector<std::string>> values;  // By key.
  std::optional<std::string> config;
};

// Checks the options, and fills in the rest from the configuration file and the environment.
// No output may overwrite `program`, the file to run, if there is one.
absl::StatusOr<pmd::Settings> ResolveSettings(const GivenOptions& given,
                                              const std::string& program);

// Option::Apply(), with the checks that only the command can make. A relative path starts in
// `folder`. Returns what is wrong with the value, or nothing.
std::string ApplyOption(const pmd::Option& option, const std::string& value,
                        const std::string& folder, pmd::Settings& settings);

}  // namespace uroce::tools
