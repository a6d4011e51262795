#pragma once

#include <array>
#include <optional>

#include "roce/wire/packet.h"

namespace uroce::roce {

// The most that Linux takes in one batch.
inline constexpr size_t kMaxBatchPackets = 64;
inline constexpr size_t kMaxBatchBytes = 65535;  // From the IP header on.

// What a UDP checksum holds until the offloads have run: the sum of the addresses and the length.
uint16_t UnfinishedUdpChecksum(const uint8_t* ip, uint16_t udp_length);

// What UDP segmentation and receive offload pass around in place of frames: one set of headers up
// to UDP's, and then several packets, each from its BTH to its ICRC. All but the last have one
// size. A plain frame is a batch of one.
class Batch {
 public:
  // The IP header starts at `ip_offset`. Gives nothing unless a whole, sound UDP datagram to the
  // RoCE port is there.
  static std::optional<Batch> In(MutableBytes frame, size_t ip_offset);

  // Finds the packets' size by where their BTHs and ICRCs are, for those who are not told it.
  // Returns false if there seems to be one packet, whether its ICRC is right or not.
  bool FindPacketBytes();
  // For a UDP socket, which tells the packets' size but no IPv4 id.
  void SetPacketBytes(size_t bytes);

  bool empty() const { return rest_.empty(); }
  struct Frame {
    MutableBytes bytes;
    bool icrc_is_right;
  };
  // The next frame as it was on the wire. Its headers overwrite the end of the frame before it.
  Frame Take();

 private:
  static constexpr size_t kMostHeaderBytes = 128;

  Batch() = default;

  // Writes the headers of a packet with that many bytes, and returns the datagram.
  MutableBytes WriteHeaders(uint8_t* frame, size_t packet_bytes, uint16_t id) const;
  bool EndsInRightIcrc(Bytes packet, uint16_t id) const;
  bool IsRightWithPossibleId(uint8_t* frame, MutableBytes datagram) const;
  size_t ip_and_udp_bytes() const { return header_bytes_ - ip_offset_; }

  std::array<uint8_t, kMostHeaderBytes> headers_;
  size_t header_bytes_ = 0;
  size_t ip_offset_ = 0;
  bool ipv4_ = false;
  uint16_t ipv4_sum_of_the_rest_ = 0;  // All but its length, id and checksum.
  MutableBytes rest_;
  size_t packet_bytes_ = 0;
  uint16_t id_ = 0;  // Of the next packet, if they count up.
  bool id_is_known_ = true;
  bool is_first_ = true;
  bool is_one_right_frame_ = false;
};

}  // namespace uroce::roce
