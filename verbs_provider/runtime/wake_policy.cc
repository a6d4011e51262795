#include "verbs_provider/runtime/wake_policy.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace uroce::verbs_provider {
namespace {

using namespace std::chrono_literals;
using pmd::Attention;
using roce::Duration;
using roce::Time;

// What a thread that has a core does within this time, it does at once.
constexpr Duration kPrompt = 50us;
// Too long for that, and for a round trip through the engine.
constexpr Duration kLate = 200us;
// While the program polls, the lane's thread looks this often whether it still does. A yield this
// long has given the core to a thread that keeps it.
constexpr Duration kTick = 1ms;
constexpr uint32_t kMostDoublings = 8;

// Polls that find nothing for this long give way to threads that have work.
constexpr uint32_t kPollsBeforeYield = 16;
constexpr Duration kYieldAfter = 4us;
// A thread that has lost its core in a yield sleeps instead, since a sleeper is woken at once.
constexpr Duration kNapsAfterLostCore = 100ms;
constexpr uint32_t kWeightOfLostCore = 4;
// A peer that shares the core gets this many turns, however long they take.
constexpr uint32_t kFewestLooks = 4;

constexpr Duration kSpin = 20us;
// Full rings are looked at this often even if nobody rings.
constexpr Duration kBacklogInterval = 20ms;

constexpr int kRightGuessesNeeded = 64;
constexpr size_t kFewRequests = 4;
constexpr int kMostAnswers = 4096;
constexpr int kCostOfSlowAnswer = 8;
constexpr int kCostOfStrandedAck = 1024;
constexpr uint32_t kPostsOfLongBurst = 8;
constexpr int kMostBursts = 1024;
constexpr int kCostOfStrandedBurst = 128;
constexpr int kCostOfPreemptedBurst = 4;

constexpr uint32_t kRequestsPerBatch = 16;
// Waking a reader costs as much as many requests, and it may take this very core.
constexpr uint32_t kRequestsPerWakeUp = 256;

// The ticks of all lanes fall together, so that a thread wakes once for them.
Time NextTick(Time now) {
  return Time((now.time_since_epoch() + kTick + kTick / 2) / kTick * kTick);
}

}  // namespace

bool Backoff::Allows() {
  if (skips_ == 0) return true;
  --skips_;
  return false;
}

void Backoff::OnFailure(uint32_t weight) {
  failures_ = std::min(failures_ + weight, kMostDoublings);
  skips_ = 1U << failures_;
}

bool Guess::trusted() const { return credit_ >= kRightGuessesNeeded; }

bool IsAttended(Time polled_at, Time now) { return now - polled_at < kPrompt; }

bool AttendanceRunsOut(Time polled_at, Time now) { return now - polled_at >= kPrompt / 2; }

WaitPolicy::Pause WaitPolicy::OnEmptyPoll(Time now, const void* cq, bool moved,
                                          bool through_engine) {
  if (moved || empty_polls_ == 0) {
    empty_polls_ = 1;
    came_round_ = false;
    idle_since_ = paused_at_ = now;
    return Pause::kNone;
  }
  // A program that polls many CQs in turn waits only once it comes back to one. The mark moves on
  // ever less often, so that it finds a round of any length.
  came_round_ |= cq == marked_cq_;
  if (std::has_single_bit(++empty_polls_) && !came_round_) marked_cq_ = cq;
  const Duration since_pause = now - paused_at_;
  if (empty_polls_ < kPollsBeforeYield || !came_round_ || since_pause < kYieldAfter) {
    return Pause::kNone;
  }
  const uint32_t polls = std::exchange(empty_polls_, 1);
  came_round_ = false;
  paused_at_ = now;
  // A program that works between its polls is not waiting, and is never put to sleep.
  if (since_pause >= kPrompt * polls / kPollsBeforeYield) return Pause::kYield;
  // A yield does not reach the engine, which Linux schedules in a group of its own.
  const bool waits_for_engine = through_engine && now - idle_since_ > kLate;
  return waits_for_engine || now < naps_until_ ? Pause::kNap : Pause::kYield;
}

// In a crowd, threads that woke in vain would take the core from the one that is to answer them.
Duration WaitPolicy::LongestNap(Time now, bool answer_due) const {
  return answer_due && now < naps_until_ ? kTick : kPrompt;
}

bool WaitPolicy::OnPauseEnded(Time now, Pause pause) {
  const Duration away = now - std::exchange(paused_at_, now);
  if (pause == Pause::kYield && away > kTick) naps_until_ = now + kNapsAfterLostCore;
  return pause == Pause::kYield ? away > kYieldAfter : now < naps_until_;
}

bool WaitPolicy::BeginsAwake(Time now, bool through_engine) {
  wait_began_ = now;
  looks_ = 0;
  return !through_engine && waits_awake_.Allows();
}

bool WaitPolicy::StaysAwake(Time now, bool has_event) {
  const Duration awake = now - wait_began_;
  // On an emulated CPU sleeping takes that long too.
  const bool lost_core = awake > kTick && !(has_event && awake <= 2 * last_sleep_);
  if (++looks_ > 1 && lost_core) {
    waits_awake_.OnFailure(kWeightOfLostCore);
  } else if (has_event) {
    if (looks_ > 1) waits_awake_.OnSuccess();
  } else if (looks_ >= kFewestLooks && awake > kPrompt) {
    waits_awake_.OnFailure();
  } else {
    return true;
  }
  // That excuse wears off, so that sleeping is measured anew.
  last_sleep_ -= last_sleep_ / (1 << kMostDoublings);
  wait_began_ = roce::kNever;
  return false;
}

