#pragma once

#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "pmd/ipc/settings/settings.h"
#include "roce/wire/address.h"
#include "roce/wire/bytes.h"

struct rte_mbuf;
struct rte_mempool;

namespace uroce::pmd {

inline constexpr size_t kMaxBurst = 64;
inline constexpr uint32_t kStandardEthernetMtu = 1500;
// What one buffer holds: the largest RoCE frame, rounded up to the kilobytes that NICs count in.
inline constexpr size_t kFrameRoom = 5120;

// Starts DPDK's environment, once per process, with hugepages and PCI only if the port needs them.
absl::Status StartDpdk(const Settings& settings);

// Buffers that each hold the largest RoCE frame in one segment.
class FramePool {
 public:
  static absl::StatusOr<std::unique_ptr<FramePool>> Create(const Settings& settings);
  // Smaller buffers of exactly 4 KiB each, headers included, as AF_XDP needs them.
  static absl::StatusOr<std::unique_ptr<FramePool>> CreatePaged();
  explicit FramePool(rte_mempool* pool) : pool_(pool) {}
  FramePool(const FramePool&) = delete;
  FramePool& operator=(const FramePool&) = delete;
  ~FramePool();

  rte_mempool* get() const { return pool_; }
  // Both give null if the pool is empty or the frame too long.
  rte_mbuf* Allocate(size_t bytes);
  rte_mbuf* Copy(roce::Bytes frame);
  // A buffer that points at the frame where it lies. Whoever would keep it must copy it.
  rte_mbuf* Borrow(roce::Bytes frame);

 private:
  rte_mempool* pool_;
};

roce::MutableBytes BytesOf(rte_mbuf* frame);
void FreeFrames(std::span<rte_mbuf* const> frames);

// Frees the frames for which `keep` is false, and returns the others, moved to the front.
template <typename Predicate>
std::span<rte_mbuf*> FilterFrames(std::span<rte_mbuf*> frames, Predicate keep) {
  size_t kept = 0;
  for (rte_mbuf* frame : frames) {
    if (keep(BytesOf(frame))) {
      frames[kept++] = frame;
    } else {
      FreeFrames({&frame, 1});
    }
  }
  return frames.first(kept);
}

}  // namespace uroce::pmd
