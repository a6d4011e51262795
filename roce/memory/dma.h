#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace uroce::roce {

struct AtomicOperation {
  bool compare_and_swap = false;  // Otherwise fetch-and-add.
  uint64_t swap_or_add = 0;
  uint64_t compare = 0;
  uint64_t original = 0;  // The result.
};

// Stands for the pages of a region. Only the Dma of whoever made it knows more.
struct Pin {};

// Registered bytes, by the address that they had in this process when they were registered.
struct HostAddress {
  uint8_t* bytes = nullptr;
  const Pin* pin = nullptr;  // Null if they are whatever is at that address now.

  HostAddress operator+(size_t offset) const { return {bytes + offset, pin}; }
};

// Keeps the order in which a NIC touches memory, where the CPU would not. On x86 it costs nothing.
inline void OrderDma(std::memory_order order) {
#ifdef __SANITIZE_THREAD__
  std::atomic_signal_fence(order);  // GCC refuses the other under ThreadSanitizer.
#else
  std::atomic_thread_fence(order);
#endif
}

// Every touch of registered memory. This class makes plain accesses; a subclass that can tell when
// the memory is gone returns false.
class Dma {
 public:
  virtual ~Dma() = default;

  // Nothing later passes it, so a read of a flag and then of its data finds the data.
  virtual bool Fetch(uint8_t* to, HostAddress memory, size_t size);
  // Passes nothing earlier. Stores the last 8 bytes after the rest, because programs poll the end
  // of a buffer.
  virtual bool Place(HostAddress memory, const uint8_t* from, size_t size);
  virtual bool Apply(HostAddress word, AtomicOperation& operation);
};

}  // namespace uroce::roce
