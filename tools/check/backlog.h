#pragma once

#include <cstdint>
#include <vector>

#include "roce/time.h"
#include "tools/capture/frame.h"
#include "tools/check/pairing.h"

namespace uroce::check {

// The frames of a batch share a number. An id tells them apart, and rises through the capture.
inline constexpr int kBatchBits = 12;
inline uint64_t NumberOf(uint64_t id) { return id >> kBatchBits; }

// What the rules need of a RoCE frame once its bytes are gone.
struct Seen : roce::Headers {
  uint64_t frame = 0;  // Its id, as wherever the rules name a frame.
  roce::Duration time{};
  FlowId flow = kNoFlow;
  uint32_t payload_bytes = 0;
  bool has_headers = true;  // Those after the BTH.
  bool follows = false;     // It is sound enough for its connection to take.
  bool displaced = false;   // These three as in capture::Frame.
  bool held_back = false;
  bool dropped = false;
};

// The latest packets. Each waits here before it is judged, so that the pairing has seen what comes
// after it, and stays a while longer to be shown beside later findings.
class Backlog {
 public:
  static constexpr uint64_t kLookAhead = 12288;
  static constexpr uint64_t kCapacity = 16384;

  void Push(const Seen& seen) {
    if (ring_.size() < kCapacity) ring_.emplace_back();
    ring_[end_++ % kCapacity] = seen;
  }
  uint64_t waiting() const { return end_ - next_; }
  const Seen& Take() { return at(next_++); }

  // Positions count every packet that was ever pushed.
  uint64_t oldest() const { return end_ - ring_.size(); }
  uint64_t end() const { return end_; }
  const Seen& at(uint64_t position) const { return ring_[position % kCapacity]; }

 private:
  std::vector<Seen> ring_;
  uint64_t next_ = 0;
  uint64_t end_ = 0;
};

}  // namespace uroce::check
