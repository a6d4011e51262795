#include "roce/wire/icrc.h"

#include <isa-l/crc.h>

#include <array>
#include <initializer_list>

namespace uroce::roce {
namespace {

// A CRC is linear: changing four bytes changes it by their value, times x for each bit from there
// to the end. These are polynomials modulo CRC-32's, with the coefficient of x^0 in the highest
// bit.
constexpr uint32_t kModulus = 0xEDB88320;
constexpr uint32_t kOne = 1U << 31;
constexpr uint32_t kX = kOne >> 1;
constexpr uint32_t kInverseOfX = kModulus << 1 | 1;

constexpr uint32_t Multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a != 0; a <<= 1) {
    product ^= b & -(a >> 31);
    b = (b >> 1) ^ (kModulus & -(b & 1));
  }
  return product;
}
static_assert(Multiply(kInverseOfX, kX) == kOne);

// base^(32 * words + more_bits), for each number of words.
constexpr auto PowersByWord(uint32_t base, int more_bits) {
  uint32_t step = kOne;
  std::array<uint32_t, kMaxFrameBytes / 4> powers{};
  for (int bits = 0; bits < 32; ++bits, step = Multiply(step, base)) {
    if (bits == more_bits) powers[0] = step;
  }
  for (size_t words = 1; words < powers.size(); ++words) {
    powers[words] = Multiply(step, powers[words - 1]);
  }
  return powers;
}
// A change of two bytes is multiplied from the upper half of a word, which takes half the steps.
constexpr auto kPowers = PowersByWord(kX, 16);
constexpr auto kInversePowers = PowersByWord(kInverseOfX, 0);

constexpr size_t kIdOffset = 4;

size_t WordsFrom(size_t offset, Bytes datagram) {
  return (datagram.size() - kIcrcBytes - offset) / 4;
}

void ChangeField(MutableBytes datagram, size_t offset, uint16_t value) {
  const uint32_t change = __builtin_bswap16(Load16(&datagram[offset]) ^ value);
  uint8_t* icrc = datagram.last(kIcrcBytes).data();
  Store16(&datagram[offset], value);
  StoreRaw(icrc,
           LoadRaw<uint32_t>(icrc) ^ Multiply(change << 16, kPowers[WordsFrom(offset, datagram)]));
}

}  // namespace

uint32_t ComputeIcrc(Bytes datagram) {
  const size_t bth_offset = (datagram[0] >> 4 == 4 ? kIpv4Bytes : kIpv6Bytes) + kUdpBytes;
  return ComputeIcrc(datagram.first(bth_offset), datagram.subspan(bth_offset));
}

uint32_t ComputeIcrc(Bytes ip_and_udp, Bytes from_bth) {
  // Ones stand in for InfiniBand's local route header and for each field that routers may change.
  constexpr size_t kRouteHeaderBytes = 8;
  uint8_t masked[kRouteHeaderBytes + kIpv6Bytes + kUdpBytes + kBthBytes];
  const size_t ip_bytes = ip_and_udp.size() - kUdpBytes;
  uint8_t* ip = masked + kRouteHeaderBytes;
  uint8_t* udp = ip + ip_bytes;
  std::memset(masked, 0xFF, kRouteHeaderBytes);
  if (ip_bytes == kIpv4Bytes) {
    std::memcpy(ip, ip_and_udp.data(), kIpv4Bytes + kUdpBytes);
    for (const int type_of_service_ttl_checksum : {1, 8, 10, 11}) {
      ip[type_of_service_ttl_checksum] = 0xFF;
    }
  } else {
    std::memcpy(ip, ip_and_udp.data(), kIpv6Bytes + kUdpBytes);
    ip[0] |= 0x0F;
    for (const int class_label_hop_limit : {1, 2, 3, 7}) ip[class_label_hop_limit] = 0xFF;
  }
  Store16(udp + 6, 0xFFFF);
  std::memcpy(udp + kUdpBytes, from_bth.data(), kBthBytes);
  udp[kUdpBytes + 4] = 0xFF;  // The BTH's congestion bits.

  const uint32_t crc = crc32_gzip_refl(0, masked, udp + kUdpBytes + kBthBytes - masked);
  return crc32_gzip_refl(crc, from_bth.data() + kBthBytes,
                         from_bth.size() - kBthBytes - kIcrcBytes);
}

void SealFrame(MutableBytes frame) {
  const bool tagged = Load16(&frame[12]) == kEtherTypeVlan;
  const MutableBytes datagram = frame.subspan(kEthernetBytes + (tagged ? kVlanBytes : 0));
  StoreRaw(datagram.last(kIcrcBytes).data(), ComputeIcrc(datagram));
}

void SetIpv4Id(MutableBytes datagram, uint16_t id) {
  if (Load16(&datagram[kIdOffset]) == id) return;
  ChangeField(datagram, kIdOffset, id);
  MendIpv4Checksum(datagram.data());
}

void SetSourcePort(MutableBytes datagram, uint16_t port) {
  const size_t offset = datagram[0] >> 4 == 4 ? kIpv4Bytes : kIpv6Bytes;
  // A datagram in shared memory may have changed since it was parsed.
  if (offset + kUdpBytes + kIcrcBytes <= datagram.size()) ChangeField(datagram, offset, port);
}

bool RecoverIpv4Id(MutableBytes datagram) {
  const auto sent = LoadRaw<uint32_t>(datagram.last(kIcrcBytes).data());
  // Dividing gives the one change to the id and the flags that explains the difference.
  const uint32_t change =
      Multiply(ComputeIcrc(datagram) ^ sent, kInversePowers[WordsFrom(kIdOffset, datagram)]);
  if (change > 0xFFFF) return false;
  if (change == 0) return true;
  uint8_t* id = &datagram[kIdOffset];
  StoreRaw(id, static_cast<uint16_t>(LoadRaw<uint16_t>(id) ^ change));
  MendIpv4Checksum(datagram.data());
  return true;
}

}  // namespace uroce::roce
