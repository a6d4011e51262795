#include "pmd/net/udp_receiver.h"

#include <netinet/udp.h>

#include <cerrno>

#include "pmd/net/ip_headers.h"

namespace uroce::pmd {
namespace {

// IPV6_FLOWINFO, whose header clashes with <netinet/in.h>.
constexpr int kIpv6FlowInfo = 11;

void ReadIpv4Field(int type, const uint8_t* value, roce::Envelope& envelope) {
  if (type == IP_PKTINFO) {
    envelope.destination =
        roce::Gid::FromIpv4(roce::Load32(value + offsetof(in_pktinfo, ipi_addr)));
  }
  if (type == IP_TOS) envelope.traffic_class = *value;
  if (type == IP_TTL) envelope.hop_limit = static_cast<uint8_t>(roce::LoadRaw<int>(value));
}

void ReadIpv6Field(int type, const uint8_t* value, roce::Envelope& envelope) {
  if (type == IPV6_PKTINFO) envelope.destination = roce::Gid::FromBytes(value);
  if (type == IPV6_HOPLIMIT) envelope.hop_limit = static_cast<uint8_t>(roce::LoadRaw<int>(value));
  if (type == kIpv6FlowInfo) {
    envelope.traffic_class = static_cast<uint8_t>(roce::Load32(value) >> 20);
    envelope.flow_label = roce::Load32(value) & 0xFFFFF;
  }
}

roce::MutableBytes PrependHeaders(roce::MutableBytes data, const roce::Envelope& envelope) {
  const size_t header_bytes = HeaderBytesThroughIp(envelope) + roce::kUdpBytes;
  const auto length = static_cast<uint16_t>(roce::kUdpBytes + data.size());
  uint8_t* frame = data.data() - header_bytes;
  uint8_t* udp = WriteHeadersThroughIp(frame, envelope, roce::kProtocolUdp, length);
  roce::StoreRaw(udp, std::array<uint16_t, 4>{htons(envelope.source_port), htons(roce::kRocePort),
                                              htons(length), 0});
  return {frame, header_bytes + data.size()};
}

}  // namespace

Descriptor UdpReceiver::Listen(int family) {
  Descriptor udp = OpenUdpSocket(family);
  if (!udp.valid()) return udp;
  if (family == AF_INET) {
    for (const int field : {IP_PKTINFO, IP_RECVTOS, IP_RECVTTL}) {
      SetOption(udp.get(), IPPROTO_IP, field, 1);
    }
  } else {
    for (const int field : {IPV6_RECVPKTINFO, IPV6_RECVHOPLIMIT, kIpv6FlowInfo}) {
      SetOption(udp.get(), IPPROTO_IPV6, field, 1);
    }
    // RoCE senders leave the UDP checksum zero.
    SetOption(udp.get(), IPPROTO_UDP, UDP_NO_CHECK6_RX, 1);
  }
  // A kernel that lacks it cuts the batches.
  SetOption(udp.get(), IPPROTO_UDP, UDP_GRO, 1);
  if (const int error = Bind(udp.get(), SocketAddress::Any(family, roce::kRocePort))) {
    udp.Close();
    errno = error;
  }
  return udp;
}

void UdpReceiver::OnMessage(msghdr& message, roce::MutableBytes data, FrameSink take) {
  const auto source = roce::LoadRaw<SocketAddress>(static_cast<uint8_t*>(message.msg_name));
  roce::Envelope envelope{.source = source.address(), .source_port = source.port()};
  int packet_bytes = 0;
  for (cmsghdr* field = CMSG_FIRSTHDR(&message); field != nullptr;
       field = CMSG_NXTHDR(&message, field)) {
    const uint8_t* value = CMSG_DATA(field);
    if (field->cmsg_level == IPPROTO_IP) ReadIpv4Field(field->cmsg_type, value, envelope);
    if (field->cmsg_level == IPPROTO_IPV6) ReadIpv6Field(field->cmsg_type, value, envelope);
    if (field->cmsg_level == IPPROTO_UDP) packet_bytes = roce::LoadRaw<int>(value);
  }
  envelope.destination_mac =
      envelope.destination.IsMulticast() ? roce::MulticastMacOf(envelope.destination) : device_.mac;
  const roce::MutableBytes frame = PrependHeaders(data, envelope);
  std::optional<roce::Batch> batch = roce::Batch::In(frame, roce::kEthernetBytes);
  if (!batch) return take({frame});
  batch->SetPacketBytes(packet_bytes);
  Split(*batch, take);
}

}  // namespace uroce::pmd
