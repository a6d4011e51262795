#pragma once

#include <string>

#include "tools/simulate/runs.h"

namespace uroce::simulate {

// What `uroce sim` prints.
std::string ToText(const Study& study, Outcomes outcomes);

}  // namespace uroce::simulate
