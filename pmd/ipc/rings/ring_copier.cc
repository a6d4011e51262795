#include "pmd/ipc/rings/ring_copier.h"

#include <dlfcn.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>

#include "pmd/ipc/os/cache.h"
#include "pmd/ipc/os/clock.h"

namespace uroce::pmd {
namespace {

// A prime, so that trials fall on all parts of messages.
constexpr uint32_t kCopiesPerTrial = 127;
constexpr int kMostVotes = 3;

template <typename Copy>
roce::Duration TimePerKibibyte(size_t size, Copy copy) {
  FullFence();
  const roce::Time start = Now();
  copy();
  FullFence();
  return (Now() - start) * 1024 / size;
}

}  // namespace

void StreamBytes(uint8_t* to, const uint8_t* from, size_t size) {
  size_t done = std::min(size, -reinterpret_cast<uintptr_t>(to) % kCacheLine);
  std::memcpy(to, from, done);
#ifdef __SSE2__
  for (; done + kCacheLine <= size; done += kCacheLine) {
    const auto* source = reinterpret_cast<const __m128i*>(from + done);
    auto* line = reinterpret_cast<__m128i*>(to + done);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) _mm_stream_si128(line + i, _mm_loadu_si128(source + i));
  }
#endif
  std::memcpy(to + done, from + done, size - done);
}

void RingCopier::AllowStreaming() {
  // A program's sanitizer sees a DMA only as a call of memcpy.
  may_stream_ = dlsym(RTLD_DEFAULT, "__sanitizer_set_report_path") == nullptr;
}

void RingCopier::CopyLarge(uint8_t* to, const uint8_t* from, size_t size) {
  const auto ordinary = [=] { std::memcpy(to, from, size); };
  const auto streamed = [=] { StreamBytes(to, from, size); };
  switch (copies_++ % kCopiesPerTrial) {
    case 0:
      ordinary_time_ = TimePerKibibyte(size, ordinary);
      break;
    case 1:
      votes_for_streaming_ += TimePerKibibyte(size, streamed) < ordinary_time_ ? 1 : -1;
      votes_for_streaming_ = std::clamp(votes_for_streaming_, -kMostVotes, kMostVotes);
      break;
    default:
      votes_for_streaming_ > 0 ? streamed() : ordinary();
  }
}

}  // namespace uroce::pmd
