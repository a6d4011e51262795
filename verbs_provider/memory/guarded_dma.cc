#include "verbs_provider/memory/guarded_dma.h"

#include <atomic>
#include <csetjmp>

#include "pmd/ipc/os/cache.h"
#include "verbs_provider/memory/pin_table.h"

namespace uroce::verbs_provider {
namespace {

// A full packet is mostly followed by one for the next bytes. The CPU does not fetch ahead across
// a page boundary by itself.
void PrefetchSequel(const uint8_t* memory, size_t size) {
  constexpr size_t kLargePayload = 1024;
  if (size < kLargePayload) return;
#pragma GCC unroll 8
  for (size_t at = size; at < 2 * size; at += pmd::kCacheLine) __builtin_prefetch(memory + at);
}

// Everything is passed by value, which keeps it in registers.
template <typename Access, typename... Arguments>
bool Guard(Access access, Arguments... arguments) {
  shim::ThreadState& thread = ThisThread();
  if (thread.may_block_faults) [[unlikely]] {
    UnblockFaults();
  }
  // The signal mask is not saved, which would cost a system call: the shim restores it.
  sigjmp_buf escape;
  if (sigsetjmp(escape, 0) != 0) {
    ThisThread().dma_escape = nullptr;
    return false;
  }
  thread.dma_escape = &escape;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  access(arguments...);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  thread.dma_escape = nullptr;
  return true;
}

template <typename Access>
[[gnu::cold, gnu::noinline]] bool ReachDisplaced(const Pin& pin, uintptr_t start, size_t size,
                                                 Access access) {
  const auto hold = pin.Hold();
  for (size_t done = 0; done < size;) {
    const Range part = pin.Locate(start + done);
    const size_t count = std::min(part.size, size - done);
    auto* where = reinterpret_cast<uint8_t*>(part.start);
    if (where == nullptr || !Guard(access, where, done, count)) return false;
    done += count;
  }
  return true;
}

}  // namespace

GuardedDma::GuardedDma(uint32_t lane) : in_use_(pins_in_use[lane].pin) {}

bool GuardedDma::Try(void (*call)(void*), void* argument) { return Guard(call, argument); }

template <typename Access>
inline bool GuardedDma::Reach(roce::HostAddress memory, size_t size, Access access) const {
  const auto* pin = static_cast<const Pin*>(memory.pin);
  in_use_.store(pin, std::memory_order_relaxed);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (pin != nullptr && !pin->in_place()) [[unlikely]] {
    in_use_.store(nullptr, std::memory_order_release);
    return ReachDisplaced(*pin, reinterpret_cast<uintptr_t>(memory.bytes), size, access);
  }
  const bool reached = Guard(access, memory.bytes, size_t{0}, size);
  in_use_.store(nullptr, std::memory_order_release);
  return reached;
}

bool GuardedDma::Fetch(uint8_t* to, roce::HostAddress memory, size_t size) {
  PrefetchSequel(memory.bytes, size);
  return Reach(memory, size, [to, this](const uint8_t* where, size_t offset, size_t count) {
    copier_.Copy(to + offset, where, count);
    roce::OrderDma(std::memory_order_acquire);
  });
}

bool GuardedDma::Place(roce::HostAddress memory, const uint8_t* from, size_t size) {
  PrefetchSequel(memory.bytes, size);
  return Reach(memory, size, [from, this](uint8_t* where, size_t offset, size_t count) {
    Dma::Place({where}, from + offset, count);
  });
}

bool GuardedDma::Apply(roce::HostAddress word, roce::AtomicOperation& operation) {
  return Reach(word, sizeof(uint64_t), [&](uint8_t* where, size_t /*offset*/, size_t /*count*/) {
    Dma::Apply({where}, operation);
  });
}

}  // namespace uroce::verbs_provider
