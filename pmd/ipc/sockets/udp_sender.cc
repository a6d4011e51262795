#include "pmd/ipc/sockets/udp_sender.h"

#include <netinet/udp.h>

#include <cerrno>

#include "pmd/ipc/sockets/socket.h"
#include "roce/wire/icrc.h"

namespace uroce::pmd {
namespace {

constexpr uint16_t kSourcePortRange = 0xC000;
constexpr int kPortsTried = 64;

Descriptor OpenSendingSocket(int family) {
  Descriptor udp = OpenUdpSocket(family);
  if (family == AF_INET) {
    // With this, and as long as it is not connected, a socket sends id 0 and DF.
    SetOption(udp.get(), IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
    SetOption(udp.get(), IPPROTO_IP, IP_MULTICAST_LOOP, 0);
  } else {
    SetOption(udp.get(), IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
    SetOption(udp.get(), IPPROTO_IPV6, IPV6_MULTICAST_LOOP, 0);
  }
  DiscardInput(udp.get());
  EnlargeBuffers(udp.get());
  return udp;
}

template <typename T>
void AddField(msghdr& message, int level, int type, const T& value) {
  uint8_t* at = static_cast<uint8_t*>(message.msg_control) + message.msg_controllen;
  roce::StoreRaw(
      at, cmsghdr{.cmsg_len = CMSG_LEN(sizeof value), .cmsg_level = level, .cmsg_type = type});
  roce::StoreRaw(at + CMSG_LEN(0), value);
  message.msg_controllen += CMSG_SPACE(sizeof value);
}

void AddIpFields(msghdr& message, const roce::Envelope& envelope, uint32_t interface) {
  const int hop_limit = std::max<int>(envelope.hop_limit, 1);  // The kernel refuses 0.
  const int traffic_class = envelope.traffic_class;
  if (envelope.destination.IsIpv4()) {
    AddField(message, IPPROTO_IP, IP_PKTINFO,
             in_pktinfo{.ipi_ifindex = static_cast<int>(interface),
                        .ipi_spec_dst = {htonl(envelope.source.ipv4())}});
    AddField(message, IPPROTO_IP, IP_TTL, hop_limit);
    AddField(message, IPPROTO_IP, IP_TOS, traffic_class);
  } else {
    AddField(message, IPPROTO_IPV6, IPV6_PKTINFO,
             in6_pktinfo{roce::LoadRaw<in6_addr>(envelope.source.bytes.data()), interface});
    AddField(message, IPPROTO_IPV6, IPV6_HOPLIMIT, hop_limit);
    AddField(message, IPPROTO_IPV6, IPV6_TCLASS, traffic_class);
  }
}

}  // namespace

UdpSender::~UdpSender() {
  for (const Source source : sources_) {
    if (source.port != 0) Close(source.socket);
  }
}

UdpSender::Source UdpSender::SourceFor(const roce::Envelope& envelope) {
  const int family = FamilyOf(envelope.destination);
  std::atomic<Source>& place =
      sources_[envelope.source_port % kSocketsPerFamily * 2 + (family == AF_INET ? 0 : 1)];
  Source known = place;
  if (known.port != 0) return known;
  Descriptor udp = OpenSendingSocket(family);
  if (!udp.valid()) return known;
  if (SetOption(udp.get(), IPPROTO_UDP, UDP_SEGMENT, 0) != 0) SendNoBatches();
  for (int attempt = 0; attempt < kPortsTried; ++attempt) {
    const auto port = static_cast<uint16_t>(kSourcePortRange |
                                            (envelope.source_port + attempt * kSocketsPerFamily));
    if (Bind(udp.get(), SocketAddress::Any(family, port)) != 0) continue;
    const Source opened{Keep(std::move(udp)), port};
    if (place.compare_exchange_strong(known, opened)) return opened;
    Close(opened.socket);
    break;
  }
  return known;
}

int UdpSender::SendBatch(const Outgoing& batch) {
  if (batch.envelope == nullptr) return EBADMSG;
  const roce::Envelope& envelope = *batch.envelope;
  const Source source = SourceFor(envelope);
  if (source.port == 0) return EAGAIN;
  if (source.port != envelope.source_port) {
    for (const roce::MutableBytes frame : batch.frames) {
      roce::SetSourcePort(frame.subspan(batch.ip_offset), static_cast<uint16_t>(source.port));
    }
  }

  const uint32_t interface = NeedsScope(envelope) ? interface_of_(envelope.source) : 0;
  SocketAddress destination(envelope.destination, roce::kRocePort, interface);
  std::array<iovec, roce::kMaxBatchPackets> packets;
  batch.GatherPackets(packets.data());
  alignas(cmsghdr) uint8_t control[128] = {};
  msghdr message{.msg_name = destination.get(),
                 .msg_namelen = SocketAddress::size(),
                 .msg_iov = packets.data(),
                 .msg_iovlen = batch.frames.size(),
                 .msg_control = control};
  AddIpFields(message, envelope, interface);
  if (batch.frames.size() > 1) {
    AddField(message, IPPROTO_UDP, UDP_SEGMENT, static_cast<uint16_t>(batch.packet_bytes()));
  }
  return SendMessage(source.socket, message);
}

}  // namespace uroce::pmd
