#include "roce/wire/batch.h"

#include <algorithm>

#include "roce/wire/icrc.h"

namespace uroce::roce {
namespace {

constexpr size_t kSmallestPacket = kBthBytes + kIcrcBytes;
constexpr size_t kLargestPacket = kMaxFrameBytes - kMaxEnvelopeBytes;

bool IsPacketSize(size_t bytes) {
  return bytes >= kSmallestPacket && bytes <= kLargestPacket && bytes % 4 == 0;
}

// The same P_Key and version, and reserved bits that are zero.
bool MayFollow(const uint8_t* bth, const uint8_t* first) {
  return Load16(bth + 2) == Load16(first + 2) && TransportVersionOf(bth) == 0 &&
         (bth[4] & 0x3F) == 0 && (bth[8] & 0x7F) == 0;
}

}  // namespace

uint16_t UnfinishedUdpChecksum(const uint8_t* ip, uint16_t udp_length) {
  const Bytes addresses = ip[0] >> 4 == 4 ? Bytes(ip + 12, 8) : Bytes(ip + 8, 32);
  return OnesComplementSum(addresses, kProtocolUdp + udp_length);
}

std::optional<Batch> Batch::In(MutableBytes frame, size_t ip_offset) {
  if (frame.size() < ip_offset + kIpv4Bytes + kUdpBytes) return std::nullopt;
  const uint8_t* ip = &frame[ip_offset];
  Batch batch;
  batch.ipv4_ = ip[0] == 0x45;
  const size_t ip_bytes = batch.ipv4_ ? kIpv4Bytes : kIpv6Bytes;
  const size_t length = batch.ipv4_ ? Load16(ip + 2) : kIpv6Bytes + Load16(ip + 4);
  const bool plain_udp = batch.ipv4_ ? ip[9] == kProtocolUdp && (Load16(ip + 6) & 0x3FFF) == 0 &&
                                           OnesComplementSum({ip, kIpv4Bytes}) == 0xFFFF
                                     : ip[0] >> 4 == 6 && ip[6] == kProtocolUdp;
  batch.ip_offset_ = ip_offset;
  batch.header_bytes_ = ip_offset + ip_bytes + kUdpBytes;
  if (!plain_udp || batch.header_bytes_ > kMostHeaderBytes || ip_offset + length > frame.size() ||
      length < ip_bytes + kUdpBytes + kSmallestPacket || Load16(ip + ip_bytes + 2) != kRocePort ||
      Load16(ip + ip_bytes + 4) != length - ip_bytes) {
    return std::nullopt;
  }
  std::copy_n(frame.data(), batch.header_bytes_, batch.headers_.data());
  batch.rest_ = frame.subspan(batch.header_bytes_, length - ip_bytes - kUdpBytes);
  batch.packet_bytes_ = batch.rest_.size();
  batch.id_ = Load16(ip + 4);
  batch.ipv4_sum_of_the_rest_ =
      OnesComplementSum({ip + 12, 8}, Load16(ip) + Load16(ip + 6) + Load16(ip + 8));
  return batch;
}

void Batch::SetPacketBytes(size_t bytes) {
  if (bytes > 0) packet_bytes_ = bytes;
  id_is_known_ = false;
}

bool Batch::FindPacketBytes() {
  const size_t all = rest_.size();
  if (IsPacketSize(all)) {
    const Bytes datagram(rest_.data() - ip_and_udp_bytes(), rest_.data() + all);
    is_one_right_frame_ = ComputeIcrc(datagram) == LoadRaw<uint32_t>(&rest_[all - kIcrcBytes]);
    if (is_one_right_frame_) return false;
  }
  const size_t most = std::min(all - kSmallestPacket, kLargestPacket);
  for (size_t bytes = kSmallestPacket; bytes <= most; bytes += 4) {
    if (!MayFollow(&rest_[bytes], rest_.data())) continue;
    // A payload can look like a BTH, and either of the first two packets can be damaged.
    if (EndsInRightIcrc(rest_.first(bytes), id_) ||
        EndsInRightIcrc(rest_.subspan(bytes, std::min(bytes, all - bytes)), id_ + 1)) {
      packet_bytes_ = bytes;
      return true;
    }
  }
  return false;
}

bool Batch::EndsInRightIcrc(Bytes packet, uint16_t id) const {
  std::array<uint8_t, kMostHeaderBytes> headers;
  const Bytes datagram = WriteHeaders(headers.data(), packet.size(), id);
  return ComputeIcrc(datagram.first(ip_and_udp_bytes()), packet) ==
         LoadRaw<uint32_t>(packet.last(kIcrcBytes).data());
}

MutableBytes Batch::WriteHeaders(uint8_t* frame, size_t packet_bytes, uint16_t id) const {
  std::copy_n(headers_.data(), header_bytes_, frame);
  uint8_t* ip = frame + ip_offset_;
  uint8_t* udp = frame + header_bytes_ - kUdpBytes;
  const auto udp_length = static_cast<uint16_t>(kUdpBytes + packet_bytes);
  Store16(udp + 4, udp_length);
  Store16(udp + 6, 0);  // A batch's checksum is not that of any frame.
  if (ipv4_) {
    Store16(ip + 2, static_cast<uint16_t>(kIpv4Bytes + udp_length));
    Store16(ip + 4, id);
    uint32_t sum = ipv4_sum_of_the_rest_ + uint32_t{kIpv4Bytes} + udp_length + id;
    sum = (sum & 0xFFFF) + (sum >> 16);
    Store16(ip + 10, static_cast<uint16_t>(~(sum + (sum >> 16))));
  } else {
    Store16(ip + 4, udp_length);
  }
  return {ip, ip_and_udp_bytes() + packet_bytes};
}

Batch::Frame Batch::Take() {
  const size_t bytes = std::min(packet_bytes_, rest_.size());
  const MutableBytes frame(rest_.data() - header_bytes_, header_bytes_ + bytes);
  rest_ = rest_.subspan(bytes);
  if (is_one_right_frame_) {
    uint8_t* udp = &frame[header_bytes_ - kUdpBytes];
    // No offload has finished this checksum, and in a capture it would suggest a batch.
    if (Load16(udp + 6) == UnfinishedUdpChecksum(&frame[ip_offset_], Load16(udp + 4))) {
      Store16(udp + 6, 0);
    }
    return {frame, true};
  }

  const MutableBytes datagram = WriteHeaders(frame.data(), bytes, id_);
  const bool right = IsPacketSize(bytes) && IsRightWithPossibleId(frame.data(), datagram);
  // A damaged first packet tells no id.
  id_is_known_ |= right;
  is_first_ = false;
  id_ = Load16(&datagram[4]) + 1;
  return {frame, right};
}

// Segmentation counts the ids up. But receive offload also merges frames that all have one id, and
// those of several batches, each of which counts from 0.
bool Batch::IsRightWithPossibleId(uint8_t* frame, MutableBytes datagram) const {
  if (!ipv4_ || (is_first_ && id_is_known_)) {
    return ComputeIcrc(datagram) == LoadRaw<uint32_t>(datagram.last(kIcrcBytes).data());
  }
  if (!RecoverIpv4Id(datagram)) return false;
  const uint16_t id = Load16(&datagram[4]);
  if (!id_is_known_ || static_cast<uint16_t>(id_ - id) <= 1 || id < kMaxBatchPackets) return true;
  WriteHeaders(frame, datagram.size() - ip_and_udp_bytes(), id_);
  return false;
}

}  // namespace uroce::roce
