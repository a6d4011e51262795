#pragma once

#include <cstdint>

#include "tools/capture/frame.h"
#include "tools/capture/records.h"

namespace uroce::capture {

enum class Content : uint8_t {
  kOther,
  kRoce,
  kRoceWithoutBth,  // The snap length is too short.
  kPause,
  kRoceV1,
  kInfiniBand,
  kIwarp,
  kUnknownLink,
};

struct Decoded {
  Content content = Content::kOther;
  // Digests of what stays the same along a RoCE frame's path, and of what tells the places apart
  // where it may be seen: the interface, MACs, tags, tunnels and the hop limit.
  uint64_t identity = 0;
  uint64_t capture_point = 0;
};

// Looks through the link layer and any mirror's tunnels, and fills in a fresh `frame`.
Decoded Decode(const Record& record, Frame& frame);

}  // namespace uroce::capture
