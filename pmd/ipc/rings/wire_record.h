#pragma once

#include <atomic>
#include <cstdint>

#include "pmd/ipc/os/cache.h"

namespace uroce::pmd {

// What lets processes send to the wire without waking the engine.
struct WireRecord {
  // The engine writes these three.
  alignas(2 * kCacheLine) std::atomic<bool> open;  // It would pass their frames straight on.
  std::atomic<uint32_t> interface;                 // That of --iface.
  std::atomic<uint64_t> receive_buffer_bytes;      // 0 if that is not known.
  alignas(2 * kCacheLine) std::atomic<uint64_t> frames_sent_directly;
};

}  // namespace uroce::pmd
