#include "pmd/net/pause_gate.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include "pmd/ipc/os/clock.h"
#include "pmd/net/ethernet.h"
#include "pmd/net/sockets.h"
#include "roce/wire/pause.h"

namespace uroce::pmd {
namespace {

// The speed that the device reports to programs.
constexpr uint32_t kAssumedMegabits = 100'000;
constexpr roce::Duration kSpeedLifetime = std::chrono::seconds(1);
constexpr roce::Duration kFullPortInterval = std::chrono::microseconds(100);
// A port that has taken nothing for this long is stuck, and what waits for it is dropped.
constexpr roce::Duration kFullPortPatience = std::chrono::seconds(1);

uint8_t PriorityOf(roce::Bytes bytes) {
  const std::optional<EthernetFrame> frame = EthernetFrame::Parse(bytes);
  if (!frame) return 0;
  if (roce::Load16(&bytes[12]) == roce::kEtherTypeVlan) {
    return static_cast<uint8_t>(roce::Load16(&bytes[14]) >> roce::kVlanPriorityShift);
  }
  uint8_t traffic_class = 0;
  if (frame->ether_type == roce::kEtherTypeIpv4) traffic_class = frame->payload[1];
  if (frame->ether_type == roce::kEtherTypeIpv6) {
    traffic_class = static_cast<uint8_t>(roce::Load16(frame->payload.data()) >> 4);
  }
  return roce::PriorityOf(roce::kNoVlan, traffic_class);
}

}  // namespace

PauseGate::PauseGate(Port port, EventLoop& loop, FramePool& pool, roce::Counters& counters,
                     const WireClock& clock)
    : port_(std::move(port)), pool_(pool), counters_(counters), clock_(clock), timer_(loop, [this] {
        Release();
      }) {}

bool PauseGate::Obey(roce::Bytes frame, const roce::Mac& own) {
  const std::optional<roce::Pause> pause = roce::ParsePauseFrame(frame);
  if (!pause) return false;
  const auto destination = roce::LoadRaw<roce::Mac>(frame.data());
  if (destination != roce::kPauseMac && destination != own) return false;
  counters_.Add(roce::Counter::kPauseFramesReceived);
  const roce::Time now = clock_.Now();
  for (size_t priority = 0; priority < roce::kPriorities; ++priority) {
    if ((pause->priorities >> priority & 1) == 0) continue;
    queues_[priority].paused_until = now + TimeOf(pause->quanta[priority], now);
  }
  open_ = false;
  timer_.Set(now);
  return true;
}

roce::Duration PauseGate::TimeOf(uint16_t quanta, roce::Time now) {
  if (now >= speed_known_until_) {
    megabits_ = port_.megabits();
    if (megabits_ == 0) megabits_ = kAssumedMegabits;
    speed_known_until_ = now + kSpeedLifetime;
  }
  // A megabit a second is a bit a microsecond.
  return roce::Duration(std::chrono::microseconds(quanta * roce::kBitsPerPauseQuantum)) / megabits_;
}

void PauseGate::Transmit(std::span<rte_mbuf*> frames) {
  const roce::Time now = open_ ? roce::Time() : clock_.Now();
  if (!open_) {
    frames = FilterFrames(frames, [&](roce::Bytes frame) {
      if (!MustWait(frame, now)) return true;
      if (!full_since_ && held_ < kMaxHeldFrames) counters_.Add(roce::Counter::kFramesPaused);
      Hold(frame);
      return false;
    });
  }
  const auto left = frames.subspan(port_.transmit(frames));
  for (rte_mbuf* frame : left) Hold(BytesOf(frame));
  FreeFrames(left);
  if (!open_ || !left.empty()) Release();
}

bool PauseGate::MustWait(roce::Bytes frame, roce::Time now) const {
  const Queue& queue = queues_[PriorityOf(frame)];
  return queue.paused_until > now || !queue.frames.empty();
}

void PauseGate::Hold(roce::Bytes frame) {
  if (held_ == kMaxHeldFrames) return counters_.Add(roce::Counter::kDropQueueFull);
  queues_[PriorityOf(frame)].frames.emplace_back(frame.begin(), frame.end());
  ++held_;
}

bool PauseGate::SendBurst(Queue& queue, roce::Time now) {
  std::array<rte_mbuf*, kMaxBurst> burst{};
  size_t count = 0;
  for (; count < std::min(burst.size(), queue.frames.size()); ++count) {
    burst[count] = pool_.Copy(queue.frames[count]);
    if (burst[count] == nullptr) break;
  }
  size_t gone = port_.transmit({burst.data(), count});
  FreeFrames(std::span(burst).subspan(gone, count - gone));
  const bool full = gone < count || count == 0;
  if (!full || gone > 0) full_since_.reset();
  if (full && !full_since_) full_since_ = now;
  if (full && now - *full_since_ > kFullPortPatience) {
    counters_.Add(roce::Counter::kDropQueueFull, gone = queue.frames.size());
    full_since_.reset();
  }
  queue.frames.erase(queue.frames.begin(), queue.frames.begin() + static_cast<ptrdiff_t>(gone));
  held_ -= gone;
  return !full;
}

// Two bursts: more than come between two calls, but no flood for the port's own queue.
void PauseGate::Release() {
  const roce::Time now = clock_.Now();
  int bursts = 0;
  bool full = false;
  roce::Time next = roce::kNever;
  for (auto queue = queues_.rbegin(); queue != queues_.rend(); ++queue) {
    for (; queue->paused_until <= now && !queue->frames.empty() && !full && bursts < 2; ++bursts) {
      full = !SendBurst(*queue, now);
    }
    if (queue->paused_until > now || !queue->frames.empty()) {
      next = std::min(next, std::max(queue->paused_until, full ? now + kFullPortInterval : now));
    }
  }
  if (!full) full_since_.reset();
  open_ = next == roce::kNever;
  timer_.Set(clock_.RealTimeOf(next));
  if (records_ != nullptr) Report(now);
}

void PauseGate::Report(roce::Time now) {
  for (size_t priority = 0; priority < roce::kPriorities; ++priority) {
    Queue& queue = queues_[priority];
    const bool waits = (queue.paused_until > now && !queue.frames.empty()) || Backlogged();
    if (waits == std::exchange(queue.reported, waits)) continue;
    PauseRecords::Spell& spell = records_->spells[priority];
    if (waits) spell.since = now;
    spell.until = waits ? roce::kNever : now;
  }
}

uint32_t MegabitsOf(uint32_t interface_index) {
  ethtool_cmd settings{.cmd = ETHTOOL_GSET};
  ifreq request{};
  request.ifr_data = reinterpret_cast<char*>(&settings);
  if (if_indextoname(interface_index, request.ifr_name) == nullptr ||
      ioctl(OpenUdpSocket(AF_INET).get(), SIOCETHTOOL, &request) != 0) {
    return 0;
  }
  const uint32_t megabits = ethtool_cmd_speed(&settings);
  return megabits == static_cast<uint32_t>(SPEED_UNKNOWN) ? 0 : megabits;
}

}  // namespace uroce::pmd
