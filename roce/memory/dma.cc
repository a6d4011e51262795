#include "roce/memory/dma.h"

#include <atomic>
#include <cstring>

#include "roce/wire/bytes.h"

namespace uroce::roce {
namespace {

template <typename Word>
void StoreLast(uint8_t* memory, const uint8_t* from, size_t size) {
  const size_t body = size - sizeof(Word);
  std::memcpy(memory, from, body);
  OrderDma(std::memory_order_release);
#ifndef __x86_64__
  // The bytes of an unaligned store may show in any order, and a program may poll just the last.
  if (reinterpret_cast<uintptr_t>(memory + body) % sizeof(Word) != 0) {
    for (size_t at = body; at < size; ++at) {
      std::atomic_ref(memory[at]).store(from[at], std::memory_order_release);
    }
    return;
  }
#endif
  StoreRaw(memory + body, LoadRaw<Word>(from + body));
}

}  // namespace

bool Dma::Fetch(uint8_t* to, HostAddress memory, size_t size) {
  std::memcpy(to, memory.bytes, size);
  OrderDma(std::memory_order_acquire);
  return true;
}

bool Dma::Place(HostAddress memory, const uint8_t* from, size_t size) {
  OrderDma(std::memory_order_release);
  if (size >= sizeof(uint64_t)) {
    StoreLast<uint64_t>(memory.bytes, from, size);
  } else if (size >= sizeof(uint32_t)) {
    StoreLast<uint32_t>(memory.bytes, from, size);
  } else if (size >= sizeof(uint16_t)) {
    StoreLast<uint16_t>(memory.bytes, from, size);
  } else if (size > 0) {
    StoreLast<uint8_t>(memory.bytes, from, size);
  }
  return true;
}

bool Dma::Apply(HostAddress word, AtomicOperation& operation) {
  const std::atomic_ref<uint64_t> target(*reinterpret_cast<uint64_t*>(word.bytes));
  if (operation.compare_and_swap) {
    operation.original = operation.compare;
    target.compare_exchange_strong(operation.original, operation.swap_or_add);
  } else {
    operation.original = target.fetch_add(operation.swap_or_add);
  }
  return true;
}

}  // namespace uroce::roce
