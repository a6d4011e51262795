#pragma once

#include <pthread.h>

#include <atomic>

#include "verbs_provider/runtime/node.h"
#include "verbs_provider/runtime/spin_record.h"

namespace uroce::verbs_provider {

// Decides who runs the transport. A program that polls a CQ does it inline. When it doesn't, a
// thread that otherwise sleeps takes over.
class Progress {
 public:
  explicit Progress(Node& node) : node_(node) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Returns 0 or an errno.
  int Start();

  // The program's side. All of these need the node's mutex.

  // For a poll that found its CQ empty. Returns what to pass to GiveWay() once the mutex is free.
  enum class Pause : uint8_t { kNone, kYield, kNap, kNapForAnswer };
  Pause Poll(const roce::CompletionQueue& cq);
  void GiveWay(Pause pause) const;
  void OnCompletionsTaken() { empty_polls_ = 0; }
  void OnCqArmed() {
    ++armed_cqs_;
    LetProgramBlock();
  }
  void OnCqDisarmed() { --armed_cqs_; }
  // For a program that waits awake for an event. Nothing wakes the thread until LetProgramBlock().
  void LookForEvent();
  // From here on every frame wakes the thread.
  void LetProgramBlock();
  // Keeps the thread from the transport for a while, unless the program polls or arms a CQ.
  void HoldThread(roce::Duration time) {
    if (held_until_ == roce::Time()) held_until_ = node_.now() + time;
  }
  // Ends a verb that may have left the thread something to do.
  void HandOver() {
    if (wakes_at_ > roce::Time() &&
        (node_.HoldsAcks() || node_.adapter().NextDeadline() < wakes_at_ ||
         (node_.HasBacklog() && !expects_backlog_))) {
      wakes_at_ = {};
      node_.bell().Kick();
    }
  }

 private:
  bool NapsAtOnce() const;
  void Run();
  roce::Time TakeTurn(std::unique_lock<std::mutex>& lock, bool rung);
  void Serve(std::unique_lock<std::mutex>& lock);
  bool ProgramPolledWithin(roce::Duration time) const { return node_.now() - last_poll_ < time; }
  roce::Duration BackOff();
  roce::Duration NextTick();
  bool WaitsForEngine() const;

  Node& node_;
  const bool naps_at_once_ = NapsAtOnce();
  pthread_t thread_{};
  bool started_ = false;
  std::atomic<bool> stopping_ = false;

  roce::Time last_poll_{};
  roce::Time idle_since_{};
  roce::Time paused_at_{};
  roce::Time held_until_{};
  uint32_t empty_polls_ = 0;
  uint32_t armed_cqs_ = 0;
  // Set while the thread sleeps for longer than it takes to notice things by itself.
  roce::Time wakes_at_{};
  bool expects_backlog_ = false;

  // The thread's own.
  uint32_t ticks_ = 0;  // For which the program has been polling.
  uint32_t needless_wakes_ = 0;
  SpinRecord spins_;
};

}  // namespace uroce::verbs_provider
