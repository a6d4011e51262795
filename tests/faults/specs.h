#pragma once

#include <string>
#include <vector>

#include "faults/language.h"

namespace uroce::faults {

using Specs = std::vector<std::string>;

inline Faults Parse(const Specs& specs) { return ParseFaults(specs).value(); }

}  // namespace uroce::faults
