#pragma once

#include <string>

#include "tools/check/result.h"

namespace uroce::check {

// text.cc
std::string ToText(const Result& result);
// One test case for reading the file, and one for each rule that can be violated.
std::string ToJunit(const Result& result);
std::string ListRules();

// json.cc
std::string ToJson(const Result& result);

// page.cc
// One page that loads nothing. Only its viewer needs a script.
std::string ToHtml(const Result& result);

}  // namespace uroce::check
