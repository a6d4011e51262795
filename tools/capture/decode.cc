#include "tools/capture/decode.h"

#include <algorithm>
#include <string_view>

#include "roce/wire/batch.h"
#include "roce/wire/icrc.h"

namespace uroce::capture {
namespace {

using roce::Bytes;
using roce::Load16;
using roce::Load32;
using roce::LoadRaw;
using enum Content;

enum LinkType {
  kLinkNull = 0,
  kLinkEthernet = 1,
  kLinkRawOfLibpcap = 12,
  kLinkRawOfOpenBsd = 14,
  kLinkRaw = 101,
  kLinkLoop = 108,
  kLinkCooked = 113,
  kLinkErf = 197,
  kLinkIpv4 = 228,
  kLinkIpv6 = 229,
  kLinkIpOverInfiniBand = 242,
  kLinkInfiniBand = 247,
  kLinkCooked2 = 276,
};

enum EtherType : uint16_t {
  kErspan3 = 0x22EB,
  kBridgedEthernet = 0x6558,
  kMacControl = 0x8808,
  kServiceVlan = 0x88A8,
  kErspan = 0x88BE,
  kRoceV1Type = 0x8915,
  kMellanoxMirror = 0x8949,
  kOldServiceVlan = 0x9100,
};

enum IpProtocol : uint8_t {
  kHopByHop = 0,
  kTcp = 6,
  kRouting = 43,
  kFragmentHeader = 44,
  kGre = 47,
  kDestinationOptions = 60,
};

constexpr uint16_t kVxlanPort = 4789;
constexpr uint16_t kLinuxVxlanPort = 8472;
constexpr int kMaxIpLayers = 4;

uint64_t Digest(uint64_t digest, uint64_t word) {
  digest = (digest ^ word) * 0x9E3779B97F4A7C15;
  return digest ^ (digest >> 32);
}

uint64_t Digest(uint64_t digest, Bytes bytes) {
  size_t at = 0;
  for (; at + 8 <= bytes.size(); at += 8) digest = Digest(digest, LoadRaw<uint64_t>(&bytes[at]));
  uint64_t tail = 0;
  for (; at < bytes.size(); ++at) tail = tail << 8 | bytes[at];
  return Digest(digest, tail);
}

// One method for each layer. Each finds its header at the front of `rest_`.
class Decoder {
 public:
  Decoder(const Record& record, Frame& frame)
      : frame_(frame),
        envelope_(frame.packet.envelope),
        rest_(record.bytes),
        snapped_bytes_(record.wire_bytes - std::min<size_t>(record.wire_bytes, rest_.size())),
        capture_point_(record.interface) {}

  Decoded Run(int link_type) {
    const Content content = LinkLayer(link_type);
    return {content, identity_, capture_point_};
  }

 private:
  // Passes a header that says where the frame was seen. Null if it is cut off.
  const uint8_t* Take(size_t count) {
    if (rest_.size() < count) return nullptr;
    const uint8_t* header = rest_.data();
    capture_point_ = Digest(capture_point_, rest_.first(count));
    rest_ = rest_.subspan(count);
    return header;
  }

  bool Skip(size_t count) {
    if (rest_.size() < count) return false;
    rest_ = rest_.subspan(count);
    return true;
  }

  Content LinkLayer(int type) {
    switch (type) {
      case kLinkEthernet:
        return Ethernet();
      case kLinkCooked:
        return Cooked({.bytes = 16, .type = 14, .address_length = 5, .address = 6});
      case kLinkCooked2:
        return Cooked({.bytes = 20, .type = 0, .address_length = 11, .address = 12});
      case kLinkNull:
      case kLinkLoop:
        return Skip(4) ? Ip() : kOther;
      case kLinkRaw:
      case kLinkRawOfLibpcap:
      case kLinkRawOfOpenBsd:
      case kLinkIpv4:
      case kLinkIpv6:
        return Ip();
      case kLinkErf:
        return Erf();
      case kLinkInfiniBand:
      case kLinkIpOverInfiniBand:
        return kInfiniBand;
      default:
        return type == kNoLinkType ? kOther : kUnknownLink;
    }
  }

  struct CookedLayout {
    size_t bytes, type, address_length, address;
  };

