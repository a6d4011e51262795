#include "verbs_provider/strict/process_hooks.h"

#include <dlfcn.h>

#include <cstdlib>

#include "verbs_provider/free_watch/free_watch.h"
#include "verbs_provider/memory/memory_hook.h"
#include "verbs_provider/process/kept_errno.h"
#include "verbs_provider/process/signals.h"
#include "verbs_provider/process/symbols.h"
#include "verbs_provider/runtime/log.h"
#include "verbs_provider/strict/sanitizer.h"

namespace uroce::verbs_provider::strict {
namespace {

std::atomic<Sanitizer*> following;  // It changes only under a Guard.
size_t (*size_of_block)(const void*) = nullptr;

template <typename Action>
void WithSanitizer(Action action) {
  // The sanitizer's own memory is of no interest.
  if (following == nullptr || Guard::HeldByThisThread()) return;
  const KeptErrno kept;
  const Guard guard;
  if (Sanitizer* sanitizer = following) action(*sanitizer);
}

void OnGivenBack(const Range& range, const char* event) {
  if (range.size != 0)
    WithSanitizer([&](Sanitizer& sanitizer) { sanitizer.OnFreed(range, event); });
}

void BeforeFree(void* block) {
  OnGivenBack({reinterpret_cast<uintptr_t>(block), size_of_block(block)}, "freed");
}

// An allocator that lacks malloc_usable_size() would have its blocks measured by libc's.
void FindSizeOfBlock() {
  auto* usable_size = FindSymbol<size_t(const void*)>("malloc_usable_size");
  Dl_info measurer{};
  Dl_info allocator{};
  if (dladdr(reinterpret_cast<void*>(usable_size), &measurer) != 0 &&
      dladdr(FindSymbol<void>("malloc"), &allocator) != 0 &&
      measurer.dli_fbase == allocator.dli_fbase) {
    size_of_block = usable_size;
  }
}

void Listen() {
  TraceUnmappings([](const Range& pages) { OnGivenBack(pages, "unmapped"); });
  const auto on_free = [](const volatile void* block) {
    OnGivenBack(SanitizerHeap::RangeOf(block), "freed");
  };
  if (!SanitizerHeap::Listen(on_free)) FindSizeOfBlock();
  if (auto* slot = FindSymbol<free_watch::ListenerSlot>(free_watch::kSlotSymbol)) {
    if (size_of_block != nullptr) *slot = BeforeFree;
  } else {
    Say({"strict-cannot-watch-free",
         std::string("--strict cannot see free(): LD_PRELOAD lacks ") + free_watch::kLibraryFile});
  }
  pthread_atfork(nullptr, nullptr, [] {
    following = nullptr;
    Guard::ResetInForkedChild();
  });
}

// Other threads may be inside verbs, or this one, if a fault's handler called exit().
void CheckAtExit(int /*status*/, void* /*argument*/) {
  if (ThisThread().deferrals > 0) return;
  constexpr int kMaxTries = 1000;
  constexpr useconds_t kMicrosecondsBetweenTries = 100;
  for (int tries = 0; tries < kMaxTries; ++tries) {
    bool done = true;
    WithSanitizer([&done](Sanitizer& sanitizer) { done = sanitizer.TryToCheckAtExit(); });
    if (done) return;
    usleep(kMicrosecondsBetweenTries);
  }
}

// Libraries destroy their objects in destructors, which run after this one. A handler that is
// added now runs after them all.
[[gnu::destructor]] void CheckLast() {
  if (following != nullptr) on_exit(CheckAtExit, nullptr);
}

}  // namespace

void FollowProcess(Sanitizer& sanitizer) {
  static std::once_flag once;
  std::call_once(once, Listen);
  const Guard guard;
  following = &sanitizer;
}

void StopFollowingProcess(const Sanitizer& sanitizer) {
  const Guard guard;
  if (following == &sanitizer) following = nullptr;
}

}  // namespace uroce::verbs_provider::strict
