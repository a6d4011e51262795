#include "pmd/net/owned_port.h"

#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "pmd/ipc/os/clock.h"
#include "pmd/net/eal.h"
#include "pmd/net/interface_network.h"
#include "pmd/net/pause_gate.h"
#include "pmd/net/sockets.h"

namespace uroce::pmd {
namespace {

// What fits in a 4 KiB buffer after DPDK's and XDP's headers.
constexpr uint32_t kLargestXdpMtu = 3400;
// A port that cannot wake the engine is polled without pause for a while after each frame.
constexpr roce::Duration kSpinTime = std::chrono::milliseconds(100);
constexpr roce::Duration kIdlePollInterval = std::chrono::milliseconds(1);

bool UsesDriver(const Settings& settings, const char* driver) {
  return absl::StartsWith(settings.dpdk, driver);
}

// The kernel interface that the device arguments name.
absl::StatusOr<Interface> BorrowedInterface(const Settings& settings) {
  for (absl::string_view argument : absl::StrSplit(settings.dpdk, ',')) {
    if (!absl::ConsumePrefix(&argument, "iface=")) continue;
    absl::StatusOr<Interface> interface = FindEthernetInterface({argument.data(), argument.size()});
    if (!interface.ok()) return interface;
    if (absl::Status status = CheckMtuOption(settings, *interface); !status.ok()) return status;
    return interface;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("--dpdk ", settings.dpdk, " names no interface; add ,iface=NAME"));
}

absl::Status CheckLargestMtu(const Settings& settings, uint32_t largest) {
  if (settings.mtu.value_or(0) <= largest) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("--mtu ", *settings.mtu, " is more than ",
                                                 settings.dpdk, " carries; use at most ", largest));
}

absl::Status WithCure(const absl::Status& status, const Settings& settings) {
  const char* cure = "check the driver's name and arguments, as in net_af_packet0,iface=eth0";
  if (UsesDriver(settings, "net_tap")) {
    cure = "net_tap needs CAP_NET_ADMIN, /dev/net/tun and an unused interface name";
  } else if (UsesDriver(settings, "net_af_xdp")) {
    cure =
        "net_af_xdp needs root, an MTU of at most 3400, and no other XDP program or socket on "
        "the interface (ip link set NAME xdp off)";
  } else if (!IsVirtualDevice(settings.dpdk)) {
    cure = "check the address and bind it to vfio-pci (dpdk-devbind.py --status)";
  }
  return {status.code(), absl::StrCat(status.message(), "; ", cure)};
}

bool IsTapQueue(int fd) {
  ifreq request{};
  return ioctl(fd, TUNGETIFF, &request) == 0;
}

}  // namespace

absl::StatusOr<std::unique_ptr<OwnedPort>> OwnedPort::Open(const Settings& settings,
                                                           EventLoop& loop, FramePool& pool,
                                                           roce::Counters& counters) {
  auto port = std::make_unique<OwnedPort>(counters);
  absl::Status status;
  if (UsesDriver(settings, "net_af_packet") || UsesDriver(settings, "eth_af_packet")) {
    status = port->OpenPacket(settings, loop, pool);
  } else if (UsesDriver(settings, "net_af_xdp")) {
    status = port->OpenXdp(settings, loop);
  } else {
    status = port->OpenOther(settings, loop, pool);
  }
  if (!status.ok()) return status;
  port->mac_ = port->port().mac();
  // A tap reports the MAC of the kernel's end, and the two ends are different hosts.
  if (UsesDriver(settings, "net_tap") && !absl::StrContains(settings.dpdk, ",remote=")) {
    port->mac_[0] = (port->mac_[0] | 2) ^ 4;
  }
  return port;
}

absl::Status OwnedPort::OpenPacket(const Settings& settings, EventLoop& loop, FramePool& pool) {
  const absl::StatusOr<Interface> interface = BorrowedInterface(settings);
  if (!interface.ok()) return interface.status();
  if (std::count(settings.dpdk.begin(), settings.dpdk.end(), ',') != 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "uroce sizes the rings of net_af_packet itself; use --dpdk net_af_packet0,iface=",
        interface->name));
  }
  auto port = PacketPort::Open(interface->name, PacketPort::Traffic::kAll, loop, pool, counters_);
  if (!port.ok()) return port.status();
  packet_port_ = *std::move(port);
  mtu_ = settings.mtu.value_or(UINT16_MAX);
  BorrowAllMulticast();
  return absl::OkStatus();
}

