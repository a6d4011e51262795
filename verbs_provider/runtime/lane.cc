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
      datapath_(attachment, index, attachment.board.At(slot).counters, std::move(rings), policy_) {}

int Lane::Start() {
  return thread_.Start([this] { RunThread(); });
}

void Lane::Stop() {
  stopping_ = true;
  bell_.Kick();
  thread_.Join();
}

void Lane::MoveTo(LaneGroup& group) {
  std::erase(this->group().lanes, this);
  group.lanes.push_back(this);
  group_ = &group;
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
  HandOver();
  return moved;
}

void Lane::LookForEvent() {
  bell_.Arm(Attention::kNothing);
  if (!datapath_.Run()) datapath_.ReleaseAcks();
}

void Lane::LetProgramBlock() {
  policy_.OnProgramMayBlock();
  if (attachment_.dead()) return;
  bell_.Arm(Attention::kAnything);
  if (datapath_.Run()) bell_.Ring();
  datapath_.ReleaseAcks();
  HandOver();
}

void Lane::AfterPost(bool read_late) {
  if (read_late) [[unlikely]] {
    datapath_.ReadClock();
    policy_.HoldThread(datapath_.now());
  } else {
    datapath_.Transmit();
  }
  datapath_.ReleaseAcks(true);
  HandOver();
}

bool Lane::HasArmedCq() const {
  return std::ranges::any_of(group().lanes, [](const Lane* lane) { return lane->armed_cqs_ > 0; });
}

void Lane::RunThread() {
  for (roce::Time until{}; !stopping_ && !attachment_.dead();) {
    const bool rung = bell_.Sleep(until);
    // To wait for the lock would cost a program that polls a system call in each poll.
    std::unique_lock lock(*this, std::try_to_lock);
    until = lock.owns_lock() ? TakeTurn(lock, rung)
                             : policy_.OnLaneBusy(pmd::Now(), rung, attachment_.surroundings());
  }
}

roce::Time Lane::TakeTurn(std::unique_lock<Lane>& lock, bool rung) {
  datapath_.ReadClock();
  if (const auto later = policy_.OnThreadWoken(datapath_.now(), rung, HasArmedCq())) return *later;
  while (!stopping_) {
    const uint64_t taken = datapath_.records_taken();
    const bool moved = datapath_.Run();
    const std::optional<roce::Time> again =
        policy_.OnThreadRan(datapath_.now(), moved, datapath_.records_taken() - taken);
    if (!again) break;
    const bool waits = *again > datapath_.now();
    lock.unlock();
    while (waits && pmd::Now() < *again) continue;
    lock.lock();
  }

  const Attention attention = policy_.AttentionFor(datapath_.now(), HasArmedCq());
  if (attention == Attention::kAnything) datapath_.outbound().RequestWakes();
  bell_.Arm(attention);
  const bool missed = datapath_.Run();
  if (attention == Attention::kAnything) datapath_.ReleaseAcks();
  return policy_.PlanSleep(datapath_.now(), attention, missed, adapter().NextDeadline(),
                           datapath_.HasBacklog(), attachment_.surroundings());
}

}  // namespace uroce::verbs_provider
