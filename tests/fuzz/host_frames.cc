// The frames that the engine reads for itself on a port that DPDK owns.

#include <netinet/in.h>

#include "pmd/net/ip_host.h"
#include "roce/wire/pause.h"
#include "tests/fuzz/frames.h"
#include "tests/fuzz/fuzzers.h"

namespace uroce::fuzz {
namespace {

constexpr roce::Mac kHostMac = {2, 0, 0, 0, 0, 1};
constexpr size_t kIpAt = roce::kEthernetBytes;

pmd::Subnets SubnetsOfHost(const std::string& number) {
  return *pmd::Subnets::Parse(
      {.ips = {"192.0.2." + number + "/24", "2001:db8::" + number + "/64"}});
}

void MendIcmpChecksum(roce::MutableBytes frame) {
  const bool ipv4 = frame.size() > kIpAt && frame[kIpAt] >> 4 == 4;
  const size_t at = kIpAt + (ipv4 ? roce::kIpv4Bytes : roce::kIpv6Bytes);
  if (frame.size() < at + 4 || frame[kIpAt + (ipv4 ? 9 : 6)] != (ipv4 ? 1 : 58)) return;
  const roce::MutableBytes message = frame.subspan(at);
  const uint32_t pseudo_header = ipv4 ? 0
                                      : roce::OnesComplementSum(frame.subspan(kIpAt + 8, 32)) +
                                            static_cast<uint32_t>(message.size()) + IPPROTO_ICMPV6;
  roce::Store16(&message[2], 0);
  roce::Store16(&message[2], ~roce::OnesComplementSum(message, pseudo_header));
}

}  // namespace

bool FuzzHostFrames(Input input) {
  static const pmd::Subnets subnets = SubnetsOfHost("1");
  bool answered = false;
  pmd::IpHost host(kHostMac, subnets, [&answered](roce::Bytes reply) {
    Require(pmd::EthernetFrame::Parse(reply).has_value(), "the host sent a malformed frame");
    answered = true;
  });
  while (!input.empty()) {
    const roce::Bytes given = AsBytes(input.Bytes(input.Byte()));
    std::vector<uint8_t> frame(given.begin(), given.end());
    MendChecksums(frame);
    MendIcmpChecksum(frame);
    answered |= roce::ParsePauseFrame(frame).has_value();
    if (const auto ethernet = pmd::EthernetFrame::Parse(frame)) host.Receive({}, *ethernet);
  }
  return answered;
}

Seeds HostFrameSeeds() {
  Seeds seeds;
  const auto add = [&seeds](roce::Bytes frame) {
    seeds.push_back(Choices({static_cast<int>(frame.size())}) + AsString(frame));
  };
  const pmd::Subnets subnets = SubnetsOfHost("2");
  pmd::IpHost neighbour({2, 0, 0, 0, 0, 2}, subnets, add);
  for (const char* address : {"192.0.2.1", "2001:db8::1"}) {
    neighbour.Solicit({roce::kNoVlan, *roce::Gid::Parse(address)});
  }
  add(roce::BuildPauseFrame(kHostMac, {.priorities = 8}));
  // A ping. Its checksums are mended on the way in.
  add(AsBytes(AsString(kHostMac) + std::string(6, 2) +
              Choices({8, 0, 0x45, 0, 0, 28, 0, 0, 0, 0, 64, 1, 0, 0, 192, 0, 2, 2, 192, 0, 2, 1}) +
              Choices({8, 0, 0, 0, 0, 1, 0, 1})));
  return seeds;
}

}  // namespace uroce::fuzz
