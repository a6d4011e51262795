#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "pmd/ipc/os/descriptor.h"
#include "pmd/ipc/settings/settings.h"
#include "tools/command/installation.h"

namespace uroce::tools {

// As ThreadSanitizer's.
inline constexpr int kExitStrictErrors = 66;

// Adds to a program's environment what an engine with --strict needs there.
void AddStrictVariables(const pmd::Settings& settings, Variables& variables);

// The errors that --strict finds in some processes. It outlasts the engine and its folder.
class StrictTally {
 public:
  // Counts nothing.
  StrictTally() = default;
  // For the processes that get these variables, and theirs. `root` is the engine's folder.
  static absl::StatusOr<StrictTally> OfRun(const std::string& root, Variables& variables);
  // For the engine's processes that belong to no run.
  static StrictTally OfEngine(const std::string& root);

  // Says which errors there were, if any, and returns whether there were. An enclosing run learns
  // of them too.
  bool Conclude() const;

 private:
  std::string path_;
  pmd::Descriptor file_;
};

}  // namespace uroce::tools
