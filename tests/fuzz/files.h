#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "pmd/ipc/os/descriptor.h"

namespace uroce::fuzz {

// The contents of the checkout's files that fit a glob, in the order of their names.
std::vector<std::string> ReadSourceFiles(const std::string& pattern);

// Gives bytes a path, for a parser that opens its file itself.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view contents);

  std::string path() const { return "/proc/self/fd/" + std::to_string(file_.get()); }

 private:
  pmd::Descriptor file_;
};

}  // namespace uroce::fuzz
