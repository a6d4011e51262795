#pragma once

#include "verbs_provider/shim/hooks.h"

namespace uroce::shim {

// See Hooks.
ThreadState* ThisThread();
void RelaySignals();

}  // namespace uroce::shim
