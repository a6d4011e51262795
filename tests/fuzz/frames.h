#pragma once

#include "roce/wire/bytes.h"

namespace uroce::fuzz {

// Gives a damaged Ethernet frame a right IPv4 checksum and ICRC, where it has them, so that the
// damage is seen by what lies behind those checks.
void MendChecksums(roce::MutableBytes frame);

}  // namespace uroce::fuzz
