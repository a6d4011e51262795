#pragma once

#include <array>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "pmd/ipc/rings/pause_records.h"
#include "pmd/ipc/rings/wire_clock.h"
#include "pmd/net/dpdk.h"
#include "pmd/server/event_loop.h"
#include "roce/counters.h"

namespace uroce::pmd {

// Stands before a port, and holds back the frames of the priorities that its far end has paused.
// A port that is full pauses them all for a moment.
class PauseGate {
 public:
  // From here on processes wait. Only what the engine itself sends can go on to the limit.
  static constexpr size_t kBacklogFrames = 4096;
  static constexpr size_t kMaxHeldFrames = 2 * kBacklogFrames;

  struct Port {
    // Takes the frames that it has room for, and returns their number.
    std::function<size_t(std::span<rte_mbuf*>)> transmit;
    std::function<uint32_t()> megabits;  // Its speed, or 0 if that is not known.
  };

  PauseGate(Port port, EventLoop& loop, FramePool& pool, roce::Counters& counters,
            const WireClock& clock = kRealClock);

  void ReportIn(PauseRecords& records) { records_ = &records; }
  bool open() const { return open_; }
  bool Backlogged() const { return held_ >= kBacklogFrames || full_since_.has_value(); }

  // Returns whether a received frame was a pause frame for the port with that address.
  bool Obey(roce::Bytes frame, const roce::Mac& own);
  // Takes all the frames.
  void Transmit(std::span<rte_mbuf*> frames);

 private:
  struct Queue {
    roce::Time paused_until{};
    std::deque<std::vector<uint8_t>> frames;  // Copies, since the pool is small.
    bool reported = false;
  };

  roce::Duration TimeOf(uint16_t quanta, roce::Time now);
  bool MustWait(roce::Bytes frame, roce::Time now) const;
  void Hold(roce::Bytes frame);
  // Returns false if the port is full.
  bool SendBurst(Queue& queue, roce::Time now);
  void Release();
  void Report(roce::Time now);

  Port port_;
  FramePool& pool_;
  roce::Counters& counters_;
  const WireClock& clock_;
  PauseRecords* records_ = nullptr;
  std::array<Queue, roce::kPriorities> queues_;
  size_t held_ = 0;
  bool open_ = true;                      // Nothing is paused or held.
  std::optional<roce::Time> full_since_;  // The port last took a frame then.
  uint32_t megabits_ = 0;
  roce::Time speed_known_until_{};
  EventLoop::Timer timer_;
};

// The speed of a kernel interface, or 0 if it names none.
uint32_t MegabitsOf(uint32_t interface_index);

}  // namespace uroce::pmd
