#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "roce/wire/address.h"
#include "roce/wire/bytes.h"
#include "roce/wire/mtu.h"
#include "roce/wire/opcode.h"
#include "roce/wire/psn.h"

namespace uroce::roce {

inline constexpr uint16_t kRocePort = 4791;
inline constexpr uint16_t kEtherTypeIpv4 = 0x0800;
inline constexpr uint16_t kEtherTypeIpv6 = 0x86DD;
inline constexpr uint16_t kEtherTypeVlan = 0x8100;
inline constexpr uint8_t kProtocolUdp = 17;

inline constexpr size_t kEthernetBytes = 14;
inline constexpr size_t kVlanBytes = 4;
inline constexpr size_t kIpv4Bytes = 20;
inline constexpr size_t kIpv6Bytes = 40;
inline constexpr size_t kUdpBytes = 8;
inline constexpr size_t kIcrcBytes = 4;
inline constexpr size_t kMaxEnvelopeBytes = kEthernetBytes + kVlanBytes + kIpv6Bytes + kUdpBytes;
inline constexpr size_t kMaxTransportHeaderBytes = 44;  // An XRC atomic request.
inline constexpr size_t kMaxFrameBytes =
    kMaxEnvelopeBytes + kMaxTransportHeaderBytes + kMaxPathMtu + kIcrcBytes;

inline constexpr uint16_t kDefaultPartitionKey = 0xFFFF;
inline constexpr uint32_t kManagementQp = 1;
inline constexpr uint32_t kMulticastQp = 0xFFFFFF;
inline constexpr uint16_t kNoVlan = 0xFFFF;

// The Ethernet, IP and UDP fields of a frame.
struct Envelope {
  Gid source;
  Gid destination;
  Mac source_mac{};
  Mac destination_mac{};
  uint16_t vlan = kNoVlan;  // The whole tag: priority and id.
  uint16_t source_port = 0;
  uint32_t flow_label = 0;
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 64;

  bool operator==(const Envelope&) const = default;
};

// The AETH's syndrome is a kind in bits 6 and 5, and a credit count, timer or code below.
enum class AckKind : uint8_t { kAck = 0x00, kRnrNak = 0x20, kReserved = 0x40, kNak = 0x60 };
enum class NakCode : uint8_t { kSequence, kInvalidRequest, kRemoteAccess, kRemoteOperation };

inline constexpr uint8_t kAckWithoutCredits = 0x1F;
constexpr uint8_t NakSyndrome(NakCode code) { return 0x60 | static_cast<uint8_t>(code); }
constexpr uint8_t RnrSyndrome(uint8_t timer) { return 0x20 | (timer & 0x1F); }
constexpr AckKind AckKindOf(uint8_t syndrome) { return static_cast<AckKind>(syndrome & 0x60); }

// The BTH and every extended header, in host order. The opcode says which fields count.
struct Headers {
  uint8_t opcode = 0;
  bool solicited = false;
  bool ack_request = false;
  uint8_t syndrome = 0;  // AETH
  uint16_t partition_key = kDefaultPartitionKey;
  uint32_t destination_qp = 0;
  Psn psn;
  uint32_t msn = 0;             // AETH
  uint32_t queue_key = 0;       // DETH
  uint32_t source_qp = 0;       // DETH
  uint32_t xrc_srq = 0;         // XRCETH
  uint32_t flush = 0;           // FETH: selectivity level in bits 5 and 4, placement type below
  uint64_t address = 0;         // RETH, AtomicETH
  uint32_t rkey = 0;            // RETH, AtomicETH
  uint32_t length = 0;          // RETH
  uint64_t swap_or_add = 0;     // AtomicETH
  uint64_t compare = 0;         // AtomicETH
  uint64_t original = 0;        // AtomicAckETH
  uint32_t immediate = 0;       // ImmDt
  uint32_t invalidate_key = 0;  // IETH

  const OpcodeInfo& info() const { return kOpcodes[opcode]; }
};

// A parsed frame. The spans point into it; every other field is a copy.
struct Packet : Headers {
  Envelope envelope;
  Bytes datagram;  // From the IP header to the ICRC, inclusive.
  Bytes payload;   // Without padding.
  uint8_t pad = 0;
};

// Equal to Packet{}. GCC clears a new one with `rep stos`, which takes longer than copying this.
extern const Packet kBlankPacket;

enum class ParseResult : uint8_t {
  kOk,
  kNotRoce,    // Sound, but not UDP to port 4791.
  kMalformed,  // Cut short, or its lengths, checksum or version are wrong.
};

// Parses an Ethernet frame. It leaves the ICRC unchecked, and a reserved opcode is no error here.
ParseResult ParseFrame(Bytes frame, Packet& packet);

// The steps of ParseFrame() that check nothing, for those who must read broken or partial frames.
// The caller vouches that the whole header is there.
void ReadIpv4Fields(const uint8_t* ip, Envelope& envelope);
void ReadIpv6Fields(const uint8_t* ip, Envelope& envelope);
void ReadBth(const uint8_t* bth, Packet& packet);
void ReadExtendedHeaders(const uint8_t* after_bth, Headers& headers);
inline uint8_t TransportVersionOf(const uint8_t* bth) { return bth[1] & 0x0F; }

// One line that names the opcode and the fields it carries.
std::string Describe(const Headers& headers, size_t payload_bytes);
inline std::string Describe(const Packet& packet) {
  return Describe(packet, packet.payload.size());
}

// The one's complement sum of RFC 1071, folded to 16 bits and not inverted.
uint16_t OnesComplementSum(Bytes bytes, uint32_t initial = 0);
// For a header without options.
void MendIpv4Checksum(uint8_t* ip);

// The UDP source port that Linux derives from a flow label, and the label from two QP numbers.
uint16_t SourcePortFor(uint32_t flow_label);
uint32_t FlowLabelFor(uint32_t local_qp, uint32_t remote_qp);

}  // namespace uroce::roce
