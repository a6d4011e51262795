// Priority flow control: a switch counts what it holds by the edge that it came over, and pauses
// that edge when it is too much.

#include <bit>

#include "roce/wire/pause.h"
#include "sim/fabric/network.h"

namespace uroce::sim::fabric {
namespace {

constexpr uint16_t kMostQuanta = 0xFFFF;
constexpr uint32_t kPauseFrameBytes = 60;

uint32_t TargetOf(uint32_t edge, uint32_t priority) {
  return edge * uint32_t{roce::kPriorities} + priority;
}

}  // namespace

// What can come once a frame has crossed the threshold: that frame, one that holds the pause frame
// up, other priorities' pause frames, a round trip of the link, and a frame that has just begun.
uint64_t Network::HeadroomFor(const Edge& edge) const {
  if (config_.headroom) return *config_.headroom;
  const double round_trip = 2 * Seconds(edge.delay + config_.latency);
  const uint64_t frame = std::min(edge.mtu + roce::kEthernetBytes, roce::kMaxFrameBytes);
  return std::min(static_cast<uint64_t>(round_trip * static_cast<double>(edge.rate) / 8) +
                      3 * (frame + roce::kWireOverheadBytes) +
                      roce::kPriorities * (kPauseFrameBytes + roce::kWireOverheadBytes),
                  kMaxBufferBytes);
}

Picos Network::PauseTime(uint32_t edge) const {
  return kMostQuanta * ports_[edge].serializer.TimeFor(roce::kBitsPerPauseQuantum / 8);
}

bool Network::MayResume(const Port& ingress, const Intake& intake, uint64_t used) const {
  if (intake.headroom_bytes != 0) return false;
  return intake.shared_bytes == 0 ||
         intake.shared_bytes + 2 * uint64_t{ingress.max_frame_bytes} <= PauseThreshold(used);
}

bool Network::AdmitToHeadroom(Port& egress, const Frame& frame) {
  Port& ingress = ports_[frame.ingress];
  const uint32_t priority = frame.priority();
  Intake& intake = intakes_[Index(frame.ingress, priority)];
  if (!std::exchange(intake.stopping, true)) {
    ingress.stopped_at[priority] = events_.now();
    Announce(frame.ingress, priority);
  }
  if (intake.headroom_bytes + frame.bytes > ingress.headroom) {
    ++egress.drops.headroom;
    return false;
  }
  intake.headroom_bytes += frame.bytes;
  return true;
}

void Network::ResumeIfDrained(uint32_t edge, uint32_t priority) {
  Intake& intake = intakes_[Index(edge, priority)];
  if (!MayResume(ports_[edge], intake, SwitchAt(ports_[edge].to).used_bytes)) return;
  intake.stopping = false;
  Announce(edge, priority);
}

// Tells the start of the edge whether to pause, with the next frame that goes the other way.
void Network::Announce(uint32_t edge, uint32_t priority) {
  Intake& intake = intakes_[Index(edge, priority)];
  if (intake.stopping) {
    const Picos due = ports_[edge].renew_at[priority] = events_.now() + PauseTime(edge) / 2;
    if (!std::exchange(intake.renewing, true)) {
      events_.Push(due, EventKind::kRenewPause, TargetOf(edge, priority));
    }
  }
  // No route leads back out of the port that a frame came in by, so this one is not being served.
  ports_[Reverse(edge)].to_announce |= BitOf(priority);
  Serve(Reverse(edge));
}

bool Network::OnRenewPause(uint32_t edge, uint32_t priority) {
  Intake& intake = intakes_[Index(edge, priority)];
  const Picos due = ports_[edge].renew_at[priority];
  if (intake.stopping && due > events_.now()) {
    events_.Push(due, EventKind::kRenewPause, TargetOf(edge, priority));
    return false;
  }
  intake.renewing = false;
  // A dynamic threshold may have risen meanwhile.
  if (intake.stopping) ResumeIfDrained(edge, priority);
  if (intake.stopping) Announce(edge, priority);
  return intake.stopping;
}

void Network::SendPauseFrame(uint32_t edge) {
  Port& port = ports_[edge];
  Port& ingress = ports_[Reverse(edge)];
  const uint32_t priority = std::countr_zero(port.to_announce);
  port.to_announce ^= BitOf(priority);
  const bool pause = intake(Reverse(edge), priority).stopping;
  if (pause) {
    ++ingress.pauses;
    ++pauses_;
  }
  if (port.watched) {
    roce::Pause content{.priorities = BitOf(priority)};
    content.quanta[priority] = pause ? kMostQuanta : 0;
    Record(edge, roce::BuildPauseFrame(MacOf(port.from), content));
  }
  Occupy(port, kPauseFrameBytes);
  events_.Push(port.busy_until + port.delay, pause ? EventKind::kPause : EventKind::kResume,
               TargetOf(Reverse(edge), priority));
}

// Pause frames are never lost and are renewed in time, so none runs out.
void Network::OnPauseFrame(uint32_t edge, uint32_t priority, bool pause) {
  Port& port = ports_[edge];
  port.paused_before = port.PausedTime(events_.now());
  port.paused_since = events_.now();
  port.paused &= static_cast<uint8_t>(~BitOf(priority));
  if (pause) port.paused |= BitOf(priority);
}

}  // namespace uroce::sim::fabric
