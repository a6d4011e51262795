#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace uroce::cluster {

// What a command line of ssh(1) asks for.
struct SshRequest {
  uint32_t host = 0;
  bool is_own_host = false;  // It named localhost.
  bool no_input = false;
  bool in_background = false;
  std::string command;  // For a shell. Empty for one that reads its input.
};

// `words` follow the program's name. Options are skipped, but for -n and -f.
absl::StatusOr<SshRequest> ParseSsh(const std::vector<std::string>& words);

}  // namespace uroce::cluster
