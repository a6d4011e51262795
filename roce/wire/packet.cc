#include "roce/wire/packet.h"

#include "roce/text.h"

namespace uroce::roce {
namespace {

using enum ParseResult;

// The sum does not depend on byte order, and 0xFFFF reads the same in both.
bool HasValidChecksum(const uint8_t* ip) {
  uint64_t sum = 0;
  for (size_t at = 0; at < kIpv4Bytes; at += 4) sum += LoadRaw<uint32_t>(ip + at);
  return sum % 0xFFFF == 0;
}

// Each step leaves in `rest` what the next one parses.
ParseResult ParseIpv4(Bytes& rest, Packet& packet) {
  if (rest.size() < kIpv4Bytes || rest[0] >> 4 != 4) return kMalformed;
  const uint8_t* ip = rest.data();
  if (ip[9] != kProtocolUdp) return kNotRoce;
  // Annex A17.3.1.1 allows neither options nor fragments.
  if (ip[0] != 0x45 || (Load16(ip + 6) & 0x3FFF) != 0) return kNotRoce;
  const size_t length = Load16(ip + 2);
  if (length < kIpv4Bytes || length > rest.size()) return kMalformed;
  if (!HasValidChecksum(ip)) return kMalformed;
  ReadIpv4Fields(ip, packet.envelope);
  packet.datagram = rest.first(length);
  rest = packet.datagram.subspan(kIpv4Bytes);
  return kOk;
}

ParseResult ParseIpv6(Bytes& rest, Packet& packet) {
  if (rest.size() < kIpv6Bytes || rest[0] >> 4 != 6) return kMalformed;
  const uint8_t* ip = rest.data();
  if (ip[6] != kProtocolUdp) return kNotRoce;
  const size_t length = kIpv6Bytes + Load16(ip + 4);
  if (length > rest.size()) return kMalformed;
  Envelope& envelope = packet.envelope;
  ReadIpv6Fields(ip, envelope);
  // A mapped address would pass for an IPv4 peer.
  if (envelope.source.IsIpv4() || envelope.destination.IsIpv4()) return kMalformed;
  packet.datagram = rest.first(length);
  rest = packet.datagram.subspan(kIpv6Bytes);
  return kOk;
}

ParseResult ParseEnvelope(Bytes& rest, Packet& packet) {
  if (rest.size() < kEthernetBytes + kVlanBytes) return kMalformed;
  Envelope& envelope = packet.envelope;
  envelope.destination_mac = LoadRaw<Mac>(rest.data());
  envelope.source_mac = LoadRaw<Mac>(&rest[6]);
  uint16_t ether_type = Load16(&rest[12]);
  rest = rest.subspan(kEthernetBytes);
  envelope.vlan = kNoVlan;
  if (ether_type == kEtherTypeVlan) {
    envelope.vlan = Load16(rest.data());
    ether_type = Load16(&rest[2]);
    rest = rest.subspan(kVlanBytes);
  }
  if (ether_type != kEtherTypeIpv4 && ether_type != kEtherTypeIpv6) return kNotRoce;
  const ParseResult ip =
      ether_type == kEtherTypeIpv4 ? ParseIpv4(rest, packet) : ParseIpv6(rest, packet);
  if (ip != kOk) return ip;
  if (rest.size() < kUdpBytes) return kMalformed;
  if (Load16(&rest[2]) != kRocePort) return kNotRoce;
  if (Load16(&rest[4]) != rest.size()) return kMalformed;
  envelope.source_port = Load16(rest.data());
  rest = rest.subspan(kUdpBytes);
  return kOk;
}

}  // namespace

constinit const Packet kBlankPacket{};

void ReadIpv4Fields(const uint8_t* ip, Envelope& envelope) {
  envelope.traffic_class = ip[1];
  envelope.flow_label = 0;
  envelope.hop_limit = ip[8];
  envelope.source = Gid::FromIpv4(Load32(ip + 12));
  envelope.destination = Gid::FromIpv4(Load32(ip + 16));
}

void ReadIpv6Fields(const uint8_t* ip, Envelope& envelope) {
  envelope.traffic_class = static_cast<uint8_t>(Load32(ip) >> 20);
  envelope.flow_label = Load32(ip) & 0xFFFFF;
  envelope.hop_limit = ip[7];
  envelope.source = Gid::FromBytes(ip + 8);
  envelope.destination = Gid::FromBytes(ip + 24);
}

void ReadBth(const uint8_t* bth, Packet& packet) {
  packet.opcode = bth[0];
  packet.solicited = (bth[1] & 0x80) != 0;
  packet.pad = (bth[1] >> 4) & 3;
  packet.partition_key = Load16(bth + 2);
  packet.destination_qp = Load32(bth + 4) & kLow24Bits;
  packet.ack_request = (bth[8] & 0x80) != 0;
  packet.psn = Psn(Load32(bth + 8));
}

void ReadExtendedHeaders(const uint8_t* at, Headers& headers) {
  const OpcodeInfo& info = headers.info();
  const auto next32 = [&at] { return Load32((at += 4) - 4); };
  const auto next64 = [&at] { return Load64((at += 8) - 8); };
  if (info.Has(kDeth)) {
    headers.queue_key = next32();
    headers.source_qp = next32() & kLow24Bits;
  }
  if (info.Has(kXrcEth)) headers.xrc_srq = next32() & kLow24Bits;
  if (info.Has(kFeth)) headers.flush = next32();
  if (info.Has(kReth | kAtomicEth)) {
    headers.address = next64();
    headers.rkey = next32();
  }
  if (info.Has(kReth)) headers.length = next32();
  if (info.Has(kAtomicEth)) {
    headers.swap_or_add = next64();
    headers.compare = next64();
  }
  if (info.Has(kAeth)) {
    const uint32_t word = next32();
    headers.syndrome = static_cast<uint8_t>(word >> 24);
    headers.msn = word & kLow24Bits;
  }
  if (info.Has(kAtomicAckEth)) headers.original = next64();
  if (info.Has(kImmediate)) headers.immediate = next32();
  if (info.Has(kIeth)) headers.invalidate_key = next32();
}

[[gnu::flatten]] ParseResult ParseFrame(Bytes frame, Packet& packet) {
  Bytes rest = frame;
  if (const ParseResult result = ParseEnvelope(rest, packet); result != kOk) return result;
  if (rest.size() < kBthBytes + kIcrcBytes || rest.size() % 4 != 0) return kMalformed;

  if (TransportVersionOf(rest.data()) != 0) return kMalformed;
  ReadBth(rest.data(), packet);

  const OpcodeInfo& info = packet.info();
  const size_t overhead = info.header_bytes + packet.pad + kIcrcBytes;
  if (rest.size() < overhead) return kMalformed;
  if (info.header_bytes > kBthBytes) ReadExtendedHeaders(&rest[kBthBytes], packet);
  packet.payload = rest.subspan(info.header_bytes, rest.size() - overhead);
  return kOk;
}

[[gnu::cold, gnu::noinline]] std::string Describe(const Headers& h, size_t payload_bytes) {
  using text::Hex;
  using text::StrAppend;
  const OpcodeInfo& info = h.info();
  std::string text =
      text::StrCat(OpcodeName(h.opcode), " qp=", h.destination_qp, " psn=", h.psn.value());
  if (h.ack_request) text += " ackreq";
  if (h.solicited) text += " solicited";
  if (info.Has(kDeth)) StrAppend(&text, " qkey=0x", Hex(h.queue_key), " from=", h.source_qp);
  if (info.Has(kXrcEth)) StrAppend(&text, " srq=", h.xrc_srq);
  if (info.Has(kReth | kAtomicEth)) {
    StrAppend(&text, " address=0x", Hex(h.address), " rkey=0x", Hex(h.rkey));
  }
  if (info.Has(kReth)) StrAppend(&text, " length=", h.length);
  if (info.Has(kAtomicEth)) {
    StrAppend(&text, " operand=0x", Hex(h.swap_or_add), " compare=0x", Hex(h.compare));
  }
  if (info.Has(kAeth)) StrAppend(&text, " syndrome=0x", Hex(h.syndrome), " msn=", h.msn);
  if (info.Has(kAtomicAckEth)) StrAppend(&text, " original=0x", Hex(h.original));
  if (info.Has(kImmediate)) StrAppend(&text, " immediate=0x", Hex(h.immediate));
  if (info.Has(kIeth)) StrAppend(&text, " invalidate=0x", Hex(h.invalidate_key));
  if (info.Has(kPayload)) StrAppend(&text, " payload=", payload_bytes);
  return text;
}

uint16_t OnesComplementSum(Bytes bytes, uint32_t initial) {
  uint64_t sum = initial;
  size_t at = 0;
  for (; at + 4 <= bytes.size(); at += 4) sum += Load32(&bytes[at]);
  for (; at < bytes.size(); ++at) sum += at % 2 == 0 ? bytes[at] << 8 : bytes[at];
  while (sum > 0xFFFF) sum = (sum & 0xFFFF) + (sum >> 16);
  return static_cast<uint16_t>(sum);
}

void MendIpv4Checksum(uint8_t* ip) {
  Store16(ip + 10, 0);
  Store16(ip + 10, static_cast<uint16_t>(~OnesComplementSum({ip, kIpv4Bytes})));
}

uint16_t SourcePortFor(uint32_t flow_label) {
  return static_cast<uint16_t>(0xC000 | ((flow_label & 0x3FFF) ^ ((flow_label >> 14) & 0x3F)));
}

uint32_t FlowLabelFor(uint32_t local_qp, uint32_t remote_qp) {
  uint64_t mixed = uint64_t{local_qp} * remote_qp;
  mixed ^= mixed >> 20;
  mixed ^= mixed >> 40;
  return static_cast<uint32_t>(mixed & 0xFFFFF);
}

}  // namespace uroce::roce
