#pragma once

#include "pmd/ipc/rings/ring_copier.h"
#include "roce/memory/dma.h"

namespace uroce::verbs_provider {

// Registered memory is not pinned, so a program can unmap it. This turns the fault that follows
// into a failed DMA, with the help of the shim's signal handler.
class GuardedDma : public roce::Dma {
 public:
  // Runs any reader of registered memory that holds nothing to release. False if it faulted.
  template <typename Reader>
  static bool Try(Reader reader) {
    return Try([](void* function) { (*static_cast<Reader*>(function))(); }, &reader);
  }

  pmd::RingCopier& copier() { return copier_; }

  bool Fetch(uint8_t* to, const uint8_t* memory, size_t size) override;
  bool Place(uint8_t* memory, const uint8_t* from, size_t size) override;
  bool Apply(uint64_t* word, roce::AtomicOperation& operation) override;

 private:
  static bool Try(void (*call)(void*), void* argument);

  pmd::RingCopier copier_;
};

}  // namespace uroce::verbs_provider
