#pragma once

#include <string>

#include "tools/check/result.h"

namespace uroce::html {

// The report of `uroce check` as one page that loads nothing and runs no script.
std::string Render(const check::Result& result);

}  // namespace uroce::html
