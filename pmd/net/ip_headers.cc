#include "pmd/net/ip_headers.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>

namespace uroce::pmd {

size_t EthernetHeaderBytes(const roce::Envelope& envelope) {
  return roce::kEthernetBytes + (envelope.vlan == roce::kNoVlan ? 0 : roce::kVlanBytes);
}

size_t HeaderBytesThroughIp(const roce::Envelope& envelope) {
  return EthernetHeaderBytes(envelope) +
         (envelope.destination.IsIpv4() ? roce::kIpv4Bytes : roce::kIpv6Bytes);
}

uint8_t* WriteEthernetHeader(uint8_t* at, const roce::Envelope& envelope, uint16_t ether_type) {
  roce::StoreRaw(at, std::array{envelope.destination_mac, envelope.source_mac});
  if (envelope.vlan != roce::kNoVlan) {
    roce::Store32(at + 12, uint32_t{roce::kEtherTypeVlan} << 16 | envelope.vlan);
  }
  uint8_t* end = at + EthernetHeaderBytes(envelope);
  roce::Store16(end - 2, ether_type);
  return end;
}

uint8_t* WriteHeadersThroughIp(uint8_t* at, const roce::Envelope& envelope, uint8_t protocol,
                               size_t payload_bytes) {
  if (envelope.destination.IsIpv4()) {
    at = WriteEthernetHeader(at, envelope, roce::kEtherTypeIpv4);
    roce::StoreRaw(at, iphdr{.ihl = sizeof(iphdr) / 4,
                             .version = 4,
                             .tos = envelope.traffic_class,
                             .tot_len = htons(static_cast<uint16_t>(sizeof(iphdr) + payload_bytes)),
                             .frag_off = htons(IP_DF),
                             .ttl = envelope.hop_limit,
                             .protocol = protocol,
                             .saddr = htonl(envelope.source.ipv4()),
                             .daddr = htonl(envelope.destination.ipv4())});
    roce::MendIpv4Checksum(at);
    return at + sizeof(iphdr);
  }
  at = WriteEthernetHeader(at, envelope, roce::kEtherTypeIpv6);
  ip6_hdr header{.ip6_src = roce::LoadRaw<in6_addr>(envelope.source.bytes.data()),
                 .ip6_dst = roce::LoadRaw<in6_addr>(envelope.destination.bytes.data())};
  header.ip6_flow = htonl(6U << 28 | uint32_t{envelope.traffic_class} << 20 | envelope.flow_label);
  header.ip6_plen = htons(static_cast<uint16_t>(payload_bytes));
  header.ip6_nxt = protocol;
  header.ip6_hlim = envelope.hop_limit;
  roce::StoreRaw(at, header);
  return at + sizeof header;
}

}  // namespace uroce::pmd
