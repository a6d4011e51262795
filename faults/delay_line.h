#pragma once

#include <map>
#include <optional>
#include <vector>

#include "roce/time.h"
#include "roce/wire/bytes.h"

namespace uroce::faults {

// Holds each frame, with a label of its user's choice, until its time. Frames that are due at once
// keep their order.
template <typename Label>
class DelayLine {
 public:
  static constexpr size_t kMaxBytes = size_t{64} << 20;

  struct Held {
    std::vector<uint8_t> frame;
    Label label;
  };

  bool HasRoomFor(size_t bytes) const { return bytes_ + bytes <= kMaxBytes; }
  void Push(roce::Time due, std::vector<uint8_t> frame, Label label = {}) {
    bytes_ += frame.size();
    frames_.emplace_hint(frames_.end(), due, Held{std::move(frame), std::move(label)});
  }

  std::optional<Held> PopDue(roce::Time now) {
    if (frames_.empty() || NextDue() > now) return std::nullopt;
    Held held = std::move(frames_.extract(frames_.begin()).mapped());
    bytes_ -= held.frame.size();
    return held;
  }

  bool empty() const { return frames_.empty(); }
  roce::Time NextDue() const { return empty() ? roce::kNever : frames_.begin()->first; }
  roce::Time EmptyAt() const { return empty() ? roce::Time() : frames_.rbegin()->first; }

 private:
  std::multimap<roce::Time, Held> frames_;
  size_t bytes_ = 0;
};

}  // namespace uroce::faults