  Content Cooked(CookedLayout layout) {
    const uint8_t* header = Take(layout.bytes);
    if (header == nullptr) return kOther;
    if (header[layout.address_length] == sizeof(roce::Mac)) {
      envelope_.source_mac = LoadRaw<roce::Mac>(header + layout.address);
    }
    return ByEtherType(Load16(header + layout.type));
  }

  Content Erf() {
    constexpr uint8_t kMoreHeaders = 0x80;
    constexpr uint8_t kErfEthernet = 2;
    constexpr uint8_t kErfInfiniBand = 21;
    constexpr uint8_t kErfInfiniBandLink = 25;
    if (rest_.size() < 16) return kOther;
    const uint8_t type = rest_[8] & ~kMoreHeaders;
    if (type == kErfInfiniBand || type == kErfInfiniBandLink) return kInfiniBand;
    if (type != kErfEthernet) return kUnknownLink;
    size_t last = 8;
    while (last < rest_.size() && (rest_[last] & kMoreHeaders) != 0) last += 8;
    return Skip(last + 8 + 2) ? Ethernet() : kOther;
  }

  Content Ethernet() {
    const uint8_t* header = Take(roce::kEthernetBytes);
    if (header == nullptr) return kOther;
    envelope_.destination_mac = LoadRaw<roce::Mac>(header);
    envelope_.source_mac = LoadRaw<roce::Mac>(header + 6);
    envelope_.vlan = roce::kNoVlan;
    return ByEtherType(Load16(header + 12));
  }

  Content ByEtherType(uint16_t type) {
    while (type == roce::kEtherTypeVlan || type == kServiceVlan || type == kOldServiceVlan) {
      const uint8_t* tag = Take(roce::kVlanBytes);
      if (tag == nullptr) return kOther;
      envelope_.vlan = Load16(tag);
      type = Load16(tag + 2);
    }
    if (type == roce::kEtherTypeIpv4 || type == roce::kEtherTypeIpv6) return Ip();
    if (type == kMacControl) return MacControl();
    return type == kRoceV1Type ? kRoceV1 : kOther;
  }

  Content MacControl() {
    constexpr uint16_t kPlainPause = 0x0001;
    constexpr uint16_t kPriorityPause = 0x0101;
    Pause& pause = frame_.pause;
    if (rest_.size() >= 4 && Load16(rest_.data()) == kPlainPause) {
      pause.priorities = 0xFF;
      pause.quanta.fill(Load16(&rest_[2]));
    } else if (rest_.size() >= 20 && Load16(rest_.data()) == kPriorityPause) {
      pause.per_priority = true;
      pause.priorities = rest_[3];
      for (size_t i = 0; i < pause.quanta.size(); ++i) pause.quanta[i] = Load16(&rest_[4 + 2 * i]);
    } else {
      return kOther;
    }
    frame_.kind = Frame::Kind::kPause;
    return kPause;
  }

  Content Ip() {
    if (rest_.empty() || ++ip_layers_ > kMaxIpLayers) return kOther;
    frame_.flaw = Flaw::kNone;
    return rest_[0] >> 4 == 4 ? Ipv4() : rest_[0] >> 4 == 6 ? Ipv6() : kOther;
  }

  Content Ipv4() {
    constexpr uint16_t kMoreFragments = 0x2000;
    constexpr uint16_t kFragmentOffset = 0x1FFF;
    const size_t header_bytes = (rest_[0] & 0x0F) * size_t{4};
    if (header_bytes < roce::kIpv4Bytes || rest_.size() < header_bytes) return kOther;
    const uint8_t* ip = rest_.data();
    if ((Load16(ip + 6) & kFragmentOffset) != 0) return kOther;
    if (header_bytes != roce::kIpv4Bytes) frame_.flaw = Flaw::kIpOptions;
    if ((Load16(ip + 6) & kMoreFragments) != 0) frame_.flaw = Flaw::kFragment;
    frame_.bad_ip_checksum = roce::OnesComplementSum(rest_.first(header_bytes)) != 0xFFFF;
    roce::ReadIpv4Fields(ip, envelope_);
    identity_ = Digest(Load32(ip + 2), rest_.subspan(12, 8));
    return Transport(ip[9], header_bytes, Load16(ip + 2));
  }

