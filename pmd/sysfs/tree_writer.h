#pragma once

#include <string>
#include <utility>

#include "absl/status/status.h"

namespace uroce::pmd {

// Brings files under a root up to date while other processes read them. Paths are relative to the
// root. After the first failure, which `status` keeps, it does nothing.
class TreeWriter {
 public:
  explicit TreeWriter(std::string root) : root_(std::move(root)) {}

  // Makes the missing parents too.
  void MakeFolder(const std::string& path);
  void MakeLink(const std::string& path, const std::string& target);

  // Swaps in a new file if the text differs.
  void Replace(const std::string& path, const std::string& line) {
    ReplaceBytes(path, line + "\n");
  }
  void ReplaceBytes(const std::string& path, const std::string& text);

  // Swaps in a file that can be opened, but gives EINVAL when it is read.
  void MakeUnreadable(const std::string& path);

  // Leaves the folder's modification time alone if the file exists. The length must not change.
  void Overwrite(const std::string& path, const std::string& line);

  // Leaves in `folder` one empty folder called `name`, or nothing if `name` is empty.
  void KeepOnlyFolder(const std::string& folder, const std::string& name);

  // With all that it holds.
  void Remove(const std::string& path);

  const absl::Status& status() const { return status_; }

 private:
  std::string Absolute(const std::string& path) const { return root_ + "/" + path; }
  void Fail(const std::string& path);

  std::string root_;
  absl::Status status_;
};

}  // namespace uroce::pmd
