#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "roce/counters.h"
#include "roce/wire/bytes.h"

namespace uroce::pmd {

// The frames that the engine itself sends. Most answer a frame that the switch is still dealing
// with, so they wait here for its next turn.
class OwnFrames {
 public:
  static constexpr size_t kMaxFrames = 16384;

  struct Frame {
    std::vector<uint8_t> bytes;
    uint32_t source_qp;
  };

  explicit OwnFrames(roce::Counters& counters) : counters_(counters) {}

  void Send(roce::Bytes frame, uint32_t source_qp) {
    if (frames_.size() == kMaxFrames) return counters_.Add(roce::Counter::kDropQueueFull);
    frames_.push_back({{frame.begin(), frame.end()}, source_qp});
  }

  std::optional<Frame> Take() {
    if (frames_.empty()) return std::nullopt;
    Frame frame = std::move(frames_.front());
    frames_.pop_front();
    return frame;
  }

 private:
  roce::Counters& counters_;
  std::deque<Frame> frames_;
};

}  // namespace uroce::pmd
