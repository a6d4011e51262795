#include <gtest/gtest.h>

#include "roce/mix.h"
#include "roce/wire/batch.h"
#include "roce/wire/frame_builder.h"
#include "roce/wire/icrc.h"

namespace uroce::roce::offloads {
namespace {

using Octets = std::vector<uint8_t>;

const Gid kFrom = Gid::FromIpv4(0x0A000001);
const Gid kTo = Gid::FromIpv4(0x0A000002);

MutableBytes DatagramOf(Octets& frame) { return std::span(frame).subspan(kEthernetBytes); }

Octets SendOf(Bytes payload, uint32_t psn = 0, bool ipv6 = false, uint16_t port = 0xC001) {
  return BuildFrame({.source = ipv6 ? *Gid::Parse("fd00::1") : kFrom,
                     .destination = ipv6 ? *Gid::Parse("fd00::2") : kTo,
                     .source_port = port},
                    {.opcode = 0x04, .psn = Psn(psn)}, payload);
}

// The slow way.
Octets WithId(Octets frame, uint16_t id) {
  if (frame[kEthernetBytes] >> 4 != 4) return frame;
  Store16(&frame[kEthernetBytes + 4], id);
  MendIpv4Checksum(&frame[kEthernetBytes]);
  SealFrame(frame);
  return frame;
}

Octets Merged(const std::vector<Octets>& frames) {
  Octets batch = frames.front();
  const bool ipv4 = batch[kEthernetBytes] >> 4 == 4;
  const size_t udp = kEthernetBytes + (ipv4 ? kIpv4Bytes : kIpv6Bytes);
  for (const Octets& frame : std::span(frames).subspan(1)) {
    batch.insert(batch.end(), &frame[udp + kUdpBytes], frame.data() + frame.size());
  }
  Store16(&batch[udp + 4], static_cast<uint16_t>(batch.size() - udp));
  Store16(&batch[kEthernetBytes + (ipv4 ? 2 : 4)],
          static_cast<uint16_t>(batch.size() - (ipv4 ? kEthernetBytes : udp)));
  if (ipv4) MendIpv4Checksum(&batch[kEthernetBytes]);
  return batch;
}

// A frame with a wrong ICRC comes out empty.
std::vector<Octets> Separated(Octets merged, size_t packet_bytes = 0) {
  Batch batch = Batch::In(merged, kEthernetBytes).value();
  packet_bytes != 0 ? batch.SetPacketBytes(packet_bytes) : void(batch.FindPacketBytes());
  std::vector<Octets> frames;
  while (!batch.empty()) {
    const Batch::Frame frame = batch.Take();
    Packet packet;
    EXPECT_EQ(ParseFrame(frame.bytes, packet), ParseResult::kOk);
    EXPECT_EQ(HasValidIcrc(packet), frame.icrc_is_right);
    frames.push_back(frame.icrc_is_right ? Octets(frame.bytes.begin(), frame.bytes.end())
                                         : Octets());
  }
  return frames;
}

// The datagram that a UDP socket lets us rebuild of one that was sent with this id.
Octets ReceivedWithoutId(uint16_t id, size_t payload_bytes) {
  Octets frame = BuildFrame({.source = kFrom, .destination = kTo}, {.opcode = 0x04},
                            Octets(payload_bytes, 0x5A));
  Store16(&frame[kEthernetBytes + 4], id);
  SealFrame(frame);
  Store16(&frame[kEthernetBytes + 4], 0);
  return frame;
}

TEST(Ipv4IdTest, IsRecoveredFromTheIcrc) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const auto id = static_cast<uint16_t>(seed == 0 ? 0 : Mix(seed));
    Octets frame = ReceivedWithoutId(id, Mix(~seed) % 4097);
    ASSERT_TRUE(RecoverIpv4Id(std::span(frame).subspan(kEthernetBytes)));
    EXPECT_EQ(Load16(&frame[kEthernetBytes + 4]), id);
    Packet packet;
    ASSERT_EQ(ParseFrame(frame, packet), ParseResult::kOk);
    EXPECT_TRUE(HasValidIcrc(packet));
  }
}

