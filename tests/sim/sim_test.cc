#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "roce/mix.h"
#include "tests/testbed/workload.h"

namespace uroce::sim {
namespace {

using roce::Counter;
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
                                       "delay=30us,for=50us,every=1ms",
                                       "loss=1%,burst=6,after=1ns",
                                       "loss,after=10us,for=1500us",
                                       "rate=5G,queue=32KiB,mark=16KiB",
                                       "loss,op=nak+rnr-nak,retry=0"};
  uint64_t draw = roce::Mix(seed);
  WorkloadShape shape{.operations = draw % 16 == 0 ? 48U : 12U,
                      .bounds_bytes_in_flight = seed % 2 == 1};
  for (const std::string& spec : kSpecs) {
    if ((draw = roce::Mix(draw)) % 6 == 0) shape.more_faults.push_back(spec);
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
        Counter::kCnpsHandled}) {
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

// What host 1 gets of that many UC sends from host 0. With Ethernet's overhead each has 1200 bits.
std::vector<std::pair<roce::Time, std::vector<uint8_t>>> Carry(const TestbedConfig& config,
                                                               uint32_t count) {
  std::vector<std::pair<roce::Time, std::vector<uint8_t>>> arrived;
  Testbed testbed(config, [&](roce::Time time, roce::Bytes frame) {
    arrived.emplace_back(time, std::vector(frame.begin(), frame.end()));
  });
  Endpoint a(testbed.PlaceOn(0), roce::QpType::kUc, 68);
  Endpoint b(testbed.PlaceOn(1), roce::QpType::kUc, 68);
  EXPECT_EQ(Connect(a, b), "");
  for (uint32_t i = 0; i < count; ++i)
    a.qp().PostSend({.opcode = roce::SendOpcode::kSend}, {{a.Range(0, 68)}});
  EXPECT_TRUE(testbed.RunUntilQuiet(seconds(1)));
  return arrived;
}

std::vector<std::vector<uint8_t>> FramesAfter(const std::string& fault, uint32_t count) {
  std::vector<std::vector<uint8_t>> frames;
  for (auto& [time, frame] : Carry({.faults = {fault}}, count)) frames.push_back(std::move(frame));
  return frames;
}

TEST(SimulatedLink, TakesItsRateAndDelay) {
  const auto arrived = Carry({.delay = microseconds(5), .rate = 1'000'000'000}, 2);
  ASSERT_EQ(arrived.size(), 2U);
  // The switch has all of a frame before it sends it on.
  EXPECT_EQ(arrived[0].first, roce::Time(nanoseconds(5000 + 2 * 1200)));
  EXPECT_EQ(arrived[1].first - arrived[0].first, nanoseconds(1200));
}

TEST(SimulatedLink, LosesDuplicatesAndReorders) {
  const auto sent = FramesAfter("loss=0", 20);
  ASSERT_EQ(sent.size(), 20U);
  EXPECT_TRUE(FramesAfter("loss", 20).empty());
  EXPECT_EQ(FramesAfter("duplicate", 1), std::vector(2, sent[0]));
  const auto shuffled = FramesAfter("reorder=50%", 20);
  EXPECT_NE(shuffled, sent);
  EXPECT_TRUE(std::is_permutation(sent.begin(), sent.end(), shuffled.begin(), shuffled.end()));
}

TEST(SimulatedLink, CorruptsOneBitAfterTheHeaders) {
  const auto sent = FramesAfter("loss=0", 20);
  const auto arrived = FramesAfter("corrupt", 20);
  ASSERT_EQ(arrived.size(), 20U);
  for (size_t frame = 0; frame < 20; ++frame) {
    int flipped = 0;
    for (size_t i = fabric::kBthOffset + roce::kBthBytes; i < sent[frame].size(); ++i) {
      flipped += std::popcount(static_cast<uint8_t>(sent[frame][i] ^ arrived[frame][i]));
    }
    EXPECT_EQ(flipped, 1);
  }
}

TEST(SimulatedLink, AQpThatGetsNoAnswerRunsOutOfRetriesInVirtualTime) {
  Testbed testbed({.faults = {"loss"}});
  Endpoint a(testbed.PlaceOn(0), roce::QpType::kRc, 8);
  Endpoint b(testbed.PlaceOn(1), roce::QpType::kRc, 8);
  ASSERT_EQ(Connect(a, b), "");
  ASSERT_EQ(a.qp().PostSend({}, {}), 0);
  EXPECT_FALSE(testbed.RunUntilQuiet(microseconds(2000)));
  EXPECT_TRUE(testbed.RunUntilQuiet(seconds(1)));
  EXPECT_EQ(testbed.now(), roce::Time(8 * roce::TimeoutFromExponent(kTypicalAttributes.timeout)));
  EXPECT_EQ(a.Poll().value().status, roce::WorkStatus::kRetryExceeded);
}

}  // namespace
}  // namespace uroce::sim
