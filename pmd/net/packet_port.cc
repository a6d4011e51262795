#include "pmd/net/packet_port.h"

#include <linux/if_packet.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <atomic>
#include <cerrno>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "pmd/ipc/os/clock.h"
#include "pmd/net/libc_overrides.h"
#include "pmd/net/sockets.h"
#include "roce/wire/pause.h"

namespace uroce::pmd {
namespace {

// Slots fit the largest frame whatever the MTU is, because it may be raised later.
constexpr size_t kSlotBytes = 4608;
constexpr size_t kSlotHeaderBytes = 80;
static_assert(kSlotBytes >= kSlotHeaderBytes + roce::kMaxFrameBytes && kSlotBytes <= kFrameRoom);
constexpr size_t kMaxSlots = 4096;
constexpr size_t kLargestBlockBytes = 256 << 10;
constexpr roce::Duration kFlushInterval = std::chrono::milliseconds(1);

constexpr uint32_t kLoadPacketType = SKF_AD_OFF + SKF_AD_PKTTYPE;
constexpr uint32_t kWholeFrame = 0xFFFF;
constexpr uint32_t kImpossibleLength = 1;  // One that is too long would fill the kernel's log.

// The kernel has removed any VLAN tag by now. Jumps count the instructions that they skip.
constexpr sock_filter kRoceFilter[] = {
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kLoadPacketType),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PACKET_OUTGOING, 16, 0),
    BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 12),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, roce::kEtherTypeMacControl, 13, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, roce::kEtherTypeIpv4, 0, 7),
    BPF_STMT(BPF_LD | BPF_B | BPF_ABS, roce::kEthernetBytes + 9),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, roce::kProtocolUdp, 0, 11),
    BPF_STMT(BPF_LD | BPF_H | BPF_ABS, roce::kEthernetBytes + 6),
    BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, 0x1FFF, 9, 0),  // A later fragment has no ports.
    BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, roce::kEthernetBytes),
    BPF_STMT(BPF_LD | BPF_H | BPF_IND, roce::kEthernetBytes + 2),
    BPF_STMT(BPF_JMP | BPF_JA, 4),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, roce::kEtherTypeIpv6, 0, 5),
    BPF_STMT(BPF_LD | BPF_B | BPF_ABS, roce::kEthernetBytes + 6),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, roce::kProtocolUdp, 0, 3),
    BPF_STMT(BPF_LD | BPF_H | BPF_ABS, roce::kEthernetBytes + roce::kIpv6Bytes + 2),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, roce::kRocePort, 0, 1),
    BPF_STMT(BPF_RET | BPF_K, kWholeFrame),
    BPF_STMT(BPF_RET | BPF_K, 0),
};

constexpr sock_filter kIncomingFilter[] = {
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kLoadPacketType),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PACKET_OUTGOING, 1, 0),
    BPF_STMT(BPF_RET | BPF_K, kWholeFrame),
    BPF_STMT(BPF_RET | BPF_K, 0),
};

constexpr size_t BothRingsBytes(size_t slots) { return 2 * slots * kSlotBytes; }

// Asks the kernel, since capabilities lift the limit only outside user namespaces.
bool MayLock(size_t bytes) {
  void* trial = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
  return trial != MAP_FAILED && munmap(trial, bytes) == 0;
}

struct Geometry {
  size_t slots = 0;
  size_t slots_per_block = 0;
};

// The driver needs blocks of whole pages and whole slots. The kernel rounds each up to a power of
// two, so large ones waste least.
Geometry LargestLockableRings() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_MEMLOCK, &limit);

  const size_t smallest = std::lcm<size_t>(kSlotBytes, getpagesize()) / kSlotBytes;
  const size_t largest = std::max<size_t>(kLargestBlockBytes / kSlotBytes / smallest, 1) * smallest;
  for (const size_t per_block : {largest, smallest}) {
    for (size_t slots = kMaxSlots / per_block * per_block; slots > 0; slots -= per_block) {
      if (MayLock(BothRingsBytes(slots))) return {slots, per_block};
    }
  }
  return {};
}

}  // namespace

absl::StatusOr<std::unique_ptr<PacketPort>> PacketPort::Open(const std::string& interface,
                                                             Traffic traffic, EventLoop& loop,
                                                             FramePool& pool,
                                                             roce::Counters& counters) {
  // The kernel checks the right before the type. A valid type would take milliseconds to close.
  if (socket(AF_PACKET, SOCK_SEQPACKET, 0) < 0 && errno == EPERM) {
    return absl::PermissionDeniedError(
        absl::StrCat("a port on ", interface,
                     " needs CAP_NET_RAW; run as root, or use --udp, which needs no rights"));
  }
  if (interface.find_first_of(",=[") != std::string::npos) {
    return absl::InvalidArgumentError(absl::StrCat("DPDK cannot name the interface ", interface,
                                                   "; rename it without , = and [, or use --udp"));
  }
  const Geometry rings = LargestLockableRings();
  if (rings.slots == 0) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the locked-memory limit leaves no room for a port on ", interface,
                     "; raise it (ulimit -l 8192), or use --udp"));
  }
  // Frames go through the interface's queue, so that shaping and captures apply to them.
  auto port = EthernetPort::Probe(
      absl::StrFormat("net_af_packet0,iface=%s,framesz=%u,blocksz=%u,framecnt=%u,qdisc_bypass=0",
                      interface, kSlotBytes, rings.slots_per_block * kSlotBytes, rings.slots));
  if (!port.ok()) {
    return absl::UnavailableError(
        absl::StrCat(port.status().message(), "; check that ", interface, " is up, or use --udp"));
  }
  std::unique_ptr<PacketPort> result(new PacketPort(*std::move(port), rings.slots, loop, counters));
  const InterfaceProtection protection;
  if (absl::Status status = result->port_->Start(pool); !status.ok()) return status;
  if (absl::Status status = result->Adopt(traffic, loop); !status.ok()) return status;
  return result;
}

