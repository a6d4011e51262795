#include "verbs_provider/runtime/lane.h"

#include "pmd/ipc/os/clock.h"

namespace uroce::verbs_provider {

using pmd::Attention;

Lane::Lane(Attachment& attachment, uint32_t index, uint32_t slot, EngineRings rings,
           LaneGroup& group)
    : attachment_(attachment),
      index_(index),
      bell_(attachment.board.BellOf(slot)),
      group_(&group),
      datapath_(attachment, index, attachment.board.CountersOf(slot), std::move(rings), policy_) {}

void Lane::MoveTo(LaneGroup& group) {
  std::erase(this->group().lanes, this);
  group.lanes.push_back(this);
  group_ = &group;
}

bool Lane::WaitForLock() {
  LaneGroup& awaited = group();
  ++awaited.waiters;
  std::unique_lock lock(awaited.mutex);
  --awaited.waiters;
  return Keep(std::move(lock));
}

bool Lane::IsPolledByOther(roce::Time now) const {
  return poller_.load(std::memory_order_relaxed) != &ThisThread() &&
         IsAttended(polled_at_.load(std::memory_order_relaxed), now);
}

void Lane::NotePoller() {
  const roce::Time now = datapath_.now();
  if (!AttendanceRunsOut(polled_at_.load(std::memory_order_relaxed), now)) return;
  poller_.store(&ThisThread(), std::memory_order_relaxed);
  polled_at_.store(now, std::memory_order_relaxed);
}

bool Lane::Poll() {
  const bool moved = datapath_.Run();
  policy_.OnEmptyCq(datapath_.now());
  if (!moved) datapath_.ReleaseAcks();
  WakeThreadIfNeeded();
  return moved;
}

void Lane::LookForEvent() {
  bell_.Arm(Attention::kNothing);
  if (!datapath_.Run()) datapath_.ReleaseAcks();
}

void Lane::LetProgramBlock() {
  policy_.OnProgramMayBlock();
  if (attachment_.dead()) return;
  datapath_.outbound().RequestWakes();
  bell_.Arm(Attention::kAnything);
  if (datapath_.Run()) bell_.Ring();
  datapath_.ReleaseAcks();
  WakeThreadIfNeeded();
}

void Lane::AfterPost(bool may_wait, bool read_late) {
  if (read_late) [[unlikely]] {
    datapath_.ReadClock();
    policy_.HoldThread(datapath_.now());
  } else if (!policy_.OnPost(may_wait, datapath_.woke_reader())) {
    datapath_.Transmit();
  }
  datapath_.ReleaseAcks(true);
  WakeThreadIfNeeded();
}

bool Lane::HasArmedCq() const {
  return std::ranges::any_of(group().lanes, [](const Lane* lane) { return lane->armed_cqs_ > 0; });
}

roce::Time Lane::TakeTurn(roce::Time& now, bool rung) {
  if (attachment_.dead()) return roce::kNever;
  // To wait for the lock would cost a program that polls a system call in each poll.
  const std::unique_lock lock(*this, std::try_to_lock);
  if (!lock.owns_lock() || group().waiters > 0) return policy_.OnLaneBusy(now = pmd::Now(), rung);
  if (const auto later = policy_.OnThreadWoken(now, rung, HasArmedCq())) return *later;
  const bool moved = datapath_.Run();
  now = datapath_.now();
  if (policy_.RunsAgain(now, moved)) return now;

  const Attention attention = policy_.AttentionFor(datapath_.now(), HasArmedCq());
  if (attention == Attention::kAnything) datapath_.outbound().RequestWakes();
  bell_.Arm(attention);
  const bool missed = datapath_.Run();
  if (attention == Attention::kAnything) datapath_.ReleaseAcks();
  return policy_.PlanSleep(datapath_.now(), attention, missed, datapath_.NextDeadline(),
                           datapath_.HasBacklog());
}

}  // namespace uroce::verbs_provider
