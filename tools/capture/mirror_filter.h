#pragma once

#include <cstdint>
#include <vector>

#include "tools/capture/decode.h"

namespace uroce::capture {

// A mirror port, or a capture on several interfaces, can record one frame twice. This tells such a
// copy from a retransmission, which may have the same bytes.
//
// A repeat at another capture point is a copy. One at the same point is a copy only if it comes
// promptly, and about half of the earlier frames in that direction between the two hosts had one
// too. Repeats that the peer may have asked for do not count towards that half.
class MirrorFilter {
 public:
  bool IsCopy(const Frame& frame, const Decoded& decoded);

 private:
  struct Original {
    uint64_t identity = 0;
    uint64_t capture_point = 0;
    uint64_t number = 0;
    int64_t time_ns = 0;
    uint64_t ordinal = 0;  // Among the originals in its direction.
    bool has_copy = false;
    bool sound = false;
  };
  struct Direction {
    uint64_t originals = 0;
    uint64_t copies = 0;
    // The numbers of the last frames that the peer may answer with a repeat.
    uint64_t last_prompt = 0;  // A NAK or a retransmission.
    uint64_t last_read = 0;
  };

  Direction& DirectionOf(const roce::Gid& from, const roce::Gid& to);
  bool IsCopyAtSamePoint(const Frame& frame, const Original& first, const Direction& direction);

  // Both are indexed by a hash. A collision at worst leaves a copy in the stream.
  std::vector<Original> originals_ = std::vector<Original>(1 << 14);
  std::vector<Direction> directions_ = std::vector<Direction>(1 << 12);
};

}  // namespace uroce::capture
