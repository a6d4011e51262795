#pragma once

#include "tools/conform/runner.h"

namespace uroce::conform {

// Makes the folder, so that a bad path shows before a long run.
absl::Status PrepareExport(const std::string& folder);

// Writes the case, as it was run, to NAME.pcap and NAME.json in the folder.
absl::Status Export(const std::string& folder, const Case& script, const Outcome& outcome);

}  // namespace uroce::conform
