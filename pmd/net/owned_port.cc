#include "pmd/net/owned_port.h"

#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "pmd/ipc/os/clock.h"
#include "pmd/net/eal.h"
#include "pmd/net/interface_network.h"
#include "pmd/net/pause_gate.h"
#include "pmd/net/sockets.h"
#include "roce/congestion/peer_windows.h"

namespace uroce::pmd {
namespace {

// What fits in a 4 KiB buffer after DPDK's and XDP's headers.
constexpr uint32_t kLargestXdpMtu = 3400;
// A port that cannot wake the engine is polled without pause for a while after each frame.
constexpr roce::Duration kSpinTime = std::chrono::milliseconds(100);
constexpr roce::Duration kIdlePollInterval = std::chrono::milliseconds(1);
// Starting a NIC resets its link, and copper takes seconds to come back.
constexpr roce::Duration kLinkPatience = std::chrono::seconds(10);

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
  std::string cure = "check the driver's name and arguments, as in net_af_packet0,iface=eth0";
  if (UsesDriver(settings, "net_tap")) {
    cure = "net_tap needs CAP_NET_ADMIN, /dev/net/tun and an unused interface name";
  } else if (UsesDriver(settings, "net_af_xdp")) {
    cure =
        "net_af_xdp needs root, an MTU of at most 3400, and no other XDP program or socket on "
        "the interface (ip link set NAME xdp off)";
  } else if (!IsVirtualDevice(settings.dpdk)) {
    cure = AdviceOnBinding(settings.dpdk);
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
  if (!settings.socket.empty()) {
    status = port->OpenSocket(settings, loop);
  } else if (IsPacketDevice(settings.dpdk)) {
    status = port->OpenPacket(settings, loop);
  } else if (UsesDriver(settings, "net_af_xdp")) {
    status = port->OpenXdp(settings, loop);
  } else {
    status = port->OpenOther(settings, loop, pool);
  }
  if (!status.ok()) return status;
  if (port->port_ != nullptr) port->mac_ = port->port_->mac();
  // A tap reports the MAC of the kernel's end, and the two ends are different hosts.
  if (UsesDriver(settings, "net_tap") && !absl::StrContains(settings.dpdk, ",remote=")) {
    port->mac_[0] = (port->mac_[0] | 2) ^ 4;
  }
  return port;
}

absl::Status OwnedPort::OpenSocket(const Settings& settings, EventLoop& loop) {
  socket_ = std::make_unique<SocketPort>(settings.socket, loop, counters_);
  if (!socket_->error().empty()) return absl::UnavailableError(socket_->error());
  mtu_ = settings.mtu.value_or(kStandardEthernetMtu);
  // The same in each run, so that a testbench can hold it, and unlike that of another address.
  const std::string& first = settings.ips.front();
  const auto ip = roce::Gid::Parse(first.substr(0, first.find('/'))).value_or(roce::Gid()).bytes;
  mac_ = {0x02, 'u', ip[12], ip[13], ip[14], ip[15]};
  return absl::OkStatus();
}

absl::Status OwnedPort::OpenPacket(const Settings& settings, EventLoop& loop) {
  const absl::StatusOr<Interface> interface = BorrowedInterface(settings);
  if (!interface.ok()) return interface.status();
  if (std::count(settings.dpdk.begin(), settings.dpdk.end(), ',') != 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "uroce sizes the buffers of net_af_packet itself; use --dpdk net_af_packet0,iface=",
        interface->name));
  }
  auto port = PacketPort::Open(*interface, PacketPort::Traffic::kAll, loop, counters_);
  if (!port.ok()) return port.status();
  packet_port_ = *std::move(port);
  mac_ = interface->mac;
  interface_index_ = interface->index;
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
  interface_index_ = port_->interface_index();
  WakeOn(FindDescriptors([](int fd) { return DomainOf(fd) == AF_XDP; }), loop);
  BorrowAllMulticast();
  return absl::OkStatus();
}

absl::Status OwnedPort::OpenOther(const Settings& settings, EventLoop& loop, FramePool& pool) {
  auto port = EthernetPort::Probe(settings.dpdk);
  if (!port.ok()) return WithCure(port.status(), settings);
  port_ = *std::move(port);
  on_bus_ = !IsVirtualDevice(settings.dpdk);
  interface_index_ = port_->interface_index();
  const bool shared = on_bus_ && interface_index_ != 0;
  absl::Status status = shared ? StartShared(settings, loop, pool) : StartAlone(settings, pool);
  if (!status.ok()) return status;
  if (UsesDriver(settings, "net_tap")) WakeOn(FindDescriptors(IsTapQueue), loop);
  if (const int fd = port_->interrupt_fd(); fd >= 0) {
    watches_.emplace_back(
        loop, fd,
        [this] {
          if (std::exchange(awaits_interrupt_, false)) port_->EnableInterrupt(false);
        },
        EPOLLIN | EPOLLET);
  }
  for (const roce::Time until = Now() + kLinkPatience; on_bus_ && !link_up() && Now() < until;) {
    std::this_thread::sleep_for(kIdlePollInterval * 20);
  }
  return absl::OkStatus();
}

