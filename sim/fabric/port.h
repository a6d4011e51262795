#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "sim/fabric/frame.h"
#include "sim/fabric/result.h"
#include "sim/fabric/scenario.h"

namespace uroce::sim::fabric {

// Turns sizes into times on a wire. It is exact if a byte takes whole picoseconds.
class Serializer {
 public:
  Serializer() = default;
  explicit Serializer(uint64_t rate)
      : scaled_byte_time_((uint64_t{8 * std::pico::den} << kFractionBits) / rate) {}

  Picos TimeFor(uint64_t wire_bytes) const {
    return Picos(wire_bytes * scaled_byte_time_ >> kFractionBits);
  }

 private:
  static constexpr int kFractionBits = 16;

  uint64_t scaled_byte_time_ = 0;
};

// The frames of one priority that wait for a port.
struct FrameQueue {
  Frame* first = nullptr;
  Frame* last = nullptr;
  uint64_t bytes = 0;
};

// What a switch holds of one lossless priority that came over one edge.
struct Intake {
  uint32_t shared_bytes = 0;
  uint32_t headroom_bytes = 0;
  bool stopping = false;  // It wants the edge paused.
  bool renewing = false;  // A kRenewPause event is queued.
};

// The state of one edge. A frame that need not wait touches only the first cache line, and one that
// does the second too. Sets of priorities have a bit for each.
struct alignas(64) Port {
  Picos busy_until{};
  Picos busy{};  // In all, up to `busy_until`.
  Picos delay{};
  Serializer serializer;
  uint64_t frames = 0;
  uint64_t wire_bytes = 0;
  uint16_t from = 0;
  uint16_t to = 0;
  uint16_t max_frame_bytes = 0;
  uint8_t waiting = 0;       // Priorities with frames.
  uint8_t paused = 0;        // Priorities that may not send.
  uint8_t to_announce = 0;   // Priorities of the opposite edge whose state must be sent.
  bool awaits_idle = false;  // An event is queued for `busy_until`.
  bool from_host = false;
  bool to_host = false;
  bool watched = false;  // It has faults or a tap.
  uint8_t last_turn = 0;

  alignas(64) uint64_t queued_bytes = 0;
  uint64_t peak_bytes = 0;  // Since the recorder last took it.
  double queued_byte_picos = 0;
  Picos queue_changed_at{};
  Picos paused_before{};
  Picos paused_since{};
  uint64_t ecn_marks = 0;

  uint64_t headroom = 0;
  uint64_t pauses = 0;
  Drops drops;
  // When the far end last began to stop each priority, and when it must say so again.
  std::array<Picos, roce::kPriorities> stopped_at{};
  std::array<Picos, roce::kPriorities> renew_at{};

  // These three are totals up to `now`, which is no earlier than the last event.
  Picos BusyTime(Picos now) const { return busy - std::max(busy_until - now, Picos{}); }
  Picos PausedTime(Picos now) const {
    return paused != 0 ? paused_before + (now - paused_since) : paused_before;
  }
  double QueuedBytePicos(Picos now) const {
    return queued_byte_picos + static_cast<double>(static_cast<int64_t>(queued_bytes)) *
                                   static_cast<double>((now - queue_changed_at).count());
  }

  uint64_t TakePeak() { return std::exchange(peak_bytes, queued_bytes); }
};

static_assert(kMaxHosts + kMaxSwitches <= UINT16_MAX);

constexpr uint8_t BitOf(uint32_t priority) { return static_cast<uint8_t>(1U << priority); }

}  // namespace uroce::sim::fabric
