#pragma once

#include "pmd/ipc/control/channel.h"

namespace uroce::pmd {

// A hash of the sources that define the messages and the layout of shared memory. The build writes
// it, so two versions cannot pass for one because somebody forgot to raise a number.
extern const char kSourceDigest[];

// Text: the sender's digest. EPROTO: the engine has another.
struct CheckDigest {
  static constexpr uint16_t kType = kSessionMessages + 0x80;
  using Reply = Empty;
};

}  // namespace uroce::pmd
