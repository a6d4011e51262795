#include "verbs_provider/runtime/progress.h"

#include <poll.h>
#include <sched.h>
#include <sys/syscall.h>

#include <algorithm>

#include "pmd/ipc/os/clock.h"
#include "verbs_provider/runtime/held_signals.h"
#include "verbs_provider/runtime/last_thread.h"

namespace uroce::verbs_provider {
namespace {

using namespace std::chrono_literals;
using pmd::Attention;

// While the program polls, the thread looks this often whether it still does.
constexpr roce::Duration kTick = 1ms;
// Each look interrupts the program. So one that has polled for long is looked at less often,
// unless a peer's ACK timer could run out meanwhile.
constexpr int kTicksPerLongTick = 4;
constexpr uint32_t kTicksBeforeLongOnes = 16;
constexpr roce::Duration kStillPolling = 300us;
// A program whose last poll was empty and this recent is waiting in a loop of polls.
constexpr roce::Duration kInPollLoop = 30us;
constexpr roce::Duration kShortestNap = 10us;
// The thread waits awake for the next request for this long, if that has been paying off.
constexpr roce::Duration kSpin = 20us;
// Full rings are looked at this often even if nobody rings.
constexpr roce::Duration kBacklogInterval = 20ms;
// Nothing is sure to wake the thread when the program closes its descriptors, or has no thread
// left.
constexpr roce::Duration kCheckupInterval = 1s;

// Polls that find nothing for this long give way to processes that have work.
constexpr uint32_t kYieldAfterPolls = 16;
constexpr roce::Duration kYieldAfter = 4us;
// A yield does not reach the engine, which Linux schedules in a group of its own. So a program that
// has waited for it this long sleeps instead. On few cores it does so at once if there is a wire,
// whose round trip takes longer anyway.
constexpr roce::Duration kNapAfter = 50us;
constexpr int kFewCores = 3;
constexpr roce::Duration kLongestPollNap = 50us;
// In a dialogue the first nap outlasts a round trip, since waking in vain delays the answer.
constexpr roce::Duration kLongestNapForAnswer = 500us;
// Each look at a ring takes cache lines from its writer, also some that it has yet to fill. So the
// more frames the last looks have found, the longer the thread lets the next ones gather.
constexpr roce::Duration kGatherPerFrame = 600ns;
constexpr roce::Duration kLongestGather = 8us;
constexpr uint32_t kStreamingLooks = 4;

}  // namespace

int Progress::Start() {
  const HeldSignals signals;
  const auto run = [](void* progress) -> void* {
    static_cast<Progress*>(progress)->Run();
    return nullptr;
  };
  const int error = pthread_create(&thread_, nullptr, run, this);
  started_ = error == 0;
  return error;
}

Progress::~Progress() {
  if (!started_) return;
  stopping_ = true;
  node_.bell().Kick();
  pthread_join(thread_, nullptr);
}

Progress::Pause Progress::Poll(const roce::CompletionQueue& cq) {
  held_until_ = {};
  const bool moved = node_.Progress();
  last_poll_ = node_.now();
  if (!moved) node_.ReleaseAcks();
  HandOver();
  if (!cq.empty()) return Pause::kNone;
  if (moved || empty_polls_ == 0) {
    empty_polls_ = 1;
    idle_since_ = paused_at_ = last_poll_;
    return Pause::kNone;
  }
  const roce::Duration since_pause = last_poll_ - paused_at_;
  if (++empty_polls_ < kYieldAfterPolls || since_pause < kYieldAfter) return Pause::kNone;
  empty_polls_ = 1;
  paused_at_ = last_poll_;
  // A program that works between its polls is not waiting, and is never put to sleep.
  if (since_pause >= kNapAfter || !WaitsForEngine()) return Pause::kYield;
  node_.bell().ArmNap();
  const bool missed = node_.Progress();
  HandOver();
  if (missed) return Pause::kNone;
  const bool first_nap = last_poll_ - idle_since_ < kLongestPollNap;
  return first_nap && node_.InDialogue() ? Pause::kNapForAnswer : Pause::kNap;
}

bool Progress::NapsAtOnce() const {
  cpu_set_t cores;
  return node_.settings().HasWire() && sched_getaffinity(0, sizeof cores, &cores) == 0 &&
         CPU_COUNT(&cores) <= kFewCores;
}

bool Progress::WaitsForEngine() const {
  return node_.SendsThroughEngine() && (naps_at_once_ || last_poll_ - idle_since_ > kNapAfter);
}

void Progress::GiveWay(Pause pause) const {
  if (pause == Pause::kYield) {
    sched_yield();
  } else {
    node_.bell().Nap(pause == Pause::kNap ? kLongestPollNap : kLongestNapForAnswer);
  }
}

void Progress::LookForEvent() {
  node_.bell().Arm(Attention::kNothing);
  if (!node_.Progress()) node_.ReleaseAcks();
}

void Progress::LetProgramBlock() {
  held_until_ = {};
  if (node_.dead()) return;
  node_.bell().Arm(Attention::kAnything);
  if (node_.Progress()) node_.bell().Ring();
  node_.ReleaseAcks();
  HandOver();
}

void Progress::Run() {
  pthread_setname_np(pthread_self(), "uroce");
  pmd::PreferPromptWakeUps();
  pollfd sources[] = {{node_.bell().fd(), POLLIN}, {node_.notice_fd(), POLLIN}};
  auto& [bell, notices] = sources;
  roce::Time checkup_at = pmd::Now() + kCheckupInterval;
  bool checks_up = false;
  while (!stopping_) {
    const bool rung = bell.revents != 0 && node_.bell().Clear();
    std::unique_lock lock(node_.mutex(), std::try_to_lock);
    if (checks_up || notices.revents != 0 || (bell.revents != 0 && !rung)) {
      if (!lock.owns_lock()) lock.lock();
      node_.ReadNotices();
    }
    roce::Time until;
    if (!lock.owns_lock()) {
      // The program is inside a verb, and probably at the same work.
      until = pmd::Now() + (ticks_ > 0 && !rung ? NextTick() : BackOff());
    } else if (node_.dead()) {
      return;
    } else {
      until = TakeTurn(lock, rung);
      lock.unlock();
    }
    if (stopping_) return;
    const roce::Time now = pmd::Now();
    checks_up = now >= checkup_at;
    if (checks_up) {
      // The process exits with its last thread.
      if (IsLastThread()) return;
      until = now;
      checkup_at = now + kCheckupInterval;
    }
    const timespec timeout = pmd::ToTimespec(std::min(until, checkup_at) - now);
    ppoll(sources, std::size(sources), &timeout, nullptr);
  }
}

roce::Duration Progress::BackOff() {
  needless_wakes_ = std::min(needless_wakes_ + 1, 8U);
  return std::min(kShortestNap * (1 << (needless_wakes_ - 1)), kTick);
}

roce::Duration Progress::NextTick() {
  ticks_ = std::min(ticks_ + 1, kTicksBeforeLongOnes);
  const bool timers_are_held = !node_.settings().HasWire() && !node_.terms().real_timeouts;
  return timers_are_held && ticks_ == kTicksBeforeLongOnes ? kTick * kTicksPerLongTick : kTick;
}

// Returns when to wake next, unless the doorbell rings.
roce::Time Progress::TakeTurn(std::unique_lock<std::mutex>& lock, bool rung) {
  wakes_at_ = {};
  node_.ReadClock();
  if (node_.now() < held_until_) return held_until_;
  held_until_ = {};
  if (armed_cqs_ == 0 && empty_polls_ > 0 && ProgramPolledWithin(kInPollLoop)) {
    // The program would have dealt with it. The more often that is so, the longer the nap.
    if (rung) return node_.now() + BackOff();
  } else {
    needless_wakes_ = 0;
    Serve(lock);
  }

  const bool relies_on_program = armed_cqs_ == 0 && ProgramPolledWithin(kStillPolling);
  if (!relies_on_program) node_.RequestWakes();
  node_.bell().Arm(relies_on_program ? Attention::kOneSided : Attention::kAnything);
  const bool missed = node_.Progress();
  if (relies_on_program)
    return node_.now() + (missed && (rung || ticks_ == 0) ? BackOff() : NextTick());
  ticks_ = 0;
  node_.ReleaseAcks();
  if (missed) return node_.now();
  expects_backlog_ = node_.HasBacklog();
  wakes_at_ = std::min(node_.adapter().NextDeadline(),
                       expects_backlog_ ? node_.now() + kBacklogInterval : roce::kNever);
  return wakes_at_;
}

void Progress::Serve(std::unique_lock<std::mutex>& lock) {
  // It stops now and then to read notices, and for the program to get at the mutex.
  const roce::Time leave_at = node_.now() + kTick;
  roce::Time spin_until{};
  bool spinning = false;
  uint32_t fruitful_looks = 0;
  while (!stopping_ && node_.now() < leave_at) {
    const uint64_t taken_before = node_.records_taken();
    const bool moved = node_.Progress();
    // A program that polls may be waiting for this very core.
    if (ProgramPolledWithin(kStillPolling)) return;
    if (moved) {
      if (spinning) spins_.OnSuccess();
      spinning = false;
      spin_until = roce::kNever;
    } else if (spin_until == roce::kNever) {
      if (!spins_.AllowsSpin()) return;
      spinning = true;
      spin_until = node_.now() + kSpin;
    } else if (node_.now() >= spin_until) {
      if (spinning) spins_.OnFailure();
      return;
    }
    fruitful_looks = moved ? fruitful_looks + 1 : 0;
    const auto frames = static_cast<int64_t>(node_.records_taken() - taken_before);
    const roce::Time next_look = node_.now() + std::min(frames * kGatherPerFrame, kLongestGather);
    lock.unlock();
    while (fruitful_looks >= kStreamingLooks && pmd::Now() < next_look) continue;
    lock.lock();
  }
}

}  // namespace uroce::verbs_provider
