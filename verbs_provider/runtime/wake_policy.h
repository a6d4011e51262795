#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "pmd/ipc/rings/doorbell.h"
#include "roce/time.h"

// Who runs the transport, and when. Events and the time go in, and decisions come out: nothing here
// reads a clock, sleeps or touches a ring. wake_policy.cc has every tuned constant.
namespace uroce::verbs_provider {

// What lies between this process and its peers.
struct Surroundings {
  bool through_engine = false;  // Which a yield does not reach, since Linux schedules it apart.
  bool wire_on_few_cores = false;
  bool real_timers = false;  // A peer's ACK timer runs whether or not this process does.
};

// Whether a guess, such as that waiting awake will pay, has been right of late. Each failure in a
// row doubles the chances that go without it.
class Backoff {
 public:
  // Ask once for each chance.
  bool Allows() { return skips_ == 0 || (--skips_, false); }
  void OnSuccess() { failures_ = 0; }
  void OnFailure(uint32_t weight = 1);

 private:
  uint32_t failures_ = 0;
  uint32_t skips_ = 0;
};

// A thread that polls also runs its peers' lanes in this process, unless another attends to them.
bool IsAttended(roce::Time polled_at, roce::Time now);
bool AttendanceRunsOut(roce::Time polled_at, roce::Time now);

// For one thread of the program, whichever CQs it waits for.
class WaitPolicy {
 public:
  enum class Pause : uint8_t { kNone, kYield, kNap };

  void OnCompletions() { empty_polls_ = 0; }
  // `moved` says whether the poll took or sent any frame.
  Pause OnEmptyPoll(roce::Time now, bool moved, const Surroundings& surroundings);
  // A frame ends a nap sooner.
  roce::Duration NapLength(bool awaits_answer) const;

  // Whether ibv_get_cq_event runs the transport for a moment before it blocks.
  bool BeginsAwake(roce::Time now);
  // After each such run. Returns whether to yield and look again.
  bool StaysAwake(roce::Time now, bool has_event);
  void OnWoken(roce::Time now);

 private:
  uint32_t empty_polls_ = 0;
  roce::Time idle_since_{};
  roce::Time paused_at_{};

  Backoff waits_awake_;
  roce::Time wait_began_ = roce::kNever;
  uint32_t looks_ = 0;
  roce::Duration last_sleep_{};
};

// For one lane: when its own thread runs it, and which frames may wait for company.
class LanePolicy {
 public:
  // The program's side.

  void OnEmptyCq(roce::Time now) {
    last_poll_ = now;
    in_poll_loop_ = true;
    held_until_ = {};
  }
  void OnCompletions() { in_poll_loop_ = false; }
  void OnProgramMayBlock() { held_until_ = {}; }
  // Keeps the thread away for a moment, unless the program polls or arms a CQ.
  void HoldThread(roce::Time now);
  // Ends each verb that may leave the thread something to do.
  bool MustWakeThread(roce::Time next_deadline, bool has_backlog);

  // An ACK can wait for the program's answer to the request, so that both reach the peer together.
  // That keeps a peer that polls for the ACK at hand for the answer, which would otherwise have to
  // wake its thread.

  // A burst of requests has come. Returns whether their ACKs wait.
  bool OnRequests(roce::Time now, size_t count);
  bool awaits_answer() const { return requested_at_ != roce::kNever; }
  bool AnswersPromptly() const;
  bool AnswerIsOverdue(roce::Time now) const;
  // The program has posted, or has shown that it won't. Returns whether ACKs have been waiting.
  bool EndWaitForAnswer(roce::Time now, bool answered);

  // The thread's side.

  // The only call that needs no lock: the thread has found it taken. Returns when to try again.
  roce::Time OnLaneBusy(roce::Time now, bool rung, const Surroundings& surroundings);
  // Returns when to try again, or nothing if the thread may run the lane now.
  std::optional<roce::Time> OnThreadWoken(roce::Time now, bool rung, bool cq_armed);
  // After each run of the thread's. Returns when to run again without sleeping, or nothing.
  std::optional<roce::Time> OnThreadRan(roce::Time now, bool moved, size_t frames);
  pmd::Attention AttentionFor(roce::Time now, bool cq_armed) const;
  // `missed` says whether the look after arming found work. Returns when to wake.
  roce::Time PlanSleep(roce::Time now, pmd::Attention attention, bool missed,
                       roce::Time next_deadline, bool has_backlog,
                       const Surroundings& surroundings);

 private:
  roce::Duration BackOff();
  roce::Duration NextTick(const Surroundings& surroundings);

  roce::Time last_poll_{};
  bool in_poll_loop_ = false;
  roce::Time held_until_{};
  // Set while the thread sleeps for longer than it takes to notice things by itself.
  roce::Time wakes_at_{};
  bool expects_backlog_ = false;

  roce::Time requested_at_ = roce::kNever;
  int prompt_answers_ = 0;
  bool holds_acks_ = false;

  // The thread's own.
  bool rung_ = false;
  uint32_t ticks_ = 0;  // For which the program has been polling.
  uint32_t needless_wakes_ = 0;
  uint32_t fruitful_runs_ = 0;
  roce::Time spin_until_{};
  Backoff spins_;
};

}  // namespace uroce::verbs_provider
