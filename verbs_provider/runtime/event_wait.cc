#include "verbs_provider/runtime/event_wait.h"

#include <sched.h>

#include <cerrno>
#include <optional>

#include "pmd/ipc/os/clock.h"
#include "verbs_provider/runtime/held_signals.h"

namespace uroce::verbs_provider {
namespace {

constexpr roce::Duration kAwakeFor = std::chrono::microseconds(50);
// A peer that shares the core gets this many turns, however long they take.
constexpr uint32_t kFewestLooks = 4;
// A yield this long has given the core to a program that keeps it. A sleeper would have been woken.
constexpr roce::Duration kLostCore = std::chrono::milliseconds(1);
constexpr uint32_t kWeightOfLostCore = 4;

// Null if there is nothing to wait for. Another thread may destroy the channel's last CQ whenever
// the mutex is free.
EventQueue* IdleQueue(Runtime& runtime, const void* channel) {
  EventQueue* events = runtime.FindEvents(channel);
  return events != nullptr && events->empty() && !runtime.node().dead() ? events : nullptr;
}

bool IsWorthASpin(Runtime& runtime, const void* channel) {
  const std::lock_guard lock(runtime.node().mutex());
  const EventQueue* events = IdleQueue(runtime, channel);
  // A yield does not reach the engine.
  if (events == nullptr || runtime.node().SendsThroughEngine() || !events->Blocks()) return false;
  if (runtime.event_spins().AllowsSpin()) return true;
  runtime.event_sleeps().OnSleep(pmd::Now());
  return false;
}

std::optional<uint64_t> Spin(Runtime& runtime, const void* channel) {
  Node& node = runtime.node();
  SpinRecord& record = runtime.event_spins();
  const roce::Time began = pmd::Now();
  std::optional<uint64_t> element;
  std::unique_lock lock(node.mutex());
  for (uint32_t looks = 1; EventQueue* events = IdleQueue(runtime, channel); ++looks) {
    element = events->Intercept([&] { runtime.progress().LookForEvent(); });
    const roce::Duration awake = node.now() - began;
    if (looks > 1 && awake > kLostCore && !(element && runtime.event_sleeps().Excuses(awake))) {
      record.OnFailure(kWeightOfLostCore);
      break;
    }
    if (element) {
      if (looks > 1) record.OnSuccess();
      break;
    }
    if (looks >= kFewestLooks && awake > kAwakeFor) {
      record.OnFailure();
      break;
    }
    lock.unlock();
    sched_yield();
    lock.lock();
  }
  runtime.progress().LetProgramBlock();
  return element;
}

}  // namespace

int AwaitEventAwake(Runtime& runtime, const void* channel, uint64_t& element) {
  if (!IsWorthASpin(runtime, channel)) return EAGAIN;
  // A handler that ran during the spin would go unnoticed, and the read would block.
  const HeldSignals signals;
  const std::optional<uint64_t> intercepted = Spin(runtime, channel);
  if (!intercepted) return signals.Interrupt() ? EINTR : EAGAIN;
  element = *intercepted;
  return 0;
}

}  // namespace uroce::verbs_provider
