#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/conform/protocol.h"

namespace uroce::conform {

struct Options {
  std::vector<std::string> scripts;  // Files and folders.
  std::vector<std::string> only;     // Shell patterns for the names of cases.
  std::string agent;                 // Empty for the transport in this process.
  uint16_t port = kDefaultPort;
  std::string interface;
  std::string socket;
  std::string device;        // Its file.
  uint32_t patience_ms = 0;  // These two are 0 unless they were given.
  uint32_t quiet_ms = 0;
  std::string export_folder;
  bool list = false;
  bool json = false;
  std::string junit;
};

// `uroce conform`. Returns its exit status.
int Run(const Options& options);

}  // namespace uroce::conform
