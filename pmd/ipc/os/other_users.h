#pragma once

#include <string>

// Guards for paths in folders that other users may write.
namespace uroce::pmd {

// Whether no other user but root can replace an entry of this folder, or a folder on the way to it.
// The path must be absolute and free of links.
bool IsSafeFromOtherUsers(const std::string& folder);

// Whether the entry, which may be a link, is another user's and lies in a folder that is open to
// all. Its owner could read what is written there, or lead it into any file.
bool IsPlanted(const std::string& path);

}  // namespace uroce::pmd
