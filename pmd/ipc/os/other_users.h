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

// Opens a file for writing, empty and closed to other users, with `more_flags` for open().
// Returns -1 with errno set, which is EACCES for a planted file.
int CreatePrivateFile(const std::string& path, int more_flags);

}  // namespace uroce::pmd
