// The frames that the engine reads for itself on a port: those of its own host, and batches.

#include <netinet/in.h>

#include "pmd/net/ip_host.h"
#include "roce/wire/batch.h"
#include "roce/wire/frame_builder.h"
#include "roce/wire/icrc.h"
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

// Returns whether it held a sound frame.
bool TakeApart(std::vector<uint8_t> frame, uint8_t packet_bytes) {
  std::optional<roce::Batch> batch = roce::Batch::In(frame, kIpAt);
  if (!batch) return false;
  packet_bytes % 2 == 0 ? batch->SetPacketBytes(packet_bytes) : void(batch->FindPacketBytes());
  bool any = false;
  while (!batch->empty()) {
    const auto [bytes, icrc_is_right] = batch->Take();
    roce::Packet packet;
    if (!icrc_is_right || roce::ParseFrame(bytes, packet) != roce::ParseResult::kOk) continue;
    Require(roce::HasValidIcrc(packet), "a batch passed a wrong ICRC as right");
    any = true;
  }
  return any;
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
    answered |= !frame.empty() && TakeApart(frame, frame.front());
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
  add(roce::BuildFrame({roce::Gid::FromIpv4(0xC0000202), roce::Gid::FromIpv4(0xC0000201)},
                       {.opcode = 0x04}, std::array<uint8_t, 64>{}));
  // A ping. Its checksums are mended on the way in.
  add(AsBytes(AsString(kHostMac) + std::string(6, 2) +
              Choices({8, 0, 0x45, 0, 0, 28, 0, 0, 0, 0, 64, 1, 0, 0, 192, 0, 2, 2, 192, 0, 2, 1}) +
              Choices({8, 0, 0, 0, 0, 1, 0, 1})));
  return seeds;
}

}  // namespace uroce::fuzz
