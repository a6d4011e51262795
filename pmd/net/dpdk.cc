#include "pmd/net/dpdk.h"

#include <rte_dev.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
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
constexpr uint16_t kQueueSlots = 1024;
// DPDK's af_xdp driver keeps 2048 in its fill queue and as many for completions.
constexpr unsigned kPagedFrames = 6143;
constexpr unsigned kPageBytes = 4096;

// DPDK wants a name for each object, unique in the process.
std::string UniqueName(const char* prefix) {
  static unsigned count = 0;
  return absl::StrCat(prefix, count++);
}

absl::Status Failure(const char* what, int error) {
  return absl::InternalError(
      absl::StrCat("cannot ", what, ": ", rte_strerror(error), TakeDpdkErrors()));
}

rte_eth_dev_info InfoOf(uint16_t port) {
  rte_eth_dev_info info{};
  rte_eth_dev_info_get(port, &info);
  return info;
}

}  // namespace

absl::StatusOr<std::unique_ptr<FramePool>> FramePool::Create(const Settings& settings) {
  const unsigned frames = settings.dpdk.empty() ? kPoolFrames : kPoolFramesWithOwnedPort;
  rte_mempool* pool = rte_pktmbuf_pool_create(UniqueName("frames").c_str(), frames, kCachedFrames,
                                              0, RTE_PKTMBUF_HEADROOM + kFrameRoom, SOCKET_ID_ANY);
  if (pool == nullptr) return Failure("allocate DPDK's frame buffers", rte_errno);
  return std::make_unique<FramePool>(pool);
}

absl::StatusOr<std::unique_ptr<FramePool>> FramePool::CreatePaged() {
  const unsigned overhead = rte_mempool_calc_obj_size(0, RTE_MEMPOOL_F_NO_SPREAD, nullptr);
  rte_mempool* pool = rte_mempool_create(
      UniqueName("pages").c_str(), kPagedFrames, kPageBytes - overhead, kCachedFrames,
      sizeof(rte_pktmbuf_pool_private), rte_pktmbuf_pool_init, nullptr, rte_pktmbuf_init, nullptr,
      SOCKET_ID_ANY, RTE_MEMPOOL_F_NO_SPREAD);
  if (pool == nullptr) return Failure("allocate DPDK's frame buffers", rte_errno);
  return std::make_unique<FramePool>(pool);
}

FramePool::~FramePool() { rte_mempool_free(pool_); }

rte_mbuf* FramePool::Allocate(size_t bytes) {
  rte_mbuf* frame = bytes <= kFrameRoom ? rte_pktmbuf_alloc(pool_) : nullptr;
  if (frame != nullptr) CropFrame(frame, 0, bytes);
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
  CropFrame(loan, 0, frame.size());
  return loan;
}

roce::MutableBytes BytesOf(rte_mbuf* frame) {
  return {static_cast<uint8_t*>(frame->buf_addr) + frame->data_off, frame->data_len};
}

void CropFrame(rte_mbuf* frame, size_t offset, size_t bytes) {
  frame->data_off = static_cast<uint16_t>(frame->data_off + offset);
  frame->pkt_len = frame->data_len = static_cast<uint16_t>(bytes);
}

void FreeFrames(std::span<rte_mbuf* const> frames) {
  for (rte_mbuf* frame : frames) rte_pktmbuf_free(frame);
}

absl::StatusOr<std::unique_ptr<EthernetPort>> EthernetPort::Probe(const std::string& devargs) {
  uint16_t id = RTE_MAX_ETHPORTS;
  if (!IsVirtualDevice(devargs)) {
    // DPDK's start has probed this device and no other.
    if (rte_eth_dev_is_valid_port(0) != 0) id = 0;
  } else if (rte_dev_probe(devargs.c_str()) == 0) {
    rte_eth_dev_get_port_by_name(devargs.substr(0, devargs.find(',')).c_str(), &id);
  }
  if (id == RTE_MAX_ETHPORTS) {
    return absl::NotFoundError(absl::StrCat("DPDK cannot open ", devargs, TakeDpdkErrors()));
  }
  return std::make_unique<EthernetPort>(id);
}

absl::Status EthernetPort::Start(FramePool& pool, uint32_t mtu) {
  const rte_eth_conf configuration{.rxmode = {.mtu = mtu}};
  uint16_t receive_slots = kQueueSlots;
  uint16_t transmit_slots = kQueueSlots;
  const auto node = static_cast<unsigned>(SOCKET_ID_ANY);
  int result = rte_eth_dev_configure(id_, 1, 1, &configuration);
  if (result == 0) result = rte_eth_dev_adjust_nb_rx_tx_desc(id_, &receive_slots, &transmit_slots);
  if (result == 0)
    result = rte_eth_rx_queue_setup(id_, 0, receive_slots, node, nullptr, pool.get());
  if (result == 0) result = rte_eth_tx_queue_setup(id_, 0, transmit_slots, node, nullptr);
  if (result == 0) result = rte_eth_dev_start(id_);
  return result == 0 ? absl::OkStatus() : Failure("start the DPDK port", -result);
}

void EthernetPort::AcceptAllMulticast() { rte_eth_allmulticast_enable(id_); }

roce::Mac EthernetPort::mac() const {
  rte_ether_addr address{};
  rte_eth_macaddr_get(id_, &address);
  return roce::LoadRaw<roce::Mac>(address.addr_bytes);
}

bool EthernetPort::link_up() const {
  rte_eth_link link{};
  return rte_eth_link_get_nowait(id_, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
}

uint32_t EthernetPort::megabits() const {
  rte_eth_link link{};
  const bool known =
      rte_eth_link_get_nowait(id_, &link) == 0 && link.link_speed != RTE_ETH_SPEED_NUM_UNKNOWN;
  return known ? link.link_speed : 0;
}

uint32_t EthernetPort::max_mtu() const {
  const rte_eth_dev_info info = InfoOf(id_);
  return std::min<uint32_t>(info.max_mtu,
                            info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);
}

uint32_t EthernetPort::interface_index() const { return InfoOf(id_).if_index; }

EthernetPort::~EthernetPort() {
  rte_eth_dev_stop(id_);
  rte_eth_dev_close(id_);
}

size_t EthernetPort::Receive(std::span<rte_mbuf*> frames) {
  return rte_eth_rx_burst(id_, 0, frames.data(), static_cast<uint16_t>(frames.size()));
}

size_t EthernetPort::Transmit(std::span<rte_mbuf*> frames) {
  const size_t sent = rte_eth_tx_burst(id_, 0, frames.data(), static_cast<uint16_t>(frames.size()));
  FreeFrames(frames.subspan(sent));
  return frames.size() - sent;
}

}  // namespace uroce::pmd
