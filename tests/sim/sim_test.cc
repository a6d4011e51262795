#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "roce/mix.h"
#include "roce/wire/icrc.h"
#include "sim/endpoint.h"
#include "sim/world.h"
#include "tests/sim/workload.h"

namespace uroce::sim {
namespace {

using roce::Counter;
using roce::Psn;
using std::chrono::microseconds;
using std::chrono::nanoseconds;
using std::chrono::seconds;

uint64_t FromEnvironment(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  uint64_t value = otherwise;
  EXPECT_TRUE(text == nullptr || absl::SimpleAtoi(text, &value)) << name << " is not a number";
  return value;
}

// Most runs are short, since many starts and ends find more than one long middle does.
WorkloadShape ShapeFor(uint64_t seed) {
  static const std::string kSpecs[] = {"ecn=5%",
                                       "jitter=20us",
                                       "loss=1%,burst=6",
                                       "loss,after=10us,for=1500us",
                                       "rate=5G,queue=32KiB,mark=16KiB",
                                       "loss,op=nak+rnr-nak,retry=0"};
  const uint64_t draw = roce::Mix(seed);
  WorkloadShape shape{.operations = draw % 16 == 0 ? 48U : 12U};
  if (const size_t pick = draw / 16 % (2 * std::size(kSpecs)); pick < std::size(kSpecs)) {
    shape.more_faults = ParseFaults({&kSpecs[pick], 1}).value();
  }
  return shape;
}

TEST(Property, EveryByteArrivesOnceAndInOrder) {
  constexpr uint64_t kQuickSeeds = 500;
  const uint64_t first = FromEnvironment("UROCE_FIRST_SEED", 0);
  const uint64_t count = FromEnvironment("UROCE_SEEDS", kQuickSeeds);
  roce::Counters total;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    const WorkloadResult result = RunWorkload(seed, {}, ShapeFor(seed));
    ASSERT_TRUE(result.failure.empty())
        << result.failure << "\nwith " << result.setting << "\nTo repeat: UROCE_FIRST_SEED=" << seed
        << " UROCE_SEEDS=1 sim_tests --gtest_filter='Property.Every*'";
    total += result.counters;
  }
  if (count < kQuickSeeds) return;
  // A run in which recovery never happened would prove nothing.
  for (const Counter counter :
       {Counter::kRetransmittedPackets, Counter::kAckTimeouts, Counter::kSequenceNaksReceived,
        Counter::kRnrNaksReceived, Counter::kDuplicateRequests, Counter::kDropBadIcrc,
        Counter::kDropMalformed, Counter::kCnpsHandled}) {
    EXPECT_GT(total[counter], 0U) << roce::kCounterNames[static_cast<size_t>(counter)];
  }
}

TEST(Property, ASeedRepeatsItsTrace) {
  for (uint64_t seed = 0; seed < 5; ++seed) {
    const uint64_t hash = RunWorkload(seed).trace_hash;
    EXPECT_EQ(RunWorkload(seed).trace_hash, hash) << "seed " << seed;
    EXPECT_NE(RunWorkload(seed + 5).trace_hash, hash) << "seed " << seed;
  }
}

class LinkTest : public testing::Test {
 protected:
  // With Ethernet's overhead it is 1136 bits long.
  static Frame Numbered(uint32_t psn) { return roce::BuildFrame({}, {.psn = Psn(psn)}, Frame(40)); }

  static bool Send(Link& link, uint32_t psn) {
    const Frame frame = Numbered(psn);
    uint8_t* room = link.Reserve(frame.size(), roce::FrameKind::kMessage);
    if (room == nullptr) return false;
    std::fill_n(std::copy(frame.begin(), frame.end() - 4, room), 4, 0);
    link.Commit(frame.size(), roce::FrameKind::kMessage, 17);
    return true;
  }

  std::vector<Frame> Carry(const FaultRates& faults, uint32_t count) {
    Link link(now_, {.faults = faults}, 1);
    for (uint32_t psn = 0; psn < count; ++psn) Send(link, psn);
    now_ += seconds(1);
    std::vector<Frame> arrived;
    while (std::optional<Frame> frame = link.TakeArrival()) arrived.push_back(*frame);
    return arrived;
  }

  roce::Time now_{};
};

TEST_F(LinkTest, TakesItsRateAndLatencyAndFillsUp) {
  Link link(now_, {.latency = microseconds(5), .bits_per_second = 1'000'000'000, .capacity = 2}, 1);
  EXPECT_EQ(link.NextEvent(), roce::kNever);
  EXPECT_TRUE(Send(link, 0) && Send(link, 1));
  EXPECT_FALSE(Send(link, 2));
  now_ = link.NextEvent();
  EXPECT_EQ(now_, roce::Time(nanoseconds(1136)));
  EXPECT_FALSE(link.TakeArrival());
  now_ = link.NextEvent();
  EXPECT_EQ(now_, roce::Time(nanoseconds(6136)));
  EXPECT_EQ(link.TakeArrival(), Numbered(0));
  EXPECT_EQ(link.NextEvent(), roce::Time(nanoseconds(7272)));
  EXPECT_TRUE(Send(link, 2));
}

TEST_F(LinkTest, LosesDuplicatesAndReorders) {
  const std::vector<Frame> sent = Carry({}, 20);
  ASSERT_EQ(sent.size(), 20U);
  EXPECT_TRUE(Carry({.loss = 1}, 20).empty());
  EXPECT_EQ(Carry({.duplication = 1}, 1), std::vector<Frame>(2, sent[0]));
  const std::vector<Frame> shuffled = Carry({.reordering = 0.5}, 20);
  EXPECT_NE(shuffled, sent);
  EXPECT_TRUE(std::is_permutation(sent.begin(), sent.end(), shuffled.begin(), shuffled.end()));
}

TEST_F(LinkTest, CorruptsOneBitOfTheSealedFrame) {
  const std::vector<Frame> arrived = Carry({.corruption = 1}, 20);
  ASSERT_EQ(arrived.size(), 20U);
  for (uint32_t psn = 0; psn < 20; ++psn) {
    const Frame sent = Numbered(psn);
    int flipped = 0;
    for (size_t i = 0; i < sent.size(); ++i) {
      flipped += std::popcount(static_cast<uint8_t>(sent[i] ^ arrived[psn][i]));
    }
    EXPECT_EQ(flipped, 1);
  }
}

TEST(World, AQpWithoutALinkRunsOutOfRetriesInVirtualTime) {
  World world(1);
  Endpoint a(world.AddNode(roce::Gid::FromIpv4(1)), roce::QpType::kRc, 8);
  Endpoint b(world.AddNode(roce::Gid::FromIpv4(2)), roce::QpType::kRc, 8);
  ASSERT_EQ(Connect(a, b), "");
  ASSERT_EQ(a.qp().PostSend({}, {}), 0);
  EXPECT_FALSE(world.RunUntilQuiet(microseconds(2000)));
  EXPECT_TRUE(world.RunUntilQuiet(seconds(1)));
  EXPECT_EQ(world.now(), roce::Time(8 * roce::TimeoutFromExponent(kTypicalAttributes.timeout)));
  EXPECT_EQ(a.Poll().value().status, roce::WorkStatus::kRetryExceeded);
}

}  // namespace
}  // namespace uroce::sim
