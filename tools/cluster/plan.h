#pragma once

#include "absl/status/status.h"
#include "pmd/ipc/settings/settings.h"

namespace uroce::cluster {

// Reads the files of --topology and --fabric, and fills in the settings that follow from them.
absl::Status ReadFiles(pmd::Settings& settings);

// For a cluster that is about to start: gives each device that has no place the usual one.
void PlaceDevices(pmd::Settings& settings);

}  // namespace uroce::cluster
