#include "pmd/ipc/sockets/packet_sender.h"

#include <linux/if_packet.h>

#include <algorithm>
#include <array>

#include "pmd/ipc/sockets/socket.h"

namespace uroce::pmd {
namespace {

// struct virtio_net_hdr, whose header is not valid C++.
struct OffloadHeader {
  static constexpr uint8_t kNeedsChecksum = 1;
  static constexpr uint8_t kUdpSegments = 5;

  uint8_t flags = 0;
  uint8_t segmentation = 0;
  uint16_t header_bytes = 0;
  uint16_t segment_bytes = 0;
  uint16_t checksum_from = 0;
  uint16_t checksum_at = 0;
};

// Makes the headers of one frame those of a batch. Its UDP checksum covers only the pseudo-header,
// and whoever cuts the batch completes it.
void StretchHeaders(uint8_t* ip, bool ipv4, size_t packet_bytes) {
  const auto udp_length = static_cast<uint16_t>(roce::kUdpBytes + packet_bytes);
  uint8_t* udp = ip + (ipv4 ? roce::kIpv4Bytes : roce::kIpv6Bytes);
  if (ipv4) {
    roce::Store16(ip + 2, static_cast<uint16_t>(roce::kIpv4Bytes + udp_length));
    roce::MendIpv4Checksum(ip);
  } else {
    roce::Store16(ip + 4, udp_length);
  }
  roce::Store16(udp + 4, udp_length);
  roce::Store16(udp + 6, roce::UnfinishedUdpChecksum(ip, udp_length));
}

}  // namespace

std::unique_ptr<PacketSender> PacketSender::Open(uint32_t interface) {
  Descriptor packets = OpenSocket(AF_PACKET, SOCK_RAW);
  if (!packets.valid() || SetOption(packets.get(), SOL_PACKET, PACKET_VNET_HDR, 1) != 0) {
    return nullptr;
  }
  EnlargeBuffers(packets.get());
  return std::make_unique<PacketSender>(std::move(packets), interface);
}

int PacketSender::SendBatch(const Outgoing& batch) {
  const roce::MutableBytes first = batch.frames.front();
  OffloadHeader offload;
  std::array<uint8_t, roce::kMaxEnvelopeBytes> headers;
  std::array<iovec, 2 + roce::kMaxBatchPackets> parts;
  parts[0] = {&offload, sizeof offload};
  parts[1] = {first.data(), first.size()};
  size_t count = 2;
  if (batch.frames.size() > 1) {
    std::copy_n(first.data(), batch.bth_offset, headers.data());
    parts[1] = {headers.data(), batch.bth_offset};
    StretchHeaders(&headers[batch.ip_offset], batch.envelope->source.IsIpv4(),
                   batch.GatherPackets(&parts[2]));
    count += batch.frames.size();
    offload = {.flags = OffloadHeader::kNeedsChecksum,
               .segmentation = OffloadHeader::kUdpSegments,
               .header_bytes = static_cast<uint16_t>(batch.bth_offset),
               .segment_bytes = static_cast<uint16_t>(batch.packet_bytes()),
               .checksum_from = static_cast<uint16_t>(batch.bth_offset - roce::kUdpBytes),
               .checksum_at = 6};
  }
  sockaddr_ll to{.sll_family = AF_PACKET,
                 .sll_protocol = roce::LoadRaw<uint16_t>(&first[roce::kEthernetBytes - 2]),
                 .sll_ifindex = static_cast<int>(interface_)};
  return SendMessage(
      socket_,
      {.msg_name = &to, .msg_namelen = sizeof to, .msg_iov = parts.data(), .msg_iovlen = count});
}

}  // namespace uroce::pmd
