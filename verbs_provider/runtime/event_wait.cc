#include "verbs_provider/runtime/event_wait.h"

#include <sched.h>

#include "pmd/ipc/clock.h"

namespace uroce::verbs_provider {
namespace {

constexpr roce::Duration kAwakeFor = std::chrono::microseconds(50);
// A peer that shares the core gets this many turns, however long they take.
constexpr uint32_t kFewestLooks = 4;
// A yield this long has given the core to a program that keeps it. A sleeper would have been woken.
constexpr roce::Duration kLostCore = std::chrono::milliseconds(1);
constexpr uint32_t kWeightOfLostCore = 4;

}  // namespace

std::optional<uint64_t> AwaitEventAwake(Runtime& runtime, const void* channel) {
  Node& node = runtime.node();
  SpinRecord& record = runtime.event_spins();
  std::unique_lock lock(node.mutex());
  // Another thread may destroy the channel's last CQ whenever the mutex is free.
  const auto idle_queue = [&] {
    EventQueue* events = runtime.FindEvents(channel);
    return events != nullptr && events->empty() && !node.dead() ? events : nullptr;
  };
  EventQueue* events = idle_queue();
  // A yield does not reach the engine.
  if (events == nullptr || node.SendsThroughEngine() || !events->Blocks() || !record.AllowsSpin()) {
    return std::nullopt;
  }
  const roce::Time began = pmd::Now();
  std::optional<uint64_t> element;
  for (uint32_t looks = 1; events != nullptr; ++looks) {
    element = events->Intercept([&] { runtime.progress().LookForEvent(); });
    if (looks > 1 && node.now() - began > kLostCore) {
      record.OnFailure(kWeightOfLostCore);
      break;
    }
    if (element) {
      if (looks > 1) record.OnSuccess();
      break;
    }
    if (looks >= kFewestLooks && node.now() - began > kAwakeFor) {
      record.OnFailure();
      break;
    }
    lock.unlock();
    sched_yield();
    lock.lock();
    events = idle_queue();
  }
  runtime.progress().LetProgramBlock();
  return element;
}

}  // namespace uroce::verbs_provider
