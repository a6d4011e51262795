#pragma once

#include <string>

#include "roce/explain/explanation.h"

namespace uroce::verbs_provider {

// The line as --log-format json writes it, with the time, this process, and a newline.
std::string JsonLine(const roce::Explanation& line);

}  // namespace uroce::verbs_provider
