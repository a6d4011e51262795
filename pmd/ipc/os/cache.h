#pragma once

#include <atomic>
#include <cstddef>

// What processes that share memory need from the CPU.
namespace uroce::pmd {

inline constexpr size_t kCacheLine = 64;

inline void FullFence() {
#ifdef __SANITIZE_THREAD__
  __sync_synchronize();  // GCC refuses the standard fence under ThreadSanitizer.
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

inline void PrefetchForWriting(const void* address) {
#ifdef __x86_64__
  // The builtin gives a read for plain x86-64, though CPUs that lack this one take it as a no-op.
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

}  // namespace uroce::pmd