absl::Status OwnedPort::OpenXdp(const Settings& settings, EventLoop& loop) {
  if (absl::Status status = CheckLargestMtu(settings, kLargestXdpMtu); !status.ok()) return status;
  if (const absl::StatusOr<Interface> interface = BorrowedInterface(settings); !interface.ok())
    return interface.status();
  auto pool = FramePool::CreatePaged();
  if (!pool.ok()) return pool.status();
  xdp_pool_ = *std::move(pool);
  auto port = EthernetPort::Probe(settings.dpdk);
  if (!port.ok()) return WithCure(port.status(), settings);
  port_ = *std::move(port);
  if (absl::Status status = port_->Start(*xdp_pool_); !status.ok())
    return WithCure(status, settings);
  mtu_ = settings.mtu.value_or(kLargestXdpMtu);
  WakeOn(FindDescriptors([](int fd) { return DomainOf(fd) == AF_XDP; }), loop);
  BorrowAllMulticast();
  return absl::OkStatus();
}

absl::Status OwnedPort::OpenOther(const Settings& settings, EventLoop& loop, FramePool& pool) {
  auto port = EthernetPort::Probe(settings.dpdk);
  if (!port.ok()) return WithCure(port.status(), settings);
  port_ = *std::move(port);
  if (absl::Status status = CheckLargestMtu(settings, port_->max_mtu()); !status.ok())
    return status;
  mtu_ = settings.mtu.value_or(kStandardEthernetMtu);
  // No RoCE frame needs more, and a larger one would not fit one buffer.
  const uint32_t port_mtu = std::clamp(mtu_, kStandardEthernetMtu, kLocalEthernetMtu);
  if (absl::Status status = port_->Start(pool, port_mtu); !status.ok())
    return WithCure(status, settings);
  port_->AcceptAllMulticast();
  if (UsesDriver(settings, "net_tap")) WakeOn(FindDescriptors(IsTapQueue), loop);
  return absl::OkStatus();
}

// By edge, because a descriptor whose interface was deleted is ready for ever.
void OwnedPort::WakeOn(const std::vector<int>& descriptors, EventLoop& loop) {
  for (const int fd : descriptors)
    watches_.emplace_back(
        loop, fd, [] {}, EPOLLIN | EPOLLET);
}

// For NDP and groups. The kernel undoes it when the socket closes.
void OwnedPort::BorrowAllMulticast() {
  multicast_socket_ = Descriptor(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0));
  const packet_mreq request{.mr_ifindex = static_cast<int>(interface_index()),
                            .mr_type = PACKET_MR_ALLMULTI};
  setsockopt(multicast_socket_.get(), SOL_PACKET, PACKET_ADD_MEMBERSHIP, &request, sizeof request);
}

// Drivers that sit on a kernel interface make a speed up.
uint32_t OwnedPort::megabits() {
  return interface_index() != 0 ? MegabitsOf(interface_index()) : port().megabits();
}

size_t OwnedPort::Receive(std::span<rte_mbuf*> frames) {
  const size_t count = packet_port_ ? packet_port_->Receive(frames) : port_->Receive(frames);
  drained_ = count == 0;
  if (count > 0) last_traffic_ = Now();
  return count;
}

void OwnedPort::Transmit(std::span<rte_mbuf*> frames) {
  last_traffic_ = Now();
  if (packet_port_) return packet_port_->Transmit(frames);
  counters_.Add(roce::Counter::kDropQueueFull, port_->Transmit(frames));
}

std::optional<roce::Duration> OwnedPort::PollInterval() const {
  if (!drained_) return roce::Duration::zero();
  if (packet_port_ || !watches_.empty()) return std::nullopt;
  return Now() - last_traffic_ < kSpinTime ? roce::Duration::zero() : kIdlePollInterval;
}

}  // namespace uroce::pmd
