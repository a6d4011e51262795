#include "roce/wire/address.h"

#include <arpa/inet.h>

#include "roce/text.h"

namespace uroce::roce {

Gid Gid::LinkLocalOf(const Mac& mac) {
  Gid gid;
  Store16(gid.bytes.data(), 0xFE80);
  Store64(&gid.bytes[8], Eui64Of(mac));
  return gid;
}

std::optional<Gid> Gid::Parse(std::string_view text) {
  const std::string terminated(text);
  Gid gid = FromIpv4(0);
  if (inet_pton(AF_INET, terminated.c_str(), &gid.bytes[12]) == 1) return gid;
  if (inet_pton(AF_INET6, terminated.c_str(), gid.bytes.data()) == 1) return gid;
  return std::nullopt;
}

std::string Gid::ToString() const {
  char text[INET6_ADDRSTRLEN];
  return IsIpv4() ? inet_ntop(AF_INET, &bytes[12], text, sizeof text)
                  : inet_ntop(AF_INET6, bytes.data(), text, sizeof text);
}

uint64_t Eui64Of(const Mac& mac) {
  const uint8_t eui[] = {
      static_cast<uint8_t>(mac[0] ^ 2), mac[1], mac[2], 0xFF, 0xFE, mac[3], mac[4], mac[5]};
  return Load64(eui);
}

Mac MulticastMacOf(const Gid& group) {
  const auto& b = group.bytes;
  if (group.IsIpv4()) return {0x01, 0x00, 0x5E, static_cast<uint8_t>(b[13] & 0x7F), b[14], b[15]};
  return {0x33, 0x33, b[12], b[13], b[14], b[15]};
}

std::string ToString(const Mac& mac) {
  std::string text;
  for (const uint8_t byte : mac) {
    text::StrAppend(&text, text.empty() ? "" : ":", text::Hex(byte, 2));
  }
  return text;
}

}  // namespace uroce::roce
