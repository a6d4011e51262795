#pragma once

#include "absl/status/statusor.h"
#include "tools/explore/result.h"

// The folder of findings, which has a folder for each.
namespace uroce::explore {

struct SavedFindings {
  std::vector<Injections> cases;
  std::vector<std::string> ignored;  // Patterns.
};

// It need not exist yet, but it must be possible to write it.
absl::StatusOr<SavedFindings> ReadFindings(const std::string& folder);

// Sets the finding's `folder` and `has_capture`. `capture` may be empty.
// Unless it `is_whole`, what an earlier search has saved of it stays.
absl::Status SaveFinding(const std::string& folder, const std::string& capture, bool is_whole,
                         Finding& finding);

}  // namespace uroce::explore
