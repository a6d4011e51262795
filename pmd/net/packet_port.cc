#include "pmd/net/packet_port.h"

#include <linux/if_ether.h>
#include <linux/if_packet.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/os/shortage.h"
#include "pmd/net/ethernet.h"
#include "roce/wire/pause.h"

namespace uroce::pmd {
namespace {

constexpr uint32_t kLoadPacketType = SKF_AD_OFF + SKF_AD_PKTTYPE;
constexpr uint32_t kWholeFrame = UINT32_MAX;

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

constexpr sock_filter kControlFilter[] = {
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kLoadPacketType),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PACKET_OUTGOING, 10, 0),
    BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 12),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, roce::kEtherTypeMacControl, 7, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_ARP, 6, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, roce::kEtherTypeIpv4, 0, 2),
    BPF_STMT(BPF_LD | BPF_B | BPF_ABS, roce::kEthernetBytes + 9),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IPPROTO_ICMP, 3, 4),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, roce::kEtherTypeIpv6, 0, 3),
    BPF_STMT(BPF_LD | BPF_B | BPF_ABS, roce::kEthernetBytes + 6),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IPPROTO_ICMPV6, 0, 1),
    BPF_STMT(BPF_RET | BPF_K, kWholeFrame),
    BPF_STMT(BPF_RET | BPF_K, 0),
};

std::span<const sock_filter> FilterFor(PacketPort::Traffic traffic) {
  if (traffic == PacketPort::Traffic::kRoce) return kRoceFilter;
  if (traffic == PacketPort::Traffic::kAll) return kIncomingFilter;
  return kControlFilter;
}

// The kernel reports a frame's VLAN tag apart from it.
roce::MutableBytes WithTag(roce::MutableBytes frame, const msghdr& message) {
  constexpr size_t kMacsBytes = 2 * sizeof(roce::Mac);
  const cmsghdr* field = CMSG_FIRSTHDR(&message);
  if (field == nullptr || frame.size() < kMacsBytes) return frame;
  const auto details = roce::LoadRaw<tpacket_auxdata>(CMSG_DATA(field));
  if ((details.tp_status & TP_STATUS_VLAN_VALID) == 0) return frame;
  uint8_t* tagged = frame.data() - roce::kVlanBytes;
  std::memmove(tagged, frame.data(), kMacsBytes);
  roce::Store32(tagged + kMacsBytes, uint32_t{details.tp_vlan_tpid} << 16 | details.tp_vlan_tci);
  return {tagged, roce::kVlanBytes + frame.size()};
}

}  // namespace

absl::StatusOr<std::unique_ptr<PacketPort>> PacketPort::Open(const Interface& interface,
                                                             Traffic traffic, EventLoop& loop,
                                                             roce::Counters& counters) {
  std::unique_ptr<PacketSender> sender = PacketSender::Open(interface.index);
  if (sender == nullptr && errno == EPERM) {
    return absl::PermissionDeniedError(
        absl::StrCat("a port on ", interface.name,
                     " needs CAP_NET_RAW; run as root, or use --udp, which needs no rights"));
  }
  const auto failure = [&interface] {
    return absl::UnavailableError(absl::StrCat("cannot open a packet socket on ", interface.name,
                                               ": ", ErrorText(errno), "; use --udp"));
  };
  if (sender == nullptr) return failure();
  Descriptor receiver = OpenSocket(AF_PACKET, SOCK_RAW);
  if (!receiver.valid()) return failure();
  AttachFilter(receiver.get(), FilterFor(traffic));
  SetOption(receiver.get(), SOL_PACKET, PACKET_AUXDATA, 1);
  // Without this the kernel clones what is sent, only for the filter to drop it.
  SetOption(receiver.get(), SOL_PACKET, PACKET_IGNORE_OUTGOING, 1);
  const sockaddr_ll where{.sll_family = AF_PACKET,
                          .sll_protocol = htons(ETH_P_ALL),
                          .sll_ifindex = static_cast<int>(interface.index)};
  if (bind(receiver.get(), reinterpret_cast<const sockaddr*>(&where), sizeof where) != 0) {
    return failure();
  }
  return std::make_unique<PacketPort>(std::move(receiver), std::move(sender), loop, counters);
}

size_t PacketPort::Transmit(std::span<rte_mbuf*> frames) {
  ExpectFrames();
  return SendThrough(*sender_, frames, counters_);
}

// Kernels before 6.2 cannot tell a packet socket the size of a UDP batch's packets.
void PacketPort::OnMessage(msghdr& message, roce::MutableBytes data, FrameSink take) {
  const roce::MutableBytes frame = WithTag(data, message);
  std::optional<roce::Batch> batch =
      roce::Batch::In(frame, roce::kEthernetBytes + frame.size() - data.size());
  if (!batch) return take({frame});
  batch->FindPacketBytes();
  Split(*batch, take);
}

}  // namespace uroce::pmd