absl::Status OwnedPort::StartAlone(const Settings& settings, FramePool& pool) {
  if (absl::Status status = CheckLargestMtu(settings, port_->max_mtu()); !status.ok())
    return status;
  mtu_ = settings.mtu.value_or(kStandardEthernetMtu);
  // No RoCE frame needs more, and a larger one would not fit one buffer.
  const uint32_t port_mtu = std::clamp(mtu_, kStandardEthernetMtu, kLocalEthernetMtu);
  if (absl::Status status = port_->Start(pool, port_mtu, on_bus_); !status.ok()) {
    return on_bus_ ? status : WithCure(status, settings);
  }
  port_->AcceptAllMulticast();
  return absl::OkStatus();
}

// A driver such as mlx5 works beside the kernel's. Left to itself it would take all the host's
// traffic, and set the interface's MTU.
absl::Status OwnedPort::StartShared(const Settings& settings, EventLoop& loop, FramePool& pool) {
  char name[IF_NAMESIZE] = "";
  if_indextoname(interface_index_, name);
  const absl::StatusOr<Interface> interface = FindEthernetInterface(name);
  if (!interface.ok()) return interface.status();
  if (absl::Status status = CheckMtuOption(settings, *interface); !status.ok()) return status;
  if (const auto deaf = FindHardwareRoce(); deaf.contains(name)) {
    return absl::FailedPreconditionError("--dpdk would receive nothing: " + deaf.at(name));
  }
  auto control = PacketPort::Open(*interface, PacketPort::Traffic::kControl, loop, counters_);
  if (!control.ok()) return control.status();
  packet_port_ = *std::move(control);
  mtu_ = settings.mtu.value_or(interface->mtu);
  BorrowAllMulticast();
  const absl::Status isolated = port_->Isolate();
  return isolated.ok() ? port_->Start(pool, interface->mtu, true) : isolated;
}

absl::Status OwnedPort::Claim(std::span<const Subnet> addresses) {
  if (packet_port_ == nullptr || port_ == nullptr) return absl::OkStatus();
  absl::Status status = port_->ClaimRoce(roce::Gid::FromIpv4(0xE0000000), 96 + 4);
  status.Update(port_->ClaimRoce({{0xFF}}, 8));
  for (const Subnet& own : addresses) status.Update(port_->ClaimRoce(own.address));
  return status;
}

// By edge, because a descriptor whose interface was deleted is ready for ever.
void OwnedPort::WakeOn(const std::vector<int>& descriptors, EventLoop& loop) {
  for (const int fd : descriptors)
    watches_.emplace_back(
        loop, fd, [] {}, EPOLLIN | EPOLLET);
}

// For NDP and groups. The kernel undoes it when the socket closes.
void OwnedPort::BorrowAllMulticast() {
  multicast_socket_ = Descriptor(::socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0));
  const packet_mreq request{.mr_ifindex = static_cast<int>(interface_index()),
                            .mr_type = PACKET_MR_ALLMULTI};
  setsockopt(multicast_socket_.get(), SOL_PACKET, PACKET_ADD_MEMBERSHIP, &request, sizeof request);
}

// Drivers that sit on a kernel interface make a speed up.
uint32_t OwnedPort::megabits() const {
  if (socket_) return 0;
  return interface_index_ != 0 ? MegabitsOf(interface_index_) : port_->megabits();
}

uint64_t OwnedPort::receive_buffer_bytes() const {
  if (socket_) return 0;
  if (port_ == nullptr) return packet_port_->buffer_bytes();
  return uint64_t{port_->receive_slots()} *
         (roce::PathMtuFor(mtu_) + roce::PeerWindows::kPacketOverhead);
}

bool OwnedPort::Receive(FrameSink take) {
  if (socket_) {
    drained_ = !socket_->Receive(take);
    return !drained_;
  }
  const bool from_kernel = packet_port_ != nullptr && packet_port_->Receive(take);
  if (port_ == nullptr) return from_kernel;
  std::array<rte_mbuf*, kMaxBurst> frames{};
  const size_t count = ReceiveBurst(frames);
  drained_ = count == 0;
  if (count > 0) last_traffic_ = Now();
  for (rte_mbuf* frame : std::span(frames).first(count)) take({BytesOf(frame)});
  FreeFrames({frames.data(), count});
  return from_kernel || count > 0;
}

size_t OwnedPort::ReceiveBurst(std::span<rte_mbuf*> frames) {
  const size_t count = port_->Receive(frames);
  if (count > 0 || std::exchange(awaits_interrupt_, true)) return count;
  // A frame that came just before this raises none.
  port_->EnableInterrupt(true);
  return port_->Receive(frames);
}

size_t OwnedPort::Transmit(std::span<rte_mbuf*> frames) {
  if (socket_) return socket_->Transmit(frames);
  if (port_ == nullptr) return packet_port_->Transmit(frames);
  last_traffic_ = Now();
  const size_t taken = port_->Transmit(frames);
  if (on_bus_) return taken;
  // A virtual device also leaves the frames that it will never take.
  counters_.Add(roce::Counter::kDropQueueFull, frames.size() - taken);
  FreeFrames(frames.subspan(taken));
  return frames.size();
}

std::optional<roce::Duration> OwnedPort::PollInterval() const {
  if (!drained_) return roce::Duration::zero();
  if (port_ == nullptr || !watches_.empty()) return std::nullopt;
  return Now() - last_traffic_ < kSpinTime ? roce::Duration::zero() : kIdlePollInterval;
}

}  // namespace uroce::pmd
