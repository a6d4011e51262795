#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "roce/time.h"

namespace uroce::pmd {

// Copies payloads into a ring in the way that is faster at the moment.
//
// An ordinary store first takes its cache line from the reader. Where the two cores share no
// cache, as across sockets or chiplets, stores that go straight to memory are twice as fast; where
// they share one, half as fast. A hypervisor moves cores at any time, so the two ways are timed
// against each other now and then.
class RingCopier {
 public:
  void Copy(uint8_t* to, const uint8_t* from, size_t size) {
    if (size < kSmallestStream || !may_stream_) {
      std::memcpy(to, from, size);
    } else {
      CopyLarge(to, from, size);
    }
  }

  // Not for a writer that reads its frames again. The ring's Publish() orders the stores.
  void AllowStreaming();

 private:
  static constexpr size_t kSmallestStream = 1024;

  void CopyLarge(uint8_t* to, const uint8_t* from, size_t size);

  bool may_stream_ = false;
  uint32_t copies_ = 0;
  int votes_for_streaming_ = 0;
  roce::Duration ordinary_time_{};  // For a kibibyte, in the last trial.
};

// As memcpy, but past the caches where the CPU can.
void StreamBytes(uint8_t* to, const uint8_t* from, size_t size);

}  // namespace uroce::pmd
