#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace uroce::report {

// The exit statuses of `check`, `replay`, `conform` and `sim`.
inline constexpr int kExitConforms = 0;
inline constexpr int kExitViolations = 1;
inline constexpr int kExitCannotJudge = 2;

// Prints the error on standard error and, with `json`, also as {"verdict": "cannot be judged",
// "error": ...} on standard output. Returns kExitCannotJudge.
int CannotJudge(const absl::Status& error, bool json);

// The same, and unless `junit` is empty it also writes the error there, or CI would show the report
// of an earlier run.
int CannotJudge(const absl::Status& error, bool json, const std::string& junit,
                const std::string& suite);

absl::Status WriteFile(const std::string& path, std::string_view content);
absl::Status WriteStandardOutput(std::string_view content);

// Whether WriteFile() could open `path`. It changes no file, and leaves none behind.
absl::Status CheckWritable(const std::string& path);

struct Output {
  const char* option;
  std::string path;  // Empty if the option was not given.
  bool appends = false;
};

// An error if an output is the same file as an input, another output, or a standard stream, by
// whatever path or link. Those that append may share a file. The input "-" is standard input.
absl::Status CheckDistinct(const std::vector<std::string>& inputs, std::vector<Output> outputs);

}  // namespace uroce::report