TEST(Ipv4IdTest, DoesNotExplainAFlippedBit) {
  const Octets sound = ReceivedWithoutId(0x1234, kMaxPathMtu);
  for (size_t bit = 0; bit < 8 * kMaxPathMtu; ++bit) {
    Octets frame = sound;
    frame[frame.size() - 1 - bit / 8] ^= static_cast<uint8_t>(1 << bit % 8);
    EXPECT_FALSE(RecoverIpv4Id(std::span(frame).subspan(kEthernetBytes))) << "bit " << bit;
  }
}

TEST(IcrcByDifference, IsTheOneThatSealingGives) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const Octets payload(Mix(seed) % 4097, static_cast<uint8_t>(seed));
    const auto value = static_cast<uint16_t>(Mix(~seed));
    Octets frame = SendOf(payload);
    SetIpv4Id(DatagramOf(frame), value);
    EXPECT_EQ(frame, WithId(SendOf(payload), value));
    frame = SendOf(payload, 0, seed % 2 == 0);
    SetSourcePort(DatagramOf(frame), value);
    EXPECT_EQ(frame, SendOf(payload, 0, seed % 2 == 0, value));
  }
}

TEST(UdpBatches, ComeApartIntoTheirFrames) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const size_t size = seed % 3 == 0 ? 256U << seed % 5 : Mix(seed) % 1025 * 4;
    const size_t count = 1 + Mix(seed + 1) % 15;
    const bool ipv6 = seed % 4 == 0;
    std::vector<Octets> frames;
    for (uint16_t i = 0; i < count; ++i) {
      const Octets payload(i + 1U < count ? size : Mix(~seed) % (size + 1), 0xFF);
      frames.push_back(WithId(SendOf(payload, i, ipv6), static_cast<uint16_t>(65530 + i)));
    }
    EXPECT_EQ(Separated(Merged(frames)), frames) << "seed " << seed;

    Octets without_id = Merged(frames);
    if (!ipv6) Store16(&without_id[kEthernetBytes + 4], 0);
    if (!ipv6) MendIpv4Checksum(&without_id[kEthernetBytes]);
    EXPECT_EQ(Separated(without_id, kBthBytes + size + kIcrcBytes), frames) << "seed " << seed;
  }
}

TEST(UdpBatches, MayMergeOthersButHoldNoStrayId) {
  std::vector<Octets> frames;
  for (const uint16_t id : std::initializer_list<uint16_t>{900, 901, 901, 0, 1, 0, 5000}) {
    frames.push_back(WithId(SendOf(Octets(64)), id));
  }
  const std::vector<Octets> found = Separated(Merged(frames));
  frames.back().clear();
  EXPECT_EQ(found, frames);
}

TEST(UdpBatches, LoseOnlyADamagedFrame) {
  for (size_t damaged = 0; damaged < 3; ++damaged) {
    std::vector<Octets> frames;
    for (uint16_t i = 0; i < 3; ++i) frames.push_back(WithId(SendOf(Octets(256), i), i));
    frames[damaged][100] ^= 1;
    const std::vector<Octets> found = Separated(Merged(frames));
    frames[damaged].clear();
    EXPECT_EQ(found, frames);
  }
}

TEST(UdpBatches, AreNotCutWhereAPayloadHoldsPackets) {
  const Octets inner = Merged(std::vector<Octets>(8, SendOf(Octets(48))));
  const Bytes payload = Bytes(inner).subspan(kEthernetBytes + kIpv4Bytes + kUdpBytes);
  std::vector<Octets> frames = {SendOf(payload), WithId(SendOf(payload, 1), 1)};
  EXPECT_EQ(Separated(Merged(frames)), frames);
  frames[0].back() ^= 1;
  EXPECT_EQ(Separated(frames[0]), std::vector<Octets>(1));
}

}  // namespace
}  // namespace uroce::roce::offloads