PacketPort::PacketPort(std::unique_ptr<EthernetPort> port, size_t slots, EventLoop& loop,
                       roce::Counters& counters)
    : port_(std::move(port)),
      slots_(slots),
      counters_(counters),
      flush_timer_(loop, [this] { Flush(); }) {}

PacketPort::~PacketPort() {
  if (rings_ != nullptr) munmap(rings_, BothRingsBytes(slots_));
}

absl::Status PacketPort::Adopt(Traffic traffic, EventLoop& loop) {
  const std::vector<int> sockets =
      FindDescriptors([](int fd) { return DomainOf(fd) == AF_PACKET; });
  if (sockets.size() != 1) return absl::InternalError("cannot find DPDK's af_packet socket");
  socket_ = sockets.front();
  void* rings =
      mmap(nullptr, BothRingsBytes(slots_), PROT_READ | PROT_WRITE, MAP_SHARED, socket_, 0);
  if (rings == MAP_FAILED) return absl::InternalError("cannot map DPDK's af_packet rings");
  rings_ = static_cast<uint8_t*>(rings);

  if (traffic == Traffic::kRoce) {
    AttachFilter(socket_, kRoceFilter);
  } else {
    AttachFilter(socket_, kIncomingFilter);
  }
  EnlargeBuffers(socket_);
  // What came before the filter is the host's.
  rte_mbuf* early = nullptr;
  for (size_t i = 0; i < slots_ && port_->Receive({&early, 1}) == 1; ++i) FreeFrames({&early, 1});

  watch_.emplace(loop, socket_, [this, &loop] {
    if ((loop.ready_events() & EPOLLERR) == 0) return;
    // An interface that goes down leaves an error, which keeps the socket ready until it is read.
    int error = 0;
    socklen_t size = sizeof error;
    getsockopt(socket_, SOL_SOCKET, SO_ERROR, &error, &size);
  });
  return absl::OkStatus();
}

tpacket2_hdr& PacketPort::TransmitSlot(uint64_t frame) {
  return *reinterpret_cast<tpacket2_hdr*>(rings_ + (slots_ + frame % slots_) * kSlotBytes);
}

uint32_t PacketPort::StatusOf(uint64_t frame) {
  return std::atomic_ref(TransmitSlot(frame).tp_status).load(std::memory_order_acquire);
}

size_t PacketPort::Receive(std::span<rte_mbuf*> frames) {
  const size_t count = port_->Receive(frames);
  // Only a ring that was full can have overflowed.
  if (count == std::min(frames.size(), slots_)) {
    tpacket_stats since_last_asked{};
    socklen_t size = sizeof since_last_asked;
    getsockopt(socket_, SOL_PACKET, PACKET_STATISTICS, &since_last_asked, &size);
    counters_.Add(roce::Counter::kDropQueueFull, since_last_asked.tp_drops);
  }
  return count;
}

void PacketPort::Transmit(std::span<rte_mbuf*> frames) {
  // The driver would wait for a slot that is still in use.
  size_t room = 0;
  while (room < std::min(frames.size(), slots_) &&
         StatusOf(queued_ + room) == TP_STATUS_AVAILABLE) {
    ++room;
  }
  FreeFrames(frames.subspan(room));
  const size_t queued = room - port_->Transmit(frames.first(room));
  queued_ += queued;
  counters_.Add(roce::Counter::kDropQueueFull, frames.size() - queued);
  Flush();
}

bool PacketPort::HasUnsentFrame() {
  while (taken_ < queued_ && StatusOf(taken_) != TP_STATUS_SEND_REQUEST) ++taken_;
  return taken_ < queued_;
}

// The driver asks the kernel once to send, which stops at the first frame that it cannot.
void PacketPort::Flush() {
  while (HasUnsentFrame()) {
    if (send(socket_, nullptr, 0, MSG_DONTWAIT) > 0 || !HasUnsentFrame()) continue;
    const int error = errno;
    // The kernel would offer a dropped frame again for ever, as when it exceeds the MTU of a
    // veth's far end. It skips one whose length is impossible.
    if (error == ENOBUFS && TransmitSlot(taken_).tp_len != kImpossibleLength) {
      TransmitSlot(taken_).tp_len = kImpossibleLength;
      counters_.Add(roce::Counter::kDropQueueFull);
      continue;
    }
    if (error == ENOBUFS || error == EAGAIN) flush_timer_.Set(Now() + kFlushInterval);
    return;
  }
}

}  // namespace uroce::pmd
