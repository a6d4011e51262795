#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "roce/explain/explanation.h"

// How the engine hands lines to a program's log, in the text of a message.
namespace uroce::pmd {

// Several of these may follow each other in one text.
std::string Pack(const roce::Explanation& line);
// Takes any bytes, and skips what makes no sense.
std::vector<roce::Explanation> UnpackExplanations(std::string_view text);

}  // namespace uroce::pmd