void WaitPolicy::OnEventRead(Time now) {
  if (wait_began_ != roce::kNever) last_sleep_ = now - std::exchange(wait_began_, roce::kNever);
}

LanePolicy::LanePolicy() : answers_promptly_(kMostAnswers), posts_long_bursts_(kMostBursts) {}

void LanePolicy::OnEmptyCq(Time now) {
  last_poll_ = now;
  in_poll_loop_ = true;
  OnProgramMayBlock();
}

void LanePolicy::OnProgramMayBlock() {
  held_until_ = {};
  held_requests_ = 0;
  if (std::exchange(posts_, 0) >= kPostsOfLongBurst) posts_long_bursts_.OnRight();
}

void LanePolicy::HoldThread(Time now) {
  if (held_until_ == Time()) held_until_ = now + 2 * kPrompt;
}

bool LanePolicy::MustWakeThread(Time next_deadline, bool has_backlog) {
  const bool must = wakes_at_ > Time() && (holds_acks_ || next_deadline < wakes_at_ ||
                                           (has_backlog && !expects_backlog_));
  if (must) wakes_at_ = {};
  return must;
}

bool LanePolicy::OnRequests(Time now, size_t count) {
  if (count > kFewRequests || awaits_answer()) {
    EndWaitForAnswer(now, false);
    return false;
  }
  requested_at_ = now;
  return holds_acks_ = answers_promptly_.trusted();
}

bool LanePolicy::AnswerIsOverdue(Time now) const {
  return awaits_answer() && now - requested_at_ > kPrompt;
}

bool LanePolicy::EndWaitForAnswer(Time now, bool answered) {
  if (!awaits_answer()) return false;
  if (holds_acks_ && now - requested_at_ > kLate) {
    answers_promptly_.OnWrong(kCostOfStrandedAck);
  } else if (answered && !AnswerIsOverdue(now)) {
    answers_promptly_.OnRight();
  } else {
    answers_promptly_.OnNearMiss(kCostOfSlowAnswer);
  }
  requested_at_ = roce::kNever;
  return std::exchange(holds_acks_, false);
}

bool LanePolicy::OnPost(bool may_wait, bool woke_reader) {
  ++posts_;
  posts_are_small_ = may_wait;
  const bool waits = may_wait && posts_long_bursts_.trusted() && !awaits_answer() &&
                     held_requests_ + 1 < (woke_reader ? kRequestsPerWakeUp : kRequestsPerBatch);
  held_requests_ = waits ? held_requests_ + 1 : 0;
  return waits;
}

// A longer run of large packets would only delay the look for a NAK.
uint32_t LanePolicy::PacketsPerBurst() const {
  return posts_are_small_ ? kRequestsPerWakeUp : kRequestsPerWakeUp / 4;
}

// The program is inside a verb, and probably at the same work.
Time LanePolicy::OnLaneBusy(Time now, bool rung) {
  return ticking_ && !rung ? NextTick(now) : AfterNeedlessWake(now);
}

std::optional<Time> LanePolicy::OnThreadWoken(Time now, bool rung, bool cq_armed) {
  wakes_at_ = {};
  if (now < held_until_) return held_until_;
  held_until_ = {};
  if (std::exchange(held_requests_, 0) > 0 && !ProgramPolls(now)) {
    // On a shared core the program has more likely been preempted than turned to other things.
    posts_long_bursts_.OnWrong(shares_core_ ? kCostOfPreemptedBurst : kCostOfStrandedBurst);
  }
  if (cq_armed || !in_poll_loop_ || now - last_poll_ >= kSpin) {
    needless_wakes_ = 0;
  } else if (rung) {
    return AfterNeedlessWake(now);
  }
  return std::nullopt;
}

bool LanePolicy::RunsAgain(Time now, bool moved) {
  // A program that polls may be waiting for this very core.
  if (ProgramPolls(now)) return false;
  const bool spinning = spin_until_ != Time() && spin_until_ != roce::kNever;
  if (moved) {
    if (spinning) spins_.OnSuccess();
    spin_until_ = roce::kNever;
  } else if (spin_until_ == roce::kNever) {
    spin_until_ = spins_.Allows() ? now + kSpin : Time();
  } else if (spinning && now >= spin_until_) {
    spins_.OnFailure();
  }
  return now < spin_until_;
}

Attention LanePolicy::AttentionFor(Time now, bool cq_armed) const {
  return !cq_armed && ProgramPolls(now) ? Attention::kOneSided : Attention::kAnything;
}

Time LanePolicy::PlanSleep(Time now, Attention attention, bool missed, Time next_deadline,
                           bool has_backlog) {
  spin_until_ = {};
  ticking_ = attention == Attention::kOneSided;
  if (ticking_) return NextTick(now);
  if (missed) return now;
  expects_backlog_ = has_backlog;
  return wakes_at_ = std::min(next_deadline, has_backlog ? now + kBacklogInterval : roce::kNever);
}

bool LanePolicy::ProgramPolls(Time now) const { return now - last_poll_ < kTick; }

// The program would have dealt with it. The more often that is so, the longer the sleep.
Time LanePolicy::AfterNeedlessWake(Time now) {
  needless_wakes_ = std::min(needless_wakes_ + 1, kMostDoublings);
  return now + std::min(kSpin * (1 << needless_wakes_) / 4, kTick);
}

}  // namespace uroce::verbs_provider
