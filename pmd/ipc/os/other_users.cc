#include "pmd/ipc/os/other_users.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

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

int CreatePrivateFile(const std::string& path, int more_flags) {
  constexpr mode_t kPrivate = S_IRUSR | S_IWUSR;
  const int flags = O_WRONLY | O_CREAT | O_CLOEXEC | more_flags;
  // A new file first, so that nobody can plant one between the check and the open.
  int fd = open(path.c_str(), flags | O_EXCL, kPrivate);
  if (fd >= 0 || errno != EEXIST) return fd;
  if (IsPlanted(path)) {
    errno = EACCES;
    return -1;
  }
  fd = open(path.c_str(), flags | O_TRUNC, kPrivate);
  // This fails for another user's file, whose mode is for that user to choose.
  if (struct stat file{}; fd >= 0 && fstat(fd, &file) == 0 && S_ISREG(file.st_mode)) {
    fchmod(fd, kPrivate);
  }
  return fd;
}

}  // namespace uroce::pmd
