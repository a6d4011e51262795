#include "verbs_provider/calls/watched_call.h"

#include <csignal>
#include <cstdlib>
#include <map>
#include <thread>

#include "roce/mix.h"
#include "verbs_provider/calls/journal.h"
#include "verbs_provider/process/kept_errno.h"
#include "verbs_provider/process/mutex.h"
#include "verbs_provider/process/uncancellable.h"

namespace uroce::verbs_provider {
namespace {

using pmd::CallFault;

constexpr char kNameVariable[] = "UROCE_PROCESS";
// The second shows that a loop has something to undo when a call fails.
constexpr uint64_t kJournalledCallsOfASite = 2;
constexpr uint64_t kMaxStrikeRecords = 64;
constexpr uint32_t kMaxObjectRecords = 200'000;

// It outlasts the engine, so that calls are counted across closing and opening the device.
struct CallWatch {
  Mutex mutex;
  pmd::FaultsChanged faults{};
  StrikeReporter* report = nullptr;
  std::map<uint64_t, uint64_t> calls_of_faults;
  std::map<std::string_view, uint64_t> calls_of_verbs;
  std::map<uint32_t, uint64_t> calls_of_sites;
  uint64_t strikes = 0;
  StackDepot stacks;
  std::map<const Stack*, PlacedStack> places;
  std::atomic<uint32_t> object_records = 0;
};

CallWatch*& TheCallWatch() {
  static CallWatch* watch = [] {
    // A child counts afresh, and another thread may have held the mutex.
    pthread_atfork(nullptr, nullptr, [] { TheCallWatch() = new CallWatch; });
    return new CallWatch;
  }();
  return watch;
}

constinit thread_local uint32_t latest_site = 0;

uint32_t SiteOf(std::string_view verb, const PlacedStack& stack) {
  uint64_t hash = stack.hash;
  for (const char letter : verb) hash = roce::Mix(hash + letter);
  return static_cast<uint32_t>(hash) | 1;
}

bool Names(const CallFault& fault, uint64_t call) {
  return std::ranges::any_of(
      fault.calls, [call](const auto& calls) { return call >= calls.first && call <= calls.last; });
}

// Counts a call, and returns the faults that strike it.
std::vector<CallFault> CountCall(CallWatch& watch, std::string_view verb, const char* statuses) {
  const std::lock_guard lock(watch.mutex);
  const auto has_site = [verb](const CallFault& fault) {
    return fault.site != 0 && fault.verb.view() == verb;
  };
  const PlacedStack* stack = nullptr;
  uint32_t site = 0;
  if (HasJournal() || std::ranges::any_of(watch.faults.calls, has_site)) {
    const Stack* captured = watch.stacks.Capture();
    stack = &watch.places.try_emplace(captured, *captured).first->second;
    latest_site = site = SiteOf(verb, *stack);
  }
  std::vector<CallFault> striking;
  for (const CallFault& fault : watch.faults.calls) {
    if (fault.action == CallFault::Action::kNone) break;
    if (fault.verb.view() != verb || (fault.site != 0 && fault.site != site)) continue;
    if (Names(fault, ++watch.calls_of_faults[fault.id])) striking.push_back(fault);
  }
  if (stack == nullptr) return striking;
  const uint64_t nth = ++watch.calls_of_sites[site];
  const uint64_t call = ++watch.calls_of_verbs[verb];
  if (nth <= kJournalledCallsOfASite) {
    Journal("call", verb, text::Hex(site), nth, call, statuses, stack->fields);
  }
  if (!striking.empty() && ++watch.strikes <= kMaxStrikeRecords) {
    Journal("struck", verb, text::Hex(site), nth, call, stack->fields);
  }
  return striking;
}

bool HasRoomForObject() {
  if (!calls_are_watched.load(std::memory_order_relaxed) || !HasJournal()) return false;
  std::atomic<uint32_t>& records = TheCallWatch()->object_records;
  if (records > kMaxObjectRecords) return false;
  if (records++ == kMaxObjectRecords) Journal("full");
  return true;
}

}  // namespace

bool HasGivenName() {
  const char* given = std::getenv(kNameVariable);
  return given != nullptr && *given != '\0';
}

const char* ProcessName() {
  return HasGivenName() ? std::getenv(kNameVariable) : program_invocation_short_name;
}

void SetCallFaults(const pmd::FaultsChanged& faults, bool from_new_engine, StrikeReporter* report) {
  CallWatch& watch = *TheCallWatch();
  const std::lock_guard lock(watch.mutex);
  // A notice that was sent before the introduction may be read after it.
  if (!from_new_engine && faults.version < watch.faults.version) return;
  if (from_new_engine) Journal("process", ProcessName(), faults.namesake);
  watch.faults = faults;
  watch.report = report;
  calls_are_watched = HasJournal() || faults.calls.front().action != CallFault::Action::kNone;
}

WatchedCall::WatchedCall(std::string_view verb, const char* statuses) {
  if (!calls_are_watched) return;
  if (verb.ends_with("_ex")) verb.remove_suffix(3);
  const KeptErrno kept;
  CallWatch& watch = *TheCallWatch();
  const std::vector<CallFault> striking = CountCall(watch, verb, statuses);
  // Of several faults that would fail the call, only the last one strikes it.
  const CallFault* failing = nullptr;
  bool kills = false;
  for (const CallFault& fault : striking) {
    if (fault.action == CallFault::Action::kFail) {
      failing = &fault;
      continue;
    }
    if (fault.action == CallFault::Action::kStatus) status_ = static_cast<int>(fault.value);
    if (fault.action == CallFault::Action::kPause) pause_ns_ += fault.value;
    kills |= fault.action == CallFault::Action::kKill;
    watch.report({fault.id});
  }
  if (kills) {
    Journal("died", SIGKILL);  // The watcher does not see the end of each process.
    raise(SIGKILL);
  }
  if (failing != nullptr) {
    error_ = static_cast<int>(failing->value);
    watch.report({failing->id});
  }
  Pause();
}

WatchedCall::~WatchedCall() { Pause(); }

void WatchedCall::Pause() const {
  if (pause_ns_ == 0) return;
  const Uncancellable uncancellable;
  const KeptErrno kept;
  std::this_thread::sleep_for(std::chrono::nanoseconds(pause_ns_));
}

void NoteMade(const char* kind, uint64_t id) {
  if (HasRoomForObject()) Journal("made", kind, id, text::Hex(latest_site));
}

void NoteFreed(const char* kind, uint64_t id) {
  if (HasRoomForObject()) Journal("freed", kind, id);
}

}  // namespace uroce::verbs_provider
