#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <csetjmp>
#include <cstdint>

// What the shim offers the provider.
namespace uroce::shim {

// What ibv_get_cq_event tries before it reads the channel. Returns 0 with the CQ of an
// event that counts as read, kReadChannel, or a negative errno.
inline constexpr int kReadChannel = 1;
using EventHook = int(ibv_comp_channel* channel, ibv_cq** cq);

// What a thread and its signal handlers tell each other. It is the shim's, because a handler cannot
// safely be the first to touch a thread-local variable of a library that was loaded late.
struct ThreadState {
  // While this is above 0, a signal is blocked and queued again instead of being handled.
  volatile uint32_t deferrals = 0;
  volatile uint64_t deferred_signals = 0;  // Bit 0 is for signal 1.
  volatile bool interrupted = false;       // One of them lacks SA_RESTART.
  // Linux kills a thread that faults while it blocks SIGSEGV or SIGBUS.
  volatile bool may_block_faults = true;
  sigjmp_buf* volatile dma_escape = nullptr;  // Set during a DMA, which a fault then leaves.
};

// A call that can take pages from the process, or move them, in the form of its system call.
struct MemoryCall {
  enum class Caller : uint8_t { kProgram, kLibc, kByNumber };
  using Arguments = std::array<long, 6>;

  long Make() const { return make(function); }

  Caller caller;
  long number;
  Arguments arguments;
  long (*make)(void* function);
  void* function;
};

// Returns what Make() gave.
using MemoryHook = long(const MemoryCall& call);

struct Hooks {
  std::atomic<EventHook*> await_event;
  ThreadState* (*this_thread)();
  // From here on this process's signals obey its ThreadStates.
  void (*relay_signals)();
  // From here on `hook` makes each MemoryCall. `sanitizer` is an address in the runtime of one that
  // has replaced malloc, or null. Returns false if libc's own calls still pass the hook by.
  bool (*watch_memory)(MemoryHook* hook, const void* sanitizer);
  long (*call_kernel)(long number, const MemoryCall::Arguments& arguments);
  // Comes before each new completion channel. Returns 0, or an errno to refuse it with.
  std::atomic<int (*)()> create_channel;
  // Comes when another copy of libibverbs loads the provider, whose constructor runs only once.
  std::atomic<void (*)()> register_driver;
};

inline constexpr char kHooksSymbol[] = "uroce_shim_hooks";

}  // namespace uroce::shim

extern "C" [[gnu::visibility("default")]] uroce::shim::Hooks uroce_shim_hooks;
