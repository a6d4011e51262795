#include "verbs_provider/process/guarded_dma.h"

#include <atomic>
#include <csetjmp>

#include "pmd/ipc/os/cache.h"
#include "verbs_provider/process/signals.h"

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

template <typename Access>
bool Guard(const Access& access) {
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
  access();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  thread.dma_escape = nullptr;
  return true;
}

}  // namespace

bool GuardedDma::Try(void (*call)(void*), void* argument) {
  return Guard([&] { call(argument); });
}

bool GuardedDma::Fetch(uint8_t* to, const uint8_t* memory, size_t size) {
  PrefetchSequel(memory, size);
  return Guard([=, this] { copier_.Copy(to, memory, size); });
}

bool GuardedDma::Place(uint8_t* memory, const uint8_t* from, size_t size) {
  PrefetchSequel(memory, size);
  return Guard([=, this] { Dma::Place(memory, from, size); });
}

bool GuardedDma::Apply(uint64_t* word, roce::AtomicOperation& operation) {
  return Guard([&] { Dma::Apply(word, operation); });
}

}  // namespace uroce::verbs_provider
