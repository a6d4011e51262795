#pragma once

#include "tools/conform/runner.h"

namespace uroce::conform {

// Writes the case, as it was run, to NAME.pcap and NAME.json in the folder, which it makes.
absl::Status Export(const std::string& folder, const Case& script, const Outcome& outcome);

}  // namespace uroce::conform
