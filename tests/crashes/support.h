#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "tests/verbs/fixture.h"
#include "tests/verbs/support/child.h"

namespace uroce::tests {

// Runs `body` in a child that gives up after a generous time. Returns what Child::Wait() does: 0 if
// no expectation failed.
int InChild(const std::function<void()>& body);

// A thread that has gone to sleep in `call` by the time that the constructor returns.
class Sleeper {
 public:
  explicit Sleeper(const std::function<int()>& call);

  pthread_t handle() { return thread_.native_handle(); }
  // What the call returned. Ends the process if it never does.
  int Result();

 private:
  std::atomic<pid_t> id_ = 0;
  std::atomic<bool> returned_ = false;
  int result_ = 0;
  std::jthread thread_;
};

// Waits for a completion event and acknowledges it. Returns what ibv_get_cq_event does.
int TakeCqEvent(ibv_comp_channel* channel);

// Sends from `a` to `b`, and returns whether all of it arrived.
bool Delivers(const Pair& pair);

}  // namespace uroce::tests