  Content Ipv6() {
    if (rest_.size() < roce::kIpv6Bytes) return kOther;
    frame_.bad_ip_checksum = false;
    roce::ReadIpv6Fields(rest_.data(), envelope_);
    identity_ = Digest(Load16(&rest_[4]), rest_.subspan(8, 32));
    uint8_t next = rest_[6];
    size_t at = roce::kIpv6Bytes;
    while (next == kHopByHop || next == kRouting || next == kDestinationOptions ||
           next == kFragmentHeader) {
      if (rest_.size() < at + 8) return kOther;
      const bool fragment = next == kFragmentHeader;
      if (fragment && Load16(&rest_[at + 2]) >> 3 != 0) return kOther;
      frame_.flaw = fragment ? Flaw::kFragment : Flaw::kIpOptions;
      next = rest_[at];
      at += fragment ? 8 : (rest_[at + 1] + size_t{1}) * 8;
    }
    return Transport(next, at, roce::kIpv6Bytes + Load16(&rest_[4]));
  }

  Content Transport(uint8_t protocol, size_t ip_header_bytes, size_t ip_bytes) {
    const Bytes from_ip = rest_;
    capture_point_ = Digest(capture_point_, envelope_.hop_limit);
    if (!Skip(ip_header_bytes)) return kOther;
    if (protocol == kTcp) return Tcp();
    if (protocol == roce::kProtocolUdp) {
      if (rest_.size() < 4) return kOther;
      const uint16_t port = Load16(&rest_[2]);
      if (port == roce::kRocePort) return Roce(from_ip, ip_header_bytes, ip_bytes);
      if (port != kVxlanPort && port != kLinuxVxlanPort) return kOther;
    } else if (protocol != kGre) {
      return kOther;
    }
    // What follows a tunnel's datagram is the outer frame's FCS, and no part of the inner frame.
    if (ip_bytes > ip_header_bytes && ip_bytes < from_ip.size()) {
      rest_ = rest_.first(ip_bytes - ip_header_bytes);
    }
    capture_point_ =
        Digest(Digest(capture_point_, envelope_.source.bytes), envelope_.destination.bytes);
    if (protocol == kGre) return Gre();
    return Skip(roce::kUdpBytes) && Take(8) != nullptr ? Ethernet() : kOther;
  }

  // iWARP shows itself only by the first bytes of a connection (RFC 5044).
  Content Tcp() {
    if (rest_.size() < 20 || !Skip((rest_[12] >> 4) * size_t{4})) return kOther;
    const std::string_view data(reinterpret_cast<const char*>(rest_.data()), rest_.size());
    return data.starts_with("MPA ID Req Frame") || data.starts_with("MPA ID Rep Frame") ? kIwarp
                                                                                        : kOther;
  }

  Content Gre() {
    constexpr uint8_t kChecksum = 0x80;
    constexpr uint8_t kKey = 0x20;
    constexpr uint8_t kSequence = 0x10;
    if (rest_.size() < 4) return kOther;
    const uint8_t flags = rest_[0];
    const uint16_t type = Load16(&rest_[2]);
    if (!Skip(4 + 4 * std::popcount<uint8_t>(flags & (kChecksum | kKey | kSequence))))
      return kOther;
    switch (type) {
      case kErspan:  // Type I has no header, and is told from type II by having no sequence number.
        return (flags & kSequence) == 0 || Take(8) != nullptr ? Ethernet() : kOther;
      case kErspan3: {
        if (rest_.size() < 12) return kOther;
        const bool holds_ip = (rest_[10] >> 2 & 0x1F) == 2;
        const bool has_subheader = (rest_[11] & 1) != 0;
        capture_point_ = Digest(Digest(capture_point_, rest_.first(4)), rest_.subspan(10, 2));
        if (!Skip(has_subheader ? 20 : 12)) return kOther;
        return holds_ip ? Ip() : Ethernet();
      }
      case kBridgedEthernet:
      case kMellanoxMirror:
        return Ethernet();
      default:
        return ByEtherType(type);
    }
  }

  void Note(Flaw flaw) {
    if (frame_.flaw == Flaw::kNone) frame_.flaw = flaw;
  }

