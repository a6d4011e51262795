#include "verbs_provider/runtime/wake_policy.h"

#include <cstdlib>
#include <cstring>
#include <utility>

namespace uroce::verbs_provider {
namespace {

using namespace std::chrono_literals;
using pmd::Attention;
using roce::Duration;
using roce::Time;

bool OffNow(const char* name) {
  const char* off = std::getenv("UROCE_OFF");
  return off != nullptr && std::strstr(off, name) != nullptr;
}
#define OFF(name)                         \
  ([] {                                   \
    static const bool off = OffNow(name); \
    return off;                           \
  }())

// What a thread that has a core does within this time, it does at once.
constexpr Duration kPrompt = 50us;
// While the program polls, the lane's thread looks this often whether it still does.
constexpr Duration kTick = 1ms;
constexpr uint32_t kMostDoublings = 8;

// Polls that find nothing for this long give way to threads that have work.
constexpr uint32_t kPollsBeforeYield = 16;
constexpr Duration kYieldAfter = 4us;
constexpr Duration kNapForAnswer = 500us;
// A peer that shares the core gets this many turns, however long they take.
constexpr uint32_t kFewestLooks = 4;
constexpr uint32_t kWeightOfLostCore = 4;

constexpr Duration kStillPolling = 300us;
constexpr Duration kInPollLoop = 30us;
constexpr Duration kShortestSleep = 10us;
constexpr Duration kSpin = 20us;
constexpr Duration kHold = 100us;
// Each tick interrupts the program, so one that has polled for long gets fewer.
constexpr int kTicksPerLongTick = 4;
constexpr uint32_t kTicksBeforeLongOnes = 16;
// Full rings are looked at this often even if nobody rings.
constexpr Duration kBacklogInterval = 20ms;
// Each look at a ring takes cache lines from its writer, also some that it has yet to fill. So the
// more frames the last looks have found, the longer the thread lets the next ones gather.
constexpr Duration kGatherPerFrame = 600ns;
constexpr Duration kLongestGather = 8us;
constexpr uint32_t kStreamingRuns = 4;

// A wrong guess leaves an ACK to the next tick. So ACKs wait only after many prompt answers, and
// each such tick takes a thousand more to make up for.
constexpr size_t kFewRequests = 4;
constexpr Duration kHarmfulWait = 200us;
constexpr int kAnswersToHold = 64;
constexpr int kMostAnswers = 4096;
constexpr int kCostOfMiss = 8;
constexpr int kCostOfHarm = 1024;

}  // namespace

void Backoff::OnFailure(uint32_t weight) {
  failures_ = std::min(failures_ + weight, kMostDoublings);
  skips_ = 1U << failures_;
}

bool IsAttended(Time polled_at, Time now) { return now - polled_at < kPrompt; }

bool AttendanceRunsOut(Time polled_at, Time now) { return now - polled_at >= kPrompt / 2; }

WaitPolicy::Pause WaitPolicy::OnEmptyPoll(Time now, bool moved, const Surroundings& surroundings) {
  if (moved || empty_polls_ == 0) {
    empty_polls_ = 1;
    idle_since_ = paused_at_ = now;
    return Pause::kNone;
  }
  const Duration since_pause = now - paused_at_;
  if (++empty_polls_ < kPollsBeforeYield || since_pause < kYieldAfter) return Pause::kNone;
  empty_polls_ = 1;
  paused_at_ = now;
  // A program that works between its polls is not waiting, and is never put to sleep.
  if (since_pause >= kPrompt || !surroundings.through_engine || OFF("nap,")) return Pause::kYield;
  return (surroundings.wire_on_few_cores && !OFF("atonce")) || now - idle_since_ > kPrompt
             ? Pause::kNap
             : Pause::kYield;
}

// The first nap for an answer outlasts a round trip, since waking in vain would delay it.
Duration WaitPolicy::NapLength(bool awaits_answer) const {
  return awaits_answer && !OFF("longnap") && paused_at_ - idle_since_ < kPrompt ? kNapForAnswer
                                                                                : kPrompt;
}

bool WaitPolicy::BeginsAwake(Time now) {
  wait_began_ = now;
  looks_ = 0;
  return !OFF("awake") && waits_awake_.Allows();
}

bool WaitPolicy::StaysAwake(Time now, bool has_event) {
  const Duration awake = now - wait_began_;
  // A yield this long has given the core to a thread that keeps it, where a sleeper would have been
  // woken. But on an emulated CPU sleeping takes as long.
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
  // An excuse wears off, so that sleeping is measured anew.
  last_sleep_ -= last_sleep_ / 128;
  wait_began_ = roce::kNever;
  return false;
}

void WaitPolicy::OnWoken(Time now) {
  if (wait_began_ != roce::kNever) last_sleep_ = now - std::exchange(wait_began_, roce::kNever);
}

void LanePolicy::HoldThread(Time now) {
  if (held_until_ == Time()) held_until_ = now + kHold;
}

bool LanePolicy::MustWakeThread(Time next_deadline, bool has_backlog) {
  const bool must = wakes_at_ > Time() && (holds_acks_ || next_deadline < wakes_at_ ||
                                           (has_backlog && !expects_backlog_));
  if (must) wakes_at_ = {};
  return must;
}

bool LanePolicy::OnRequests(Time now, size_t count) {
  if (count > kFewRequests || awaits_answer() || OFF("ackdelay")) {
    EndWaitForAnswer(now, false);
    return false;
  }
  requested_at_ = now;
  return holds_acks_ = AnswersPromptly();
}

bool LanePolicy::AnswersPromptly() const { return prompt_answers_ >= kAnswersToHold; }

bool LanePolicy::AnswerIsOverdue(Time now) const {
  return awaits_answer() && now - requested_at_ > kPrompt;
}

bool LanePolicy::EndWaitForAnswer(Time now, bool answered) {
  if (!awaits_answer()) return false;
  if (holds_acks_ && now - requested_at_ > kHarmfulWait) {
    prompt_answers_ -= kCostOfHarm;
  } else if (answered && !AnswerIsOverdue(now)) {
    prompt_answers_ = std::min(prompt_answers_ + 1, kMostAnswers);
  } else if (prompt_answers_ > 0) {
    prompt_answers_ = std::max(prompt_answers_ - kCostOfMiss, 0);
  }
  requested_at_ = roce::kNever;
  return std::exchange(holds_acks_, false);
}

// The program is inside a verb, and probably at the same work.
Time LanePolicy::OnLaneBusy(Time now, bool rung, const Surroundings& surroundings) {
  return now + (ticks_ > 0 && !rung ? NextTick(surroundings) : BackOff());
}

std::optional<Time> LanePolicy::OnThreadWoken(Time now, bool rung, bool cq_armed) {
  wakes_at_ = {};
  if (now < held_until_) return held_until_;
  held_until_ = spin_until_ = {};
  rung_ = rung;
  fruitful_runs_ = 0;
  if (cq_armed || !in_poll_loop_ || now - last_poll_ >= kInPollLoop) {
    needless_wakes_ = 0;
  } else if (rung && !OFF("needless")) {
    // The program would have dealt with it. The more often that is so, the longer the sleep.
    return now + BackOff();
  }
  return std::nullopt;
}

std::optional<Time> LanePolicy::OnThreadRan(Time now, bool moved, size_t frames) {
  // A program that polls may be waiting for this very core.
  if (now - last_poll_ < kStillPolling) return std::nullopt;
  const bool spinning = spin_until_ != Time();
  if (moved) {
    if (spinning) spins_.OnSuccess();
    spin_until_ = {};
    if (++fruitful_runs_ < kStreamingRuns || OFF("gather")) return now;
    return now + std::min<Duration>(frames * kGatherPerFrame, kLongestGather);
  }
  if (std::exchange(fruitful_runs_, 0) > 0 && !OFF("spin") && spins_.Allows())
    spin_until_ = now + kSpin;
  if (now < spin_until_) return now;
  if (spinning) spins_.OnFailure();
  return std::nullopt;
}

Attention LanePolicy::AttentionFor(Time now, bool cq_armed) const {
  return !cq_armed && now - last_poll_ < kStillPolling ? Attention::kOneSided
                                                       : Attention::kAnything;
}

Time LanePolicy::PlanSleep(Time now, Attention attention, bool missed, Time next_deadline,
                           bool has_backlog, const Surroundings& surroundings) {
  if (attention == Attention::kOneSided) {
    return now + (missed && (rung_ || ticks_ == 0) && !OFF("missed") ? BackOff()
                                                                     : NextTick(surroundings));
  }
  ticks_ = 0;
  if (missed) return now;
  expects_backlog_ = has_backlog;
  return wakes_at_ = std::min(next_deadline, has_backlog ? now + kBacklogInterval : roce::kNever);
}

Duration LanePolicy::BackOff() {
  needless_wakes_ = std::min(needless_wakes_ + 1, kMostDoublings);
  return std::min(kShortestSleep * (1 << (needless_wakes_ - 1)), kTick);
}

Duration LanePolicy::NextTick(const Surroundings& surroundings) {
  ticks_ = std::min(ticks_ + 1, kTicksBeforeLongOnes);
  const bool is_long =
      !surroundings.real_timers && ticks_ == kTicksBeforeLongOnes && !OFF("longtick");
  return is_long ? kTick * kTicksPerLongTick : kTick;
}

}  // namespace uroce::verbs_provider
