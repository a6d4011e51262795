#pragma once

#include <string>

#include "tools/check/result.h"

namespace uroce::check {

// text.cc
std::string ToText(const Result& result);
// One test case for each rule that can be violated.
std::string ToJunit(const Result& result);
std::string ListRules();

// json.cc
std::string ToJson(const Result& result);

// page.cc
// One page that loads nothing and runs no script.
std::string ToHtml(const Result& result);

}  // namespace uroce::check
