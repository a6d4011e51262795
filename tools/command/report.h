#pragma once

#include <string>

#include "absl/status/status.h"
#include "tools/report/text.h"

namespace uroce::tools {

// Exit statuses. The last three are those of env(1).
inline constexpr int kExitNo = 1;  // No engine runs, or this machine can't run one.
inline constexpr int kExitFailure = 125;
inline constexpr int kExitCannotExecute = 126;
inline constexpr int kExitNotFound = 127;

// Prints one line on standard error, which leaves standard output to the user's command.
void Note(absl::string_view message);

// Prints an error, and returns the exit status for it.
int Fail(const absl::Status& error);

// Prints a command's result, and returns the exit status.
int Print(const std::string& text);

using report::ShellWord;

}  // namespace uroce::tools
