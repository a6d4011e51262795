#pragma once

#include "tools/conform/device.h"
#include "tools/conform/script.h"

// What a case asks of a device, read off its steps.
namespace uroce::conform {

// Fills in the set-up's `needs` and `reach`, and what follows from those.
void NoteNeeds(Case& script);

// Why the device cannot run the case, or nothing. A case that runs `alone` may ruin the QP.
std::string WhyUnfit(const Case& script, const Device& device, bool alone);

}  // namespace uroce::conform
