#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "roce/wire/packet.h"

namespace uroce::capture {

// The first thing found wrong with the layout of a datagram to the RoCE port.
enum class Flaw : uint8_t {
  kNone,
  kIpOptions,  // IPv4 options or an IPv6 extension header.
  kFragment,   // The first fragment of a datagram.
  kIpLength,   // The IP length is more than the frame had on the wire.
  kCutBatch,   // The snap length cut what may be a batch, as its UDP checksum is unfinished.
  kUdpLength,  // The UDP length disagrees with the IP length.
  kTooShort,   // No room for the opcode's headers, the padding and the ICRC.
  kUnaligned,  // What UDP carries is no multiple of four bytes.
  kVersion,    // The transport version is not 0.
};

// Such as "the UDP length disagrees with the IP length".
std::string_view Describe(Flaw flaw);

enum class Icrc : uint8_t {
  kValid,
  kInvalid,
  kZero,     // As it is before a NIC fills it in.
  kUnknown,  // The capture lacks its bytes, or a flaw hides where they are.
};

// A PFC frame (802.1Qbb), or a plain pause (802.3x), which stops all eight priorities.
struct Pause {
  bool per_priority = false;
  uint8_t priorities = 0;            // A bit for each priority that `quanta` applies to.
  std::array<uint16_t, 8> quanta{};  // In units of 512 bit times. Zero resumes.
};

// A frame of a capture that bears on RoCE v2. Its spans last until the next frame is read.
struct Frame {
  enum class Kind : uint8_t { kRoce, kPause };

  Kind kind = Kind::kRoce;
  uint64_t number = 0;  // From 1, as Wireshark counts.
  int64_t time_ns = 0;  // Since the Unix epoch. It may step backwards.
  uint32_t wire_bytes = 0;

  // `datagram` and `payload` hold only what was captured. MACs that the link type lacks are zero,
  // and of two VLAN tags the inner one is kept. Of a pause, only the envelope's MACs are set.
  roce::Packet packet;
  uint32_t datagram_bytes = 0;   // What `packet.datagram` had on the wire.
  uint32_t payload_bytes = 0;    // What `packet.payload` had on the wire.
  bool has_bth = true;           // False only with a flaw. Then no header field is set.
  bool has_headers = true;       // False if the headers after the BTH are cut off. They read as 0.
  bool bad_ip_checksum = false;  // Which offload also causes, in a capture made at the sender.
  bool displaced = false;  // A fault copied it or held it back, so its sender did not time it.
  bool held_back = false;  // The second of those.
  bool dropped = false;    // A fault kept it from its receiver. See Reader::IncludeDropped().
  Flaw flaw = Flaw::kNone;
  Icrc icrc = Icrc::kUnknown;

  Pause pause;

  // Whether a receiver would have passed it to a QP, as far as the capture shows.
  bool sound() const { return flaw == Flaw::kNone && icrc != Icrc::kInvalid; }
};

}  // namespace uroce::capture
