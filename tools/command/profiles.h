#pragma once

#include <string>

#include "pmd/ipc/settings/settings.h"

namespace uroce::tools {

// Reads the profile that `settings.profile` names into `settings.nic`. A relative path starts in
// `folder`, and becomes absolute. Returns what is wrong, with the file and the line, or nothing.
std::string ResolveProfile(const std::string& folder, pmd::Settings& settings);

// `uroce profile`: prints every value of one, or without a name lists the built-in ones.
int ShowProfiles(const std::string& name_or_file);

}  // namespace uroce::tools
