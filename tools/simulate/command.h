#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace uroce::simulate {

// What the command line changes in a scenario file.
struct Overrides {
  std::vector<std::string> sets;    // KEY=VALUE
  std::vector<std::string> sweeps;  // KEY=VALUE,VALUE...
  std::vector<std::string> cases;   // If any, only these run.
  std::string seeds;
  bool no_expect = false;
  bool needs_no_workload = false;
};

// The command line of `uroce sim`.
struct Options {
  std::string file;
  std::string ready_folder;  // Holds the ready scenarios.
  bool list = false;
  Overrides overrides;
  unsigned jobs = 0;  // 0 is one for each core.

  bool json = false;
  std::string html;
  std::string csv;
  std::string csv_flows;
  std::string csv_links;
  std::string csv_series;
  std::string pcap;
  std::string link;
};

// The user's file if there is one, and otherwise the ready scenario of that name.
absl::StatusOr<std::string> FindScenario(const Options& options);

// Returns the exit status.
int Run(const Options& options);

}  // namespace uroce::simulate
