#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "pmd/ipc/rings/doorbell.h"
#include "roce/time.h"

// Who runs the transport, and when. Events and the time go in, and decisions come out: nothing here
// reads a clock, sleeps or touches a ring.
namespace uroce::verbs_provider {

// Whether waiting awake has paid of late. Each failure in a row doubles the waits that go without.
class Backoff {
 public:
  // Ask once for each wait.
  bool Allows();
  void OnSuccess() { failures_ = 0; }
  void OnFailure(uint32_t weight = 1);

 private:
  uint32_t failures_ = 0;
  uint32_t skips_ = 0;
};

// How often a guess about the program has been right of late. A wrong one leaves ACKs or requests
// to the next tick, so it takes many right ones to be trusted, and to make up for a wrong one.
class Guess {
 public:
  explicit Guess(int most_credit) : most_credit_(most_credit) {}

  bool trusted() const;
  void OnRight() { credit_ = std::min(credit_ + 1, most_credit_); }
  void OnWrong(int cost) { credit_ -= cost; }
  // For a miss that has done no harm, and so runs up no debt.
  void OnNearMiss(int cost) { credit_ -= std::clamp(credit_, 0, cost); }

 private:
  int most_credit_;
  int credit_ = 0;
};

// A thread that polls also runs its peers' lanes in this process, unless another attends to them.
bool IsAttended(roce::Time polled_at, roce::Time now);
bool AttendanceRunsOut(roce::Time polled_at, roce::Time now);

// For one thread of the program, whichever CQs it waits for.
class WaitPolicy {
 public:
  enum class Pause : uint8_t { kNone, kYield, kNap };

  void OnCompletions() { empty_polls_ = 0; }
  // `cq` only tells CQs apart. `moved` says whether the poll took or sent any frame.
  Pause OnEmptyPoll(roce::Time now, const void* cq, bool moved, bool through_engine);
  // A frame on the lane ends a nap sooner. `answer_due` says that one is coming, on the only lane
  // that the thread polls.
  roce::Duration LongestNap(roce::Time now, bool answer_due) const;
  // Returns whether other threads have had the core meanwhile.
  bool OnPauseEnded(roce::Time now, Pause pause);

  // Whether ibv_get_cq_event runs the transport for a moment before it blocks.
  bool BeginsAwake(roce::Time now, bool through_engine);
  // After each such run. Returns whether to yield and look again.
  bool StaysAwake(roce::Time now, bool has_event);
  void OnEventRead(roce::Time now);

 private:
  uint32_t empty_polls_ = 0;
  const void* marked_cq_ = nullptr;
  bool came_round_ = false;
  roce::Time idle_since_{};
  roce::Time paused_at_{};
  roce::Time naps_until_{};

  Backoff waits_awake_;
  roce::Time wait_began_ = roce::kNever;
  uint32_t looks_ = 0;
  roce::Duration last_sleep_{};
};

// For one lane: when its thread runs it, and which frames may wait for company.
class LanePolicy {
 public:
  LanePolicy();

  // The program's side.

  void OnEmptyCq(roce::Time now);
  void OnCompletions() { in_poll_loop_ = false; }
  void OnProgramMayBlock();
  void SetSharesCore(bool shares) { shares_core_ = shares; }
  // Keeps the thread away for a moment, unless the program polls or arms a CQ.
  void HoldThread(roce::Time now);
  // Ends each verb that may leave the thread something to do.
  bool MustWakeThread(roce::Time next_deadline, bool has_backlog);

  // An ACK can wait for the program's answer to the request, so that both reach the peer together.
  // That keeps a peer that polls for the ACK at hand for the answer, which would otherwise have to
  // wake its thread.

  // So many requests have come together. Returns whether their ACKs wait.
  bool OnRequests(roce::Time now, size_t count);
  bool awaits_answer() const { return requested_at_ != roce::kNever; }
  bool AnswerIsOverdue(roce::Time now) const;
  // The program has posted, or has shown that it won't. Returns whether ACKs have been waiting.
  bool EndWaitForAnswer(roce::Time now, bool answered);

  // In a burst of posts, small requests can wait for the next ones, and share the cost of leaving.

  // `may_wait` says whether the request is small, and others of its QP are on their way.
  // `woke_reader` says whether the last frames found their reader asleep. Returns whether it waits.
  bool OnPost(bool may_wait, bool woke_reader);
  bool holds_requests() const { return held_requests_ > 0; }
  // How many packets a link gets before the rings are read again.
  uint32_t PacketsPerBurst() const;

  // The thread's side.

  // The only call that needs no lock: the thread has found it taken. Returns when to try again.
  roce::Time OnLaneBusy(roce::Time now, bool rung);
  // Returns when to try again, or nothing if the thread may run the lane now.
  std::optional<roce::Time> OnThreadWoken(roce::Time now, bool rung, bool cq_armed);
  // After each run of the thread's. It waits awake for the next frame while that pays.
  bool RunsAgain(roce::Time now, bool moved);
  pmd::Attention AttentionFor(roce::Time now, bool cq_armed) const;
  // `missed` says whether the look after arming found work. Returns when to wake.
  roce::Time PlanSleep(roce::Time now, pmd::Attention attention, bool missed,
                       roce::Time next_deadline, bool has_backlog);

 private:
  bool ProgramPolls(roce::Time now) const;
  roce::Time AfterNeedlessWake(roce::Time now);

  roce::Time last_poll_{};
  bool in_poll_loop_ = false;
  bool shares_core_ = false;
  roce::Time held_until_{};
  // Set while the thread sleeps for longer than a tick.
  roce::Time wakes_at_{};
  bool expects_backlog_ = false;

  roce::Time requested_at_ = roce::kNever;
  Guess answers_promptly_;
  bool holds_acks_ = false;

  uint32_t posts_ = 0;  // In this burst.
  bool posts_are_small_ = false;
  uint32_t held_requests_ = 0;
  Guess posts_long_bursts_;

  // The thread's own.
  bool ticking_ = false;
  uint32_t needless_wakes_ = 0;
  // Zero while it doesn't wait awake, and kNever while its runs find work.
  roce::Time spin_until_{};
  Backoff spins_;
};

}  // namespace uroce::verbs_provider
