#include "pmd/net/dpdk.h"

#include <rte_errno.h>
#include <rte_mbuf.h>

#include "absl/strings/str_cat.h"
#include "pmd/net/eal.h"
#include "roce/wire/packet.h"

namespace uroce::pmd {
namespace {

static_assert(kFrameRoom >= roce::kMaxFrameBytes);

// Each buffer costs a resident page from the start. Only a port that DPDK owns keeps any queued.
constexpr unsigned kPoolFrames = 1023;
constexpr unsigned kPoolFramesWithOwnedPort = 4095;
constexpr unsigned kCachedFrames = 128;
// DPDK's af_xdp driver keeps 2048 in its fill queue and as many for completions.
constexpr unsigned kPagedFrames = 6143;
constexpr unsigned kPageBytes = 4096;

// DPDK wants a name for each object, unique in the process.
std::string UniqueName(const char* prefix) {
  static unsigned count = 0;
  return absl::StrCat(prefix, count++);
}

}  // namespace

absl::StatusOr<std::unique_ptr<FramePool>> FramePool::Create(const Settings& settings) {
  const unsigned frames = settings.dpdk.empty() ? kPoolFrames : kPoolFramesWithOwnedPort;
  rte_mempool* pool = rte_pktmbuf_pool_create(UniqueName("frames").c_str(), frames, kCachedFrames,
                                              0, RTE_PKTMBUF_HEADROOM + kFrameRoom, SOCKET_ID_ANY);
  if (pool == nullptr) return DpdkFailure("allocate DPDK's frame buffers", rte_errno);
  return std::make_unique<FramePool>(pool);
}

absl::StatusOr<std::unique_ptr<FramePool>> FramePool::CreatePaged() {
  const unsigned overhead = rte_mempool_calc_obj_size(0, RTE_MEMPOOL_F_NO_SPREAD, nullptr);
  rte_mempool* pool = rte_mempool_create(
      UniqueName("pages").c_str(), kPagedFrames, kPageBytes - overhead, kCachedFrames,
      sizeof(rte_pktmbuf_pool_private), rte_pktmbuf_pool_init, nullptr, rte_pktmbuf_init, nullptr,
      SOCKET_ID_ANY, RTE_MEMPOOL_F_NO_SPREAD);
  if (pool == nullptr) return DpdkFailure("allocate DPDK's frame buffers", rte_errno);
  return std::make_unique<FramePool>(pool);
}

FramePool::~FramePool() { rte_mempool_free(pool_); }

rte_mbuf* FramePool::Allocate(size_t bytes) {
  rte_mbuf* frame = bytes <= kFrameRoom ? rte_pktmbuf_alloc(pool_) : nullptr;
  if (frame != nullptr) frame->pkt_len = frame->data_len = static_cast<uint16_t>(bytes);
  return frame;
}

rte_mbuf* FramePool::Copy(roce::Bytes frame) {
  rte_mbuf* copy = Allocate(frame.size());
  if (copy != nullptr) std::copy(frame.begin(), frame.end(), BytesOf(copy).data());
  return copy;
}

rte_mbuf* FramePool::Borrow(roce::Bytes frame) {
  // The one reference that is never given up keeps DPDK from freeing what is not ours.
  static rte_mbuf_ext_shared_info lender{.refcnt = 1};
  rte_mbuf* loan = Allocate(frame.size());
  if (loan == nullptr) return nullptr;
  ++lender.refcnt;
  rte_pktmbuf_attach_extbuf(loan, const_cast<uint8_t*>(frame.data()), RTE_BAD_IOVA,
                            static_cast<uint16_t>(frame.size()), &lender);
  loan->pkt_len = loan->data_len = static_cast<uint16_t>(frame.size());
  return loan;
}

roce::MutableBytes BytesOf(rte_mbuf* frame) {
  return {static_cast<uint8_t*>(frame->buf_addr) + frame->data_off, frame->data_len};
}

void FreeFrames(std::span<rte_mbuf* const> frames) {
  for (rte_mbuf* frame : frames) rte_pktmbuf_free(frame);
}

}  // namespace uroce::pmd
