#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace uroce::tools {

inline constexpr char kEngineFile[] = "uroce-engine";
inline constexpr char kShimFile[] = "liburoce-shim.so";

// The folder of the engine, the provider and the shim: ../lib/uroce from the real binary.
absl::StatusOr<std::string> LibraryFolder();

using Variables = std::vector<std::pair<std::string, std::string>>;

// What a program needs in its environment to find the engine that has this name and runtime folder.
// `tree` holds the files of its devices.
absl::StatusOr<Variables> ProgramEnvironment(const std::string& name, const std::string& root,
                                             const std::string& tree);

void Export(const Variables& variables);

// Takes out of this process's environment whatever would load a provider or a preloaded library.
void ClearProgramEnvironment();

// The path with every symbolic link resolved. Empty, with errno set, on failure.
std::string RealPath(const std::string& path);

}  // namespace uroce::tools
