#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "roce/wire/packet.h"

namespace uroce::roce {

// Writes frames for one envelope, whose bytes it lays out once.
class FrameBuilder {
 public:
  FrameBuilder() = default;
  explicit FrameBuilder(const Envelope& envelope);

  size_t FrameBytes(uint8_t opcode, size_t payload_bytes) const {
    return size_ + kOpcodes[opcode].header_bytes + ((payload_bytes + 3) & ~size_t{3}) + kIcrcBytes;
  }

  // Writes all of a frame of FrameBytes() but its payload, and returns where that belongs.
  // The ICRC is left zero, as with checksum offload: see SealFrame().
  uint8_t* Write(uint8_t* frame, const Headers& headers, size_t payload_bytes) const;
  // Gives a copy of a send or a write of one packet another PSN and, if it has one, remote address.
  void Renumber(uint8_t* frame, const Headers& model, Psn psn, uint64_t address) const {
    const OpcodeInfo& info = model.info();
    uint8_t* bth = frame + size_;
    Store32(bth + 8, (model.ack_request ? 1U << 31 : 0) | psn.value());
    if (info.Has(kReth)) Store64(bth + kBthBytes + (info.Has(kXrcEth) ? 4 : 0), address);
  }
  // Writes all of a CNP, which has FrameBytes(kCnpOpcode, kCnpReservedBytes).
  void WriteCnp(uint8_t* frame, uint32_t destination_qp) const;

 private:
  std::array<uint8_t, kMaxEnvelopeBytes> bytes_{};
  uint8_t size_ = 0;
  uint8_t ip_offset_ = 0;
  bool ipv4_ = false;
  uint16_t ipv4_sum_without_length_ = 0;
};

// Changes the PSN and MSN of a plain ACK with one store, and leaves its ICRC as it was.
inline void RenumberAck(MutableBytes frame, Psn psn, uint32_t msn) {
  const uint32_t aeth = uint32_t{kAckWithoutCredits} << 24 | (msn & kLow24Bits);
  Store64(frame.last(sizeof(uint64_t) + kIcrcBytes).data(), uint64_t{psn.value()} << 32 | aeth);
}

// A whole frame with its ICRC, for callers off the fast path.
std::vector<uint8_t> BuildFrame(const Envelope& envelope, const Headers& headers, Bytes payload);

}  // namespace uroce::roce
