#include "pmd/net/udp_sender.h"

#include <cerrno>

#include "pmd/net/ip_headers.h"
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

// The interface to send on where routes do not say, and otherwise 0.
uint32_t InterfaceFor(const roce::Envelope& envelope, const DeviceState& device) {
  const bool scoped = envelope.destination.IsMulticast() || envelope.destination.IsLinkLocal() ||
                      envelope.source.IsLinkLocal();
  return scoped ? device.gids[device.FindGid(envelope.source).value_or(0)].interface_index : 0;
}

roce::Counter CounterFor(int error) {
  if (error == EMSGSIZE) return roce::Counter::kDropOversize;
  if (error == EAGAIN || error == ENOBUFS) return roce::Counter::kDropQueueFull;
  return roce::Counter::kDropLinkDown;
}

}  // namespace

const UdpSender::Source& UdpSender::SourceFor(const roce::Envelope& envelope) {
  const int family = FamilyOf(envelope.destination);
  Source& source =
      sources_[envelope.source_port % kSocketsPerFamily * 2 + (family == AF_INET ? 0 : 1)];
  if (source.socket.valid()) return source;
  Descriptor udp = OpenSendingSocket(family);
  for (int attempt = 0; attempt < kPortsTried; ++attempt) {
    const auto port = static_cast<uint16_t>(kSourcePortRange |
                                            (envelope.source_port + attempt * kSocketsPerFamily));
    if (Bind(udp.get(), SocketAddress::Any(family, port)) == 0) {
      source = {std::move(udp), port};
      break;
    }
  }
  return source;
}

bool UdpSender::Prepare(size_t index, roce::MutableBytes frame, const DeviceState& device) {
  roce::Packet packet;
  if (roce::ParseFrame(frame, packet) != roce::ParseResult::kOk) return false;
  const roce::Envelope& envelope = packet.envelope;
  const Source& source = SourceFor(envelope);
  const roce::MutableBytes udp = frame.subspan(HeaderBytesThroughIp(envelope));
  if (source.port != envelope.source_port) {
    // By difference, so that an ICRC that was wrong stays wrong.
    const uint32_t before = roce::ComputeIcrc(packet.datagram);
    roce::Store16(udp.data(), source.port);
    uint8_t* icrc = frame.last(roce::kIcrcBytes).data();
    roce::StoreRaw(icrc,
                   roce::LoadRaw<uint32_t>(icrc) ^ before ^ roce::ComputeIcrc(packet.datagram));
  }

  const uint32_t interface = InterfaceFor(envelope, device);
  Slot& slot = slots_[index];
  slot.socket = source.socket.get();
  slot.payload = {&udp[roce::kUdpBytes], udp.size() - roce::kUdpBytes};
  slot.destination = SocketAddress(envelope.destination, roce::kRocePort, interface);
  msghdr& message = messages_[index].msg_hdr;
  message = {.msg_name = slot.destination.get(),
             .msg_namelen = SocketAddress::size(),
             .msg_iov = &slot.payload,
             .msg_iovlen = 1,
             .msg_control = slot.control};
  AddIpFields(message, envelope, interface);
  return true;
}

void UdpSender::Send(std::span<rte_mbuf* const> frames, const DeviceState& device) {
  unsigned count = 0;
  for (rte_mbuf* frame : frames) {
    if (Prepare(count, BytesOf(frame), device)) ++count;
  }
  counters_.Add(roce::Counter::kDropMalformed, frames.size() - count);

  for (unsigned first = 0; first < count;) {
    unsigned end = first + 1;
    while (end < count && slots_[end].socket == slots_[first].socket) ++end;
    const int sent = sendmmsg(slots_[first].socket, &messages_[first], end - first, 0);
    if (sent < 0) counters_.Add(CounterFor(errno));
    first += std::max(sent, 1);
  }
}

}  // namespace uroce::pmd
