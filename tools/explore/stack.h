#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace uroce::explore {

// An instruction, by its address in the file that holds it.
struct Frame {
  uint64_t address = 0;
  std::string file;

  auto operator<=>(const Frame&) const = default;
};

// Innermost first.
using Stack = std::vector<Frame>;

}  // namespace uroce::explore