  Content Roce(Bytes from_ip, size_t ip_header_bytes, size_t ip_bytes) {
    roce::Packet& packet = frame_.packet;
    envelope_.source_port = Load16(rest_.data());
    // A mirror may cut frames short without saying so.
    if (ip_layers_ == 1 && ip_bytes > from_ip.size() + snapped_bytes_) {
      Note(Flaw::kIpLength);
      ip_bytes = from_ip.size() + snapped_bytes_;
    }
    // The IP length sheds Ethernet's padding and FCS.
    packet.datagram = from_ip.first(std::min(ip_bytes, from_ip.size()));
    frame_.datagram_bytes = static_cast<uint32_t>(ip_bytes);
    if (rest_.size() >= roce::kUdpBytes && ip_header_bytes + Load16(&rest_[4]) != ip_bytes) {
      Note(Flaw::kUdpLength);
    }
    const size_t bth_offset = ip_header_bytes + roce::kUdpBytes;
    if (ip_bytes < bth_offset + roce::kBthBytes) {
      Note(Flaw::kTooShort);
      frame_.has_bth = frame_.has_headers = false;
      return kRoce;
    }
    if (packet.datagram.size() < bth_offset + roce::kBthBytes) return kRoceWithoutBth;
    if (packet.datagram.size() < ip_bytes && AwaitsOffload(from_ip)) Note(Flaw::kCutBatch);
    ReadTransport(packet.datagram.subspan(bth_offset), ip_bytes - bth_offset);
    const bool locatable = frame_.flaw == Flaw::kNone || frame_.flaw >= Flaw::kUdpLength;
    if (locatable && packet.datagram.size() == ip_bytes &&
        ip_bytes >= bth_offset + roce::kBthBytes + roce::kIcrcBytes) {
      const bool zero = LoadRaw<uint32_t>(packet.datagram.last(roce::kIcrcBytes).data()) == 0;
      frame_.icrc = roce::HasValidIcrc(packet) ? Icrc::kValid : zero ? Icrc::kZero : Icrc::kInvalid;
    }
    return kRoce;
  }

  bool AwaitsOffload(Bytes from_ip) const {
    return Load16(&rest_[6]) == roce::UnfinishedUdpChecksum(from_ip.data(), Load16(&rest_[4]));
  }

  void ReadTransport(Bytes captured, size_t wire_bytes) {
    roce::Packet& packet = frame_.packet;
    roce::ReadBth(captured.data(), packet);
    const size_t header_bytes = packet.info().header_bytes;
    const size_t overhead = header_bytes + packet.pad + roce::kIcrcBytes;
    if (wire_bytes < overhead) Note(Flaw::kTooShort);
    if (wire_bytes % 4 != 0) Note(Flaw::kUnaligned);
    if (roce::TransportVersionOf(captured.data()) != 0) Note(Flaw::kVersion);
    frame_.payload_bytes = static_cast<uint32_t>(wire_bytes - std::min(wire_bytes, overhead));
    frame_.has_headers = captured.size() >= header_bytes;
    // The BTH's fifth byte holds congestion bits, which switches may set.
    identity_ = Digest(Digest(identity_, Load32(captured.data())), captured.subspan(5, 7));
    if (!frame_.has_headers) return;
    roce::ReadExtendedHeaders(captured.data() + roce::kBthBytes, packet);
    identity_ = Digest(identity_, captured.first(header_bytes).subspan(roce::kBthBytes));
    const Bytes after_headers = captured.subspan(header_bytes);
    packet.payload =
        after_headers.first(std::min<size_t>(frame_.payload_bytes, after_headers.size()));
  }

  Frame& frame_;
  roce::Envelope& envelope_;
  Bytes rest_;
  size_t snapped_bytes_;
  uint64_t capture_point_;
  uint64_t identity_ = 0;
  int ip_layers_ = 0;
};

}  // namespace

Decoded Decode(const Record& record, Frame& frame) {
  return Decoder(record, frame).Run(record.link_type);
}

std::string_view Describe(Flaw flaw) {
  switch (flaw) {
    case Flaw::kNone:
      break;
    case Flaw::kIpOptions:
      return "the IP header has options or extensions";
    case Flaw::kFragment:
      return "the datagram is a fragment";
    case Flaw::kIpLength:
      return "the IP length is more than the frame holds";
    case Flaw::kCutBatch:
      return "the snap length cut what may be several frames that the kernel had yet to separate; "
             "capture whole frames, or run ethtool -K IF tx off";
    case Flaw::kUdpLength:
      return "the UDP length disagrees with the IP length";
    case Flaw::kTooShort:
      return "the datagram is too short for its headers, padding and ICRC";
    case Flaw::kUnaligned:
      return "the payload is not padded to a multiple of four bytes";
    case Flaw::kVersion:
      return "the transport version is not 0";
  }
  return "the frame is well formed";
}

}  // namespace uroce::capture
