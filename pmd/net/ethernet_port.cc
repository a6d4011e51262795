#include "pmd/net/ethernet_port.h"

#include <rte_dev.h>
#include <rte_ethdev.h>
#include <rte_flow.h>

#include "absl/strings/str_cat.h"
#include "pmd/net/eal.h"
#include "roce/wire/packet.h"

namespace uroce::pmd {
namespace {

constexpr uint16_t kQueueSlots = 1024;

rte_eth_dev_info InfoOf(uint16_t port) {
  rte_eth_dev_info info{};
  return rte_eth_dev_info_get(port, &info) == 0 ? info : rte_eth_dev_info{};
}

}  // namespace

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

// DPDK has no way to ask whether a driver has receive interrupts.
absl::Status EthernetPort::Start(FramePool& pool, uint32_t mtu, bool try_interrupt) {
  // This driver throttles them to 60 a second, and on QEMU's NICs even those stay away.
  if (std::string_view(InfoOf(id_).driver_name) == "net_e1000_em") try_interrupt = false;
  has_interrupt_ = try_interrupt && TryStart(pool, mtu, true) == 0;
  if (has_interrupt_) {
    has_interrupt_ = rte_eth_dev_rx_intr_enable(id_, 0) == 0;
    return absl::OkStatus();
  }
  TakeDpdkErrors();
  const int result = TryStart(pool, mtu, false);
  return result == 0 ? absl::OkStatus() : DpdkFailure("start the DPDK port", -result);
}

int EthernetPort::TryStart(FramePool& pool, uint32_t mtu, bool with_interrupt) {
  // Frames that need several buffers are no RoCE, but a driver refuses such an MTU without this.
  const uint64_t offloads = mtu > kFrameRoom ? RTE_ETH_RX_OFFLOAD_SCATTER : 0;
  const rte_eth_conf configuration{.rxmode = {.mtu = mtu, .offloads = offloads},
                                   .intr_conf = {.rxq = with_interrupt}};
  receive_slots_ = kQueueSlots;
  uint16_t transmit_slots = kQueueSlots;
  const auto node = static_cast<unsigned>(SOCKET_ID_ANY);
  int result = rte_eth_dev_configure(id_, 1, 1, &configuration);
  if (result == 0) result = rte_eth_dev_adjust_nb_rx_tx_desc(id_, &receive_slots_, &transmit_slots);
  if (result == 0)
    result = rte_eth_rx_queue_setup(id_, 0, receive_slots_, node, nullptr, pool.get());
  if (result == 0) result = rte_eth_tx_queue_setup(id_, 0, transmit_slots, node, nullptr);
  return result == 0 ? rte_eth_dev_start(id_) : result;
}

absl::Status EthernetPort::Isolate() {
  rte_flow_error error{};
  const int result = rte_flow_isolate(id_, 1, &error);
  return result == 0 ? absl::OkStatus() : DpdkFailure("leave the kernel its traffic", -result);
}

absl::Status EthernetPort::ClaimRoce(const roce::Gid& destination, unsigned prefix_bits) {
  roce::Gid mask;
  for (unsigned bit = 0; bit < prefix_bits; ++bit) {
    mask.bytes[bit / 8] |= static_cast<uint8_t>(0x80 >> bit % 8);
  }
  // Each is a value and then its mask.
  std::array<rte_flow_item_ipv4, 2> ipv4{};
  std::array<rte_flow_item_ipv6, 2> ipv6{};
  for (const int which : {0, 1}) {
    const uint8_t* bytes = (which == 0 ? destination : mask).bytes.data();
    std::memcpy(&ipv4[which].hdr.dst_addr, bytes + 12, 4);
    std::memcpy(&ipv6[which].hdr.dst_addr, bytes, 16);
  }
  const rte_flow_item_udp udp[] = {{.hdr = {.dst_port = htons(roce::kRocePort)}},
                                   {.hdr = {.dst_port = UINT16_MAX}}};
  const rte_flow_item pattern[] = {
      {.type = RTE_FLOW_ITEM_TYPE_ETH},
      destination.IsIpv4() ? rte_flow_item{RTE_FLOW_ITEM_TYPE_IPV4, &ipv4[0], nullptr, &ipv4[1]}
                           : rte_flow_item{RTE_FLOW_ITEM_TYPE_IPV6, &ipv6[0], nullptr, &ipv6[1]},
      {RTE_FLOW_ITEM_TYPE_UDP, &udp[0], nullptr, &udp[1]},
      {.type = RTE_FLOW_ITEM_TYPE_END}};
  const rte_flow_action_queue queue{.index = 0};
  const rte_flow_action actions[] = {{RTE_FLOW_ACTION_TYPE_QUEUE, &queue},
                                     {RTE_FLOW_ACTION_TYPE_END, nullptr}};
  const rte_flow_attr attributes{.ingress = 1};
  rte_flow_error error{};
  if (rte_flow_create(id_, &attributes, pattern, actions, &error) != nullptr) {
    return absl::OkStatus();
  }
  return DpdkFailure("steer RoCE to the DPDK port", rte_errno);
}

int EthernetPort::interrupt_fd() const {
  return has_interrupt_ ? rte_eth_dev_rx_intr_ctl_q_get_fd(id_, 0) : -1;
}

void EthernetPort::EnableInterrupt(bool enabled) {
  (enabled ? rte_eth_dev_rx_intr_enable : rte_eth_dev_rx_intr_disable)(id_, 0);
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
  return rte_eth_tx_burst(id_, 0, frames.data(), static_cast<uint16_t>(frames.size()));
}

}  // namespace uroce::pmd
