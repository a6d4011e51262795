#include "tools/check/frame_rules.h"

#include "absl/strings/str_cat.h"
#include "roce/wire/icrc.h"

namespace uroce::check {
namespace {

using absl::StrCat;
using capture::Flaw;
using roce::Message;

constexpr uint32_t kAtomicWriteBytes = 8;
constexpr uint8_t kLastNakCode = 4;  // Invalid RD request.

uint32_t CarriedIcrc(const capture::Frame& frame) {
  return roce::LoadRaw<uint32_t>(frame.packet.datagram.last(roce::kIcrcBytes).data());
}

// In the order of the bytes on the wire, as Wireshark shows it.
std::string IcrcText(uint32_t icrc) {
  return StrCat("0x", absl::Hex(__builtin_bswap32(icrc), absl::kZeroPad8));
}

Claim ClaimFor(Flaw flaw) {
  const std::string seen(capture::Describe(flaw));
  switch (flaw) {
    case Flaw::kUdpLength:
    case Flaw::kTooShort:
      return {Rule::kPacketLength, seen, "lengths that agree, and cover the headers and the ICRC"};
    case Flaw::kUnaligned:
      return {Rule::kPadding, seen, "a payload padded to a multiple of 4 B"};
    case Flaw::kVersion:
      return {Rule::kTransportVersion, seen, "version 0"};
    default:  // Routers fragment, and mirror ports cut frames without saying so.
      return {Rule::kFrameUnreadable, seen};
  }
}

std::optional<Claim> CheckPayload(const capture::Frame& frame) {
  const roce::Packet& packet = frame.packet;
  const roce::OpcodeInfo& info = packet.info();
  const uint32_t bytes = frame.payload_bytes;
  const auto claim = [&](Rule rule, std::string expected) {
    return Claim{rule,
                 StrCat(roce::OpcodeName(packet.opcode), " carries ", bytes, " B and ", packet.pad,
                        " B of padding"),
                 std::move(expected)};
  };
  if (!info.Has(roce::kPayload)) {
    if (bytes + packet.pad > 0) return claim(Rule::kPacketLength, "no payload");
  } else if (info.message == Message::kAtomicWrite) {
    if (bytes != kAtomicWriteBytes) return claim(Rule::kPacketLength, "8 B");
    if (frame.has_headers && packet.length != bytes) {
      return claim(Rule::kPacketLength, StrCat("a length of 8 in its RETH, not ", packet.length));
    }
  } else if (!info.Has(roce::kLast)) {
    if (packet.pad != 0) return claim(Rule::kPadding, "padding only in a message's last packet");
    if (!IsPathMtu(bytes)) return claim(Rule::kPathMtu, "256, 512, 1024, 2048 or 4096 B");
  } else if (bytes > roce::kMaxPathMtu) {
    return claim(Rule::kPathMtu, "at most 4096 B");
  } else if (bytes == 0 && !info.Has(roce::kFirst)) {
    return claim(Rule::kPacketLength, "at least 1 B in the last of several packets");
  }
  return std::nullopt;
}

std::optional<Claim> CheckSyndrome(const roce::Packet& packet) {
  const roce::AckKind kind = roce::AckKindOf(packet.syndrome);
  if (kind == roce::AckKind::kAck) return std::nullopt;
  const bool may_refuse = packet.info().message == Message::kAcknowledge;
  const bool defined = kind == roce::AckKind::kRnrNak ||
                       (kind == roce::AckKind::kNak && (packet.syndrome & 0x1F) <= kLastNakCode);
  if (may_refuse && defined) return std::nullopt;
  return Claim{
      Rule::kAckSyndrome,
      StrCat(roce::OpcodeName(packet.opcode), " has syndrome 0x", absl::Hex(packet.syndrome)),
      may_refuse ? "an ACK, an RNR NAK, or a NAK with a code from 0 to 4"
                 : "an ACK, since a NAK comes in a packet of its own"};
}

}  // namespace

std::optional<Claim> CheckFraming(const capture::Frame& frame) {
  const roce::Packet& packet = frame.packet;
  if (frame.flaw != Flaw::kNone) return ClaimFor(frame.flaw);
  if (frame.icrc == capture::Icrc::kInvalid) {
    return Claim{Rule::kIcrc, StrCat("the ICRC is ", IcrcText(CarriedIcrc(frame))),
                 IcrcText(roce::ComputeIcrc(packet.datagram))};
  }
  if (packet.info().message == Message::kUnknown) {
    return Claim{Rule::kOpcodeUnknown, roce::OpcodeName(packet.opcode),
                 "an opcode of RC, UC, UD or XRC, or a CNP"};
  }
  return std::nullopt;
}

std::optional<Claim> CheckFields(const capture::Frame& frame) {
  if (std::optional<Claim> claim = CheckPayload(frame)) return claim;
  if (!frame.has_headers || !frame.packet.info().Has(roce::kAeth)) return std::nullopt;
  return CheckSyndrome(frame.packet);
}

}  // namespace uroce::check
