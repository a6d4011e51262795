// The limit of uroce's design: two processes and a shared ring, with one copy at each end and no
// protocol. It moves 64 KiB messages in 4 KiB pieces, and prints the bandwidth. It also prints how
// long a cache line takes from one core to the other, on which all figures of one host depend.
// Usage: uroce_bare_ring [BUFFERS], which is how many buffers the messages take in turn.

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "tests/verbs/support/child.h"
#include "tests/verbs/support/pages.h"

namespace uroce::tests {
namespace {

constexpr size_t kMessageBytes = 64 << 10;
constexpr size_t kPieceBytes = 4 << 10;
constexpr size_t kStepBytes = 32 << 10;  // How often each end shows its position.
constexpr size_t kRingBytes = 512 << 10;
constexpr uint64_t kTotalBytes = uint64_t{4} << 30;
constexpr uint64_t kTrips = 20000;
constexpr uint64_t kSeed = 1;

struct Ring {
  alignas(128) std::atomic<uint64_t> written;
  alignas(128) std::atomic<uint64_t> read;
  std::atomic<bool> reader_ready;
  alignas(128) uint8_t bytes[kRingBytes];
};

// Moves its position up to `slack` beyond the other end's, calling `copy` for each piece.
template <typename Copy>
void Follow(std::atomic<uint64_t>& own, const std::atomic<uint64_t>& other, size_t slack,
            size_t memory_bytes, Copy copy) {
  uint64_t limit = 0;
  for (uint64_t position = 0; position < kTotalBytes;) {
    while (position == limit) limit = other.load(std::memory_order_acquire) + slack;
    copy(position % kRingBytes, position % memory_bytes);
    position += kPieceBytes;
    if (position % kStepBytes == 0) own.store(position, std::memory_order_release);
  }
}

double NanosecondsBetweenCores() {
  const Pages shared(sizeof(Ring), Pages::kSharedWithChildren);
  Ring& ring = *shared.As<Ring>();
  const auto await = [](const std::atomic<uint64_t>& word, uint64_t trip) {
    for (int looks = 1; word.load(std::memory_order_acquire) != trip; ++looks) {
      if (looks % 10'000 == 0) std::this_thread::yield();  // There may be only one core.
    }
  };
  const Child echo([&] {
    for (uint64_t trip = 1; trip <= 2 * kTrips; ++trip) {
      await(ring.written, trip);
      ring.read.store(trip, std::memory_order_release);
    }
    return 0;
  });
  // The first half gives the two time to reach cores of their own.
  std::chrono::steady_clock::time_point start;
  for (uint64_t trip = 1; trip <= 2 * kTrips; ++trip) {
    if (trip == kTrips + 1) start = std::chrono::steady_clock::now();
    ring.written.store(trip, std::memory_order_release);
    await(ring.read, trip);
  }
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  return time.count() / (2 * kTrips);
}

int Main(size_t buffers) {
  const Pages shared(sizeof(Ring), Pages::kSharedWithChildren);
  Ring& ring = *shared.As<Ring>();
  const size_t memory_bytes = buffers * kMessageBytes;
  const Pages message(memory_bytes);
  // Hidden from the compiler, which would otherwise inline a copy that is slower than libc's.
  const volatile size_t piece_bytes = kPieceBytes;

  Child reader([&] {
    std::memset(message.bytes().data(), 0, memory_bytes);
    ring.reader_ready = true;
    Follow(ring.read, ring.written, 0, memory_bytes, [&](size_t in_ring, size_t in_message) {
      std::memcpy(&message.bytes()[in_message], &ring.bytes[in_ring], piece_bytes);
    });
    return FindPatternMismatch(message.bytes(), kSeed) ? 1 : 0;
  });
  FillPattern(message.bytes(), kSeed);
  while (!ring.reader_ready) std::this_thread::yield();
  const auto start = std::chrono::steady_clock::now();
  Follow(ring.written, ring.read, kRingBytes, memory_bytes, [&](size_t in_ring, size_t in_message) {
    std::memcpy(&ring.bytes[in_ring], &message.bytes()[in_message], piece_bytes);
  });
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  const int status = reader.Wait();
  std::printf("%.3f GB/s, %.0f ns\n", kTotalBytes / time.count() / 1e9, NanosecondsBetweenCores());
  return status;
}

}  // namespace
}  // namespace uroce::tests

int main(int argc, char** argv) {
  constexpr size_t kMaxBuffers = 4096;
  const size_t buffers = argc > 1 ? std::strtoul(argv[1], nullptr, 10) : 1;
  if (argc <= 2 && buffers >= 1 && buffers <= kMaxBuffers) return uroce::tests::Main(buffers);
  std::fprintf(stderr, "Usage: uroce_bare_ring [BUFFERS], with at most %zu\n", kMaxBuffers);
  return 2;
}
