#include "pmd/ipc/os/other_users.h"

#include <sys/stat.h>
#include <unistd.h>

namespace uroce::pmd {
namespace {

// In a user namespace the real root has another number, which the root folder shows.
bool IsTrustedUser(uid_t user) {
  struct stat top {};
  return user == geteuid() || user == 0 || (stat("/", &top) == 0 && user == top.st_uid);
}

std::string ParentOf(const std::string& path) {
  const size_t slash = path.rfind('/');
  if (slash == std::string::npos) return ".";
  return slash == 0 ? "/" : path.substr(0, slash);
}

}  // namespace

bool IsSafeFromOtherUsers(const std::string& folder) {
  if (folder == "/") return true;
  struct stat status {};
  if (!folder.starts_with('/') || lstat(folder.c_str(), &status) != 0) return false;
  const bool open_to_others =
      (status.st_mode & (S_IWGRP | S_IWOTH)) != 0 && (status.st_mode & S_ISVTX) == 0;
  return IsTrustedUser(status.st_uid) && !open_to_others && IsSafeFromOtherUsers(ParentOf(folder));
}

// Linux has this rule as fs.protected_regular and fs.protected_symlinks, which may be off.
bool IsPlanted(const std::string& path) {
  struct stat entry {};
  struct stat folder {};
  return lstat(path.c_str(), &entry) == 0 && stat(ParentOf(path).c_str(), &folder) == 0 &&
         (folder.st_mode & S_IWOTH) != 0 && entry.st_uid != folder.st_uid &&
         !IsTrustedUser(entry.st_uid);
}

}  // namespace uroce::pmd
