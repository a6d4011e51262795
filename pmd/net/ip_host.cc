#include "pmd/net/ip_host.h"

#include <net/ethernet.h>
#include <net/if_arp.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include <algorithm>

#include "pmd/net/ip_headers.h"

namespace uroce::pmd {
namespace {

using roce::Bytes;
using roce::Envelope;
using roce::Gid;
using roce::Load16;
using roce::Mac;

constexpr Mac kBroadcast = {0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF};
constexpr size_t kShortestFrame = 60;
constexpr size_t kIcmpHeaderBytes = 8;

// RFC 826. The sender's MAC and address are followed by the target's.
constexpr uint8_t kArpForIpv4OnEthernet[] = {0, ARPHRD_ETHER, 0x08, 0x00, 6, 4};
constexpr size_t kArpOperation = 6;
constexpr size_t kArpSender = 8;
constexpr size_t kArpTarget = 18;
constexpr size_t kArpBytes = 28;

// RFC 4861. The ICMP header is followed by the target's address, and then by options.
constexpr size_t kDiscoveryBytes = kIcmpHeaderBytes + sizeof(Gid);
constexpr size_t kOptionUnit = 8;
constexpr uint8_t kDiscoveryHopLimit = 255;
constexpr uint8_t kSolicitedFlag = 0x40;
constexpr uint8_t kOverrideFlag = 0x20;
constexpr Gid kAllNodes = {{0xFF, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};

Gid SolicitedNodeOf(const Gid& address) {
  const auto& b = address.bytes;
  return {{0xFF, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xFF, b[13], b[14], b[15]}};
}

uint16_t IcmpSum(const Envelope& envelope, Bytes message) {
  if (envelope.source.IsIpv4()) return roce::OnesComplementSum(message);
  const uint32_t pseudo_header = roce::OnesComplementSum(envelope.source.bytes) +
                                 roce::OnesComplementSum(envelope.destination.bytes) +
                                 static_cast<uint32_t>(message.size()) + IPPROTO_ICMPV6;
  return roce::OnesComplementSum(message, pseudo_header);
}

bool IsSoundIcmp(const Envelope& envelope, Bytes message) {
  return message.size() >= kIcmpHeaderBytes && message[1] == 0 && !envelope.source.IsMulticast() &&
         IcmpSum(envelope, message) == 0xFFFF;
}

std::optional<Mac> FindMacOption(Bytes options, uint8_t type) {
  while (options.size() >= kOptionUnit) {
    const size_t length = options[1] * kOptionUnit;
    if (length == 0 || length > options.size()) break;
    if (options[0] == type) return roce::LoadRaw<Mac>(&options[2]);
    options = options.subspan(length);
  }
  return std::nullopt;
}

}  // namespace

bool IpHost::Owns(const Gid& address, uint16_t vlan) const {
  const Subnet* subnet = subnets_.Find(address);
  return subnet != nullptr && subnet->vlan == vlan;
}

std::optional<Mac> IpHost::Find(roce::Time now, const Neighbour& neighbour) const {
  const auto found = neighbours_.find(neighbour);
  if (found == neighbours_.end() || now - found->second.learned > kNeighbourLifetime) {
    return std::nullopt;
  }
  return found->second.mac;
}

// What is only overheard corrects an entry but makes none.
void IpHost::Learn(roce::Time now, const Neighbour& neighbour, const Mac& mac, bool wanted) {
  const bool known = neighbours_.contains(neighbour);
  if ((mac[0] & 1) != 0 || (!known && !wanted)) return;
  if (!known && neighbours_.size() == kMaxNeighbours) {
    neighbours_.erase(std::min_element(
        neighbours_.begin(), neighbours_.end(),
        [](const auto& a, const auto& b) { return a.second.learned < b.second.learned; }));
  }
  neighbours_[neighbour] = {mac, now};
}

Envelope IpHost::EnvelopeTo(const Gid& destination, const Mac& mac, const Gid& source,
                            uint16_t vlan) const {
  return {.source = source,
          .destination = destination,
          .source_mac = mac_,
          .destination_mac = destination.IsMulticast() ? roce::MulticastMacOf(destination) : mac,
          .vlan = vlan};
}

void IpHost::Solicit(const Neighbour& neighbour) {
  const std::optional<Subnets::Hop> hop = subnets_.NextHop(neighbour.address, {});
  if (!hop) return;
  const Gid& source = hop->subnet->address;
  const auto vlan = static_cast<uint16_t>(neighbour.interface);
  if (neighbour.address.IsIpv4()) {
    SendArp(EnvelopeTo(neighbour.address, kBroadcast, source, vlan), ARPOP_REQUEST);
  } else {
    SendDiscovery(EnvelopeTo(SolicitedNodeOf(neighbour.address), {}, source, vlan),
                  ND_NEIGHBOR_SOLICIT, 0, neighbour.address);
  }
}

void IpHost::Announce() {
  for (const Subnet& own : subnets_.all()) {
    if (own.address.IsIpv4()) {
      SendArp(EnvelopeTo(own.address, kBroadcast, own.address, own.vlan), ARPOP_REQUEST);
    } else {
      SendDiscovery(EnvelopeTo(kAllNodes, {}, own.address, own.vlan), ND_NEIGHBOR_ADVERT,
                    kOverrideFlag, own.address);
    }
  }
}

void IpHost::Receive(roce::Time now, const EthernetFrame& frame) {
  if (!frame.IsFor(mac_)) return;
  if (frame.ether_type == ETHERTYPE_ARP) ReceiveArp(now, frame);
  if (frame.ether_type == roce::kEtherTypeIpv4) ReceiveIpv4(frame);
  if (frame.ether_type == roce::kEtherTypeIpv6) ReceiveIpv6(now, frame);
}

void IpHost::ReceiveArp(roce::Time now, const EthernetFrame& frame) {
  const Bytes arp = frame.payload;
  if (arp.size() < kArpBytes || !std::equal(std::begin(kArpForIpv4OnEthernet),
                                            std::end(kArpForIpv4OnEthernet), arp.begin())) {
    return;
  }
  const Mac sender_mac = roce::LoadRaw<Mac>(&arp[kArpSender]);
  const Gid sender = Gid::FromIpv4(roce::Load32(&arp[kArpSender + sizeof(Mac)]));
  const Gid target = Gid::FromIpv4(roce::Load32(&arp[kArpTarget + sizeof(Mac)]));
  if (Owns(sender, frame.vlan)) return;
  const bool for_us = Owns(target, frame.vlan);
  if (sender.ipv4() != 0) Learn(now, {frame.vlan, sender}, sender_mac, for_us);
  if (for_us && Load16(&arp[kArpOperation]) == ARPOP_REQUEST) {
    SendArp(EnvelopeTo(sender, sender_mac, target, frame.vlan), ARPOP_REPLY);
  }
}

void IpHost::ReceiveIpv4(const EthernetFrame& frame) {
  const Bytes ip = frame.payload;
  if (ip.size() < roce::kIpv4Bytes || ip[0] >> 4 != 4 || ip[9] != IPPROTO_ICMP) return;
  const size_t header_bytes = (ip[0] & 0x0F) * size_t{4};
  const size_t length = Load16(&ip[2]);
  const bool fragment = (Load16(&ip[6]) & (IP_MF | IP_OFFMASK)) != 0;
  if (fragment || header_bytes < roce::kIpv4Bytes || length < header_bytes || length > ip.size() ||
      roce::OnesComplementSum(ip.first(header_bytes)) != 0xFFFF) {
    return;
  }
  const Envelope from{.source = Gid::FromIpv4(roce::Load32(&ip[12])),
                      .destination = Gid::FromIpv4(roce::Load32(&ip[16])),
                      .source_mac = frame.source,
                      .vlan = frame.vlan};
  const Bytes message = ip.first(length).subspan(header_bytes);
  if (IsSoundIcmp(from, message) && message[0] == ICMP_ECHO) {
    AnswerPing(from, message, ICMP_ECHOREPLY);
  }
}

void IpHost::ReceiveIpv6(roce::Time now, const EthernetFrame& frame) {
  const Bytes ip = frame.payload;
  if (ip.size() < roce::kIpv6Bytes || ip[0] >> 4 != 6 || ip[6] != IPPROTO_ICMPV6) return;
  const size_t length = Load16(&ip[4]);
  if (length > ip.size() - roce::kIpv6Bytes) return;
  const Envelope from{.source = Gid::FromBytes(&ip[8]),
                      .destination = Gid::FromBytes(&ip[24]),
                      .source_mac = frame.source,
                      .vlan = frame.vlan,
                      .hop_limit = ip[7]};
  const Bytes message = ip.subspan(roce::kIpv6Bytes, length);
  if (from.source.IsIpv4() || from.destination.IsIpv4() || !IsSoundIcmp(from, message)) return;
  if (message[0] == ICMP6_ECHO_REQUEST) AnswerPing(from, message, ICMP6_ECHO_REPLY);
  if (message[0] == ND_NEIGHBOR_SOLICIT || message[0] == ND_NEIGHBOR_ADVERT) {
    ReceiveDiscovery(now, from, message);
  }
}

void IpHost::ReceiveDiscovery(roce::Time now, const Envelope& from, Bytes message) {
  // A lower hop limit means that it has come through a router.
  if (message.size() < kDiscoveryBytes || from.hop_limit != kDiscoveryHopLimit) return;
  const Gid target = Gid::FromBytes(&message[kIcmpHeaderBytes]);
  const Bytes options = message.subspan(kDiscoveryBytes);
  if (target.IsIpv4()) return;
  if (message[0] == ND_NEIGHBOR_ADVERT) {
    if (const std::optional<Mac> mac = FindMacOption(options, ND_OPT_TARGET_LINKADDR)) {
      Learn(now, {from.vlan, target}, *mac, Owns(from.destination, from.vlan));
    }
    return;
  }
  if (!Owns(target, from.vlan)) return;
  if (from.source.IsZero()) {
    // Someone asks whether the address is free.
    return SendDiscovery(EnvelopeTo(kAllNodes, {}, target, from.vlan), ND_NEIGHBOR_ADVERT,
                         kOverrideFlag, target);
  }
  const Mac mac = FindMacOption(options, ND_OPT_SOURCE_LINKADDR).value_or(from.source_mac);
  Learn(now, {from.vlan, from.source}, mac, true);
  SendDiscovery(EnvelopeTo(from.source, mac, target, from.vlan), ND_NEIGHBOR_ADVERT,
                kSolicitedFlag | kOverrideFlag, target);
}

void IpHost::AnswerPing(const Envelope& from, Bytes request, uint8_t reply_type) {
  if (!Owns(from.destination, from.vlan)) return;
  std::vector<uint8_t> reply(request.begin(), request.end());
  reply[0] = reply_type;
  SendIcmp(EnvelopeTo(from.source, from.source_mac, from.destination, from.vlan), std::move(reply));
}

void IpHost::SendArp(const Envelope& envelope, uint16_t operation) {
  uint8_t frame[kShortestFrame] = {};
  uint8_t* arp = WriteEthernetHeader(frame, envelope, ETHERTYPE_ARP);
  roce::StoreRaw(arp, kArpForIpv4OnEthernet);
  roce::Store16(arp + kArpOperation, operation);
  roce::StoreRaw(arp + kArpSender, mac_);
  roce::Store32(arp + kArpSender + sizeof(Mac), envelope.source.ipv4());
  if (operation == ARPOP_REPLY) roce::StoreRaw(arp + kArpTarget, envelope.destination_mac);
  roce::Store32(arp + kArpTarget + sizeof(Mac), envelope.destination.ipv4());
  send_(frame);
}

void IpHost::SendDiscovery(Envelope envelope, uint8_t type, uint8_t flags, const Gid& target) {
  std::vector<uint8_t> message(kDiscoveryBytes + kOptionUnit);
  message[0] = type;
  message[4] = flags;
  roce::StoreRaw(&message[kIcmpHeaderBytes], target);
  uint8_t* option = &message[kDiscoveryBytes];
  option[0] = type == ND_NEIGHBOR_SOLICIT ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR;
  option[1] = 1;
  roce::StoreRaw(option + 2, mac_);
  envelope.hop_limit = kDiscoveryHopLimit;
  SendIcmp(envelope, std::move(message));
}

void IpHost::SendIcmp(const Envelope& envelope, std::vector<uint8_t> message) {
  roce::Store16(&message[2], 0);
  roce::Store16(&message[2], static_cast<uint16_t>(~IcmpSum(envelope, message)));
  std::vector<uint8_t> frame(
      std::max(HeaderBytesThroughIp(envelope) + message.size(), kShortestFrame));
  const uint8_t protocol =
      envelope.source.IsIpv4() ? uint8_t{IPPROTO_ICMP} : uint8_t{IPPROTO_ICMPV6};
  std::copy(message.begin(), message.end(),
            WriteHeadersThroughIp(frame.data(), envelope, protocol, message.size()));
  send_(frame);
}

}  // namespace uroce::pmd
