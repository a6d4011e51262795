#include "verbs_provider/strict/process_hooks.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <cstdlib>

#include "verbs_provider/free_watch/free_watch.h"
#include "verbs_provider/process/page_size.h"
#include "verbs_provider/process/signals.h"
#include "verbs_provider/runtime/log.h"
#include "verbs_provider/strict/sanitizer.h"

namespace uroce::verbs_provider::strict {
namespace {

std::atomic<Sanitizer*> following;  // It changes only under a Guard.
size_t (*size_of_block)(const void*) = nullptr;

template <typename T>
T* FindSymbol(const char* name) {
  return reinterpret_cast<T*>(dlsym(RTLD_DEFAULT, name));
}

template <typename Action>
void WithSanitizer(Action action) {
  // The sanitizer's own memory is of no interest.
  if (following == nullptr || Guard::HeldByThisThread()) return;
  const int saved_errno = errno;
  {
    const Guard guard;
    if (Sanitizer* sanitizer = following) action(*sanitizer);
  }
  errno = saved_errno;
}

size_t BeforeFree(void* block) {
  if (size_of_block == nullptr) return 0;
  const Range range{reinterpret_cast<uintptr_t>(block), size_of_block(block)};
  bool registered = false;
  if (range.size == 0) return 0;
  WithSanitizer([&](Sanitizer& sanitizer) { registered = sanitizer.OnFreed(range, "freed"); });
  return registered ? range.size : 0;
}

bool IsMapped(uintptr_t page) {
  unsigned char resident = 0;
  return mincore(reinterpret_cast<void*>(page * PageSize()), 1, &resident) == 0 || errno != ENOMEM;
}

// malloc returns a large block to the kernel, or the end of one at the top of its heap, without
// calling munmap() by that name. A block that stays mapped is still its MR's, on hardware too.
void AfterFree(void* block, size_t size) {
  WithSanitizer([&](Sanitizer& sanitizer) {
    const Range range{reinterpret_cast<uintptr_t>(block), size};
    uintptr_t low = range.start / PageSize();
    uintptr_t first_gone = (range.end() - 1) / PageSize();
    if (IsMapped(first_gone)) return;
    while (low < first_gone) {
      const uintptr_t middle = low + (first_gone - low) / 2;
      IsMapped(middle) ? low = middle + 1 : first_gone = middle;
    }
    const uintptr_t start = std::max(range.start, first_gone * PageSize());
    sanitizer.OnUnmapped({start, range.end() - start});
  });
}

void BeforeUnmap(void* start, size_t size) {
  const Range range{reinterpret_cast<uintptr_t>(start), (size + PageSize() - 1) & -PageSize()};
  // The kernel will refuse these.
  if (range.start % PageSize() != 0 || range.end() <= range.start) return;
  WithSanitizer([&](Sanitizer& sanitizer) {
    if (sanitizer.OnFreed(range, "unmapped")) sanitizer.OnUnmapped(range);
  });
}

// AddressSanitizer's operator delete does not call free(), but it has a hook for both.
bool ListenToSanitizerHeap() {
  using OnMalloc = void(const volatile void*, size_t);
  using OnFree = void(const volatile void*);
  static auto* const owns = FindSymbol<int(const void*)>("__sanitizer_get_ownership");
  static auto* const size_of = FindSymbol<size_t(const void*)>("__sanitizer_get_allocated_size");
  auto* install = FindSymbol<int(OnMalloc*, OnFree*)>("__sanitizer_install_malloc_and_free_hooks");
  if (install == nullptr || owns == nullptr || size_of == nullptr) return false;
  size_of_block = [](const void* block) { return owns(block) != 0 ? size_of(block) : 0; };
  return install([](const volatile void*, size_t) {},
                 [](const volatile void* block) { BeforeFree(const_cast<void*>(block)); }) != 0;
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
  static constinit free_watch::Listener listener{BeforeFree, AfterFree, BeforeUnmap};
  if (ListenToSanitizerHeap()) {
    listener.before_free = [](void* /*block*/) -> size_t { return 0; };
  } else {
    FindSizeOfBlock();
  }
  if (auto* slot = FindSymbol<free_watch::ListenerSlot>(free_watch::kSlotSymbol)) {
    *slot = &listener;
  } else {
    Say({"strict-cannot-watch-free",
         std::string("--strict cannot see free() and munmap(): LD_PRELOAD lacks ") +
             free_watch::kLibraryFile});
  }
  // A lookup that failed is not the program's to find.
  dlerror();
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
