#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pmd/ipc/os/descriptor.h"

namespace uroce::pmd {

// These characters split LD_PRELOAD or RDMAV_DRIVERS, and can't be escaped there.
inline constexpr char kPathListSeparators[] = " :;";

// An engine's private folder, removed with this object. Its owner keeps it locked, so a folder
// without a lock belonged to an engine that was killed.
class RuntimeFolder {
 public:
  static constexpr size_t kMaxPathBytes = 127;

  // Where a folder may go, best first.
  static std::vector<std::string> Places();
  // Makes a folder in the first place that allows it, and has room for so many devices' files.
  static std::optional<RuntimeFolder> Create(size_t devices);
  static void RemoveAbandoned();

  RuntimeFolder(RuntimeFolder&&) = default;
  ~RuntimeFolder();

  const std::string& path() const { return path_; }

 private:
  RuntimeFolder(std::string path, Descriptor lock)
      : path_(std::move(path)), lock_(std::move(lock)) {}

  // Takes a folder over, if it is this user's and nobody holds it.
  static std::optional<RuntimeFolder> Claim(const std::string& path);

  std::string path_;
  Descriptor lock_;
};

}  // namespace uroce::pmd
