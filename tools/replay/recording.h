#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/capture/extent.h"
#include "tools/replay/conversation.h"
#include "tools/replay/setup.h"

namespace uroce::replay {

inline constexpr size_t kMaxPartBytes = 512 << 20;

// What a capture held, sorted into conversations.
struct Recording {
  std::string name;
  uint64_t frames = 0;  // Of RoCE v2.
  bool has_unsound_frames = false;
  capture::Extent extent;
  std::vector<std::vector<Conversation>> parts;
  std::vector<std::string> warnings;
};

// Reads as much as may be held in memory at a time, and calls `replay` with each such part. The
// conversations stay where they are, but lose their frames after that call.
absl::StatusOr<Recording> ReadRecording(
    const std::string& path, const Setup& setup,
    const std::function<void(std::span<const Conversation>)>& replay,
    size_t part_bytes = kMaxPartBytes);

}  // namespace uroce::replay
