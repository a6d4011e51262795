#include "verbs_provider/runtime/polling.h"

#include <sched.h>

#include <bit>

#include "pmd/ipc/os/clock.h"

namespace uroce::verbs_provider {
namespace {

using Pause = WaitPolicy::Pause;

// It has no destructor, since programs call verbs while their threads end.
struct Waiter {
  WaitPolicy policy;
  uint32_t polled_lanes = 0;  // Since the last pause, as bits.
};

constinit thread_local Waiter this_waiter;

// Calls `visit(lane)` for each lane that has a bit.
template <typename Visit>
void ForEachLane(Lanes& lanes, uint32_t bits, Visit visit) {
  const auto all = lanes.all();
  for (bits &= (1U << all.size()) - 1; bits != 0; bits &= bits - 1) {
    visit(*all[std::countr_zero(bits)]);
  }
}

// Runs the lanes that no other thread runs. Returns whether anything moved.
bool PollUnattended(Lanes& lanes, uint32_t bits, roce::Time now) {
  bool moved = false;
  ForEachLane(lanes, bits, [&](Lane& lane) {
    if (lane.IsPolledByOther(now)) return;
    const std::unique_lock lock(lane, std::try_to_lock);
    if (lock.owns_lock()) moved |= lane.Poll();
  });
  return moved;
}

// The lanes of this process that the lanes of a group send to.
uint32_t PeersOf(const LaneGroup& group) {
  uint32_t peers = 0;
  for (Lane* member : group.lanes) peers |= member->datapath().outbound().siblings();
  return peers;
}

// A peer in this process would otherwise have to wait for its lane's thread.
bool PollWithPeers(Lanes& lanes, Lane& lane) {
  bool moved = false;
  for (Lane* member : lane.group().lanes) {
    moved |= member->Poll();
    member->NotePoller();
  }
  if (moved || !PollUnattended(lanes, PeersOf(lane.group()), lane.datapath().now())) return moved;
  for (Lane* member : lane.group().lanes) member->Poll();
  return true;
}

}  // namespace

void PollForCompletions(Lanes& lanes, const LaneUse& use, const roce::CompletionQueue& cq,
                        std::unique_lock<Lane>& lock) {
  Lane& lane = *lock.mutex();
  const bool moved = PollWithPeers(lanes, lane);
  if (!cq.empty()) return;
  Waiter& waiter = this_waiter;
  waiter.polled_lanes |= 1U << lane.index();
  const roce::Time now = lane.datapath().now();
  const Pause pause = waiter.policy.OnEmptyPoll(now, &cq, moved, lanes.through_engine());
  if (pause == Pause::kNone) return;

  const uint32_t others = std::exchange(waiter.polled_lanes, 0) & ~(1U << lane.index());
  uint32_t awaited = others | PeersOf(lane.group());
  if (pause == Pause::kNap) {
    for (Lane* member : lane.group().lanes) awaited |= 1U << member->index();
    lane.bell().ArmNap(awaited);
    if (PollWithPeers(lanes, lane) || PollUnattended(lanes, others, now)) {
      return;
    }
  }
  const bool answer_due = others == 0 && lane.adapter().NextDeadline() != roce::kNever;
  // A handler that destroyed the CQ now would leave this call nothing to return to.
  const DeferredSignals signals;
  lock.unlock();
  pause == Pause::kNap ? lane.bell().Nap(awaited, now + waiter.policy.LongestNap(now, answer_due))
                       : static_cast<void>(sched_yield());
  // By now a peer may have answered and disconnected. The program must learn it in that order.
  lock = use.Lock();
  lock.mutex()->policy().SetSharesCore(waiter.policy.OnPauseEnded(pmd::Now(), pause));
  if (cq.empty() && PollWithPeers(lanes, *lock.mutex())) waiter.policy.OnCompletions();
}

void OnCompletionsTaken(Lane& lane) {
  this_waiter.policy.OnCompletions();
  lane.policy().OnCompletions();
}

int AwaitEventAwake(Lanes& lanes, EventQueue& events, uint64_t& element) {
  WaitPolicy& policy = this_waiter.policy;
  // A handler that ran meanwhile would go unnoticed, and the read would block.
  const DeferredSignals signals;
  if (!policy.BeginsAwake(pmd::Now(), lanes.through_engine()) || !events.Blocks() ||
      !events.BeginIntercepting()) {
    return EAGAIN;
  }
  const uint32_t bits = events.lanes();
  const auto for_each = [&](void (Lane::*action)(), bool with_peers) {
    ForEachLane(lanes, bits, [&](Lane& lane) {
      const std::lock_guard lock(lane);
      const uint32_t peers = lane.datapath().outbound().siblings() & ~bits;
      if (with_peers && peers != 0) PollUnattended(lanes, peers, pmd::Now());
      (lane.*action)();
      lane.NotePoller();
    });
  };
  while (true) {
    for_each(&Lane::LookForEvent, true);
    if (!policy.StaysAwake(pmd::Now(), !events.intercepting())) break;
    sched_yield();
  }
  for_each(&Lane::LetProgramBlock, false);
  const std::optional<uint64_t> intercepted = events.EndIntercepting();
  if (!intercepted) return signals.Interrupt() ? EINTR : EAGAIN;
  element = *intercepted;
  return 0;
}

void OnEventRead() { this_waiter.policy.OnEventRead(pmd::Now()); }

}  // namespace uroce::verbs_provider
