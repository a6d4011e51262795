#pragma once

#include <string>

#include "verbs_provider/calls/stack_depot.h"

namespace uroce::verbs_provider::strict {

// Whether it was librdmacm that called the verb.
bool IsCallOfRdmaCm(const Stack& stack);

// A line for each of the program's frames, each after a line break. The first call is slow, since
// it reads the debug information.
std::string Symbolise(const Stack& stack);

}  // namespace uroce::verbs_provider::strict
