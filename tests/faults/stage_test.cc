#include "faults/stage.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "roce/mix.h"
#include "roce/wire/frame_builder.h"
#include "roce/wire/icrc.h"
#include "roce/wire/traffic_class.h"
#include "tests/faults/specs.h"

namespace uroce::faults {
namespace {

using namespace std::chrono_literals;
using enum FaultKind;
using roce::Operation;
using roce::Psn;
using Numbers = std::vector<uint32_t>;

// Frames of one connection, whose requester is the client.
struct Wire {
  explicit Wire(const Specs& specs, uint64_t seed = 1) : stage(Parse(specs), seed) {}

  Fate Pass(uint32_t offset, Operation operation = Operation::kSendOnly) {
    static const std::array<uint8_t, 962> kDatagram{};  // With its framing, 8000 bits.
    roce::Packet packet;
    packet.opcode = MakeOpcode(service, operation);
    packet.psn = first + offset;
    packet.datagram = kDatagram;
    const bool back = packet.info().Has(roce::kResponse);
    return stage.Pass(
        {flow, identity, back ? server : client, back ? client : server, sender_can_wait}, packet,
        now);
  }
  bool Drops(uint32_t offset, Operation operation = Operation::kSendOnly) {
    return Pass(offset, operation).dropped_by != nullptr;
  }
  Numbers Dropped(uint32_t count, Operation operation = Operation::kSendOnly) {
    Numbers offsets;
    for (uint32_t offset = 0; offset < count; ++offset) {
      if (Drops(offset, operation)) offsets.push_back(offset);
    }
    return offsets;
  }

  Stage stage;
  End client{.host = 1, .name = "client", .pid = 100, .qp = 17};
  End server{.host = 2, .name = "server", .pid = 200, .device = 1, .qp = 18};
  uint64_t flow = 0;
  uint64_t identity = 0;
  bool sender_can_wait = false;
  roce::Service service = roce::Service::kRc;
  Psn first;
  roce::Time now{};
};

TEST(Faults, DependOnSeedIdentityAndOffsetButNotOnThePsn) {
  const auto losses = [](uint64_t seed, uint64_t identity, uint32_t first) {
    Wire wire({"loss=50%"}, seed);
    wire.identity = identity;
    wire.first = Psn(first);
    return wire.Dropped(200);
  };
  EXPECT_EQ(losses(1, 0, 0), losses(1, 0, 0xFFFFF0));
  EXPECT_NE(losses(1, 0, 0), losses(2, 0, 0));
  EXPECT_NE(losses(1, 0, 0), losses(1, 1, 0));
}

TEST(Faults, AnAcksFateDoesNotDependOnWhichAcksCameBefore) {
  Wire all({"loss=50%,op=ack"});
  Wire merged({"loss=50%,op=ack"});
  for (uint32_t offset = 0; offset < 200; ++offset) {
    all.Pass(offset);
    merged.Pass(offset);
    const bool dropped = all.Drops(offset, Operation::kAcknowledge);
    if (offset % 3 != 2) continue;
    EXPECT_EQ(merged.Drops(offset, Operation::kAcknowledge), dropped);
  }
}

TEST(Faults, TreatEachAttemptAfreshUntilTheFlowIsForgotten) {
  for (const uint32_t count : {200, 20'000}) {
    Wire wire({"loss=50%"});
    const Numbers first = wire.Dropped(count);
    const Numbers second = wire.Dropped(count);
    Numbers both;
    std::ranges::set_intersection(first, second, std::back_inserter(both));
    EXPECT_NEAR(static_cast<double>(both.size()) / count, 0.25, 0.1);
    wire.stage.ForgetFlow(0);
    EXPECT_EQ(wire.Dropped(count), first);
  }
}

TEST(Faults, StrikeAtTheirRates) {
  Wire wire({"loss=1%,duplicate=5%,reorder=20%,corrupt=50%"});
  std::array<double, kFaultKinds> counts{};
  for (uint32_t offset = 0; offset < 100'000; ++offset) {
    const Fate fate = wire.Pass(offset);
    for (size_t kind = 0; kind < kFaultKinds; ++kind) counts[kind] += fate.struck[kind] != nullptr;
  }
  EXPECT_NEAR(counts[0], 1'000, 150);
  EXPECT_NEAR(counts[1], 5'000, 300);
  EXPECT_NEAR(counts[2], 20'000, 600);
  EXPECT_NEAR(counts[3], 50'000, 700);
}

TEST(Faults, BurstsKeepTheMeanRate) {
  const Numbers lost = Wire({"loss=10%,burst=8"}).Dropped(100'000);
  EXPECT_NEAR(static_cast<double>(lost.size()), 10'000, 900);
  for (size_t i = 8; i + 8 < lost.size(); ++i) {
    if (lost[i] == lost[i - 1] + 1) continue;
    ASSERT_EQ(lost[i + 7], lost[i] + 7);
  }
}

TEST(Faults, CountPacketsAndRetransmissions) {
  Wire once({"loss,packet=2+5-6"});
  EXPECT_EQ(once.Dropped(8), Numbers({1, 4, 5}));
  EXPECT_EQ(once.Dropped(10), Numbers());
  EXPECT_EQ(once.Dropped(10, Operation::kAcknowledge), Numbers());

  Wire again({"loss,packet=3,retry=0+2"});
  for (const Numbers& expected : {Numbers{2}, Numbers{}, Numbers{2}, Numbers{}}) {
    EXPECT_EQ(again.Dropped(5), expected);
  }
  Wire writes({"loss,op=write,packet=2"});
  EXPECT_FALSE(writes.Drops(0, Operation::kWriteOnly) || writes.Drops(1));
  EXPECT_TRUE(writes.Drops(2, Operation::kWriteOnly));

  Wire read({"loss,op=read,retry=1"});
  EXPECT_FALSE(read.Drops(0, Operation::kReadRequest));
  read.Dropped(5, Operation::kReadResponseMiddle);
  EXPECT_TRUE(read.Drops(3, Operation::kReadRequest));
}

TEST(Faults, KeepToTheEndsThatTheirLimitsName) {
  const std::tuple<std::string, bool, bool> cases[] = {
      {"loss,process=client", true, true},
      {"loss,process=client,dir=tx", true, false},
      {"loss,process=100,dir=rx", false, true},
      {"loss,process=other", false, false},
      {"loss,qp=18,dir=tx", false, true},
      {"loss,qp=18,process=client", false, false},
      {"loss,device=uroce1,dir=rx", true, false},
      {"loss,op=ack", false, true},
      {"loss,ip=192.0.2.1", false, false},
      {"loss,after=1s", false, false},
      {"partition", true, true},
      {"partition,process=server,dir=tx", false, true},
      {"partition,qp=17+18", false, false},
      {"blackhole=961", true, true},
      {"blackhole=962", false, false}};
  for (const auto& [spec, request, response] : cases) {
    Wire wire({spec});
    EXPECT_EQ(wire.Drops(0), request) << spec;
    EXPECT_EQ(wire.Drops(0, Operation::kAcknowledge), response) << spec;
  }
}

TEST(Faults, JitterKeepsTheOrder) {
  Wire wire({"delay=1ms,jitter=1ms"});
  std::vector<roce::Time> arrivals;
  std::set<roce::Duration> delays;
  for (uint32_t offset = 0; offset < 100; ++offset, wire.now += 100us) {
    const roce::Duration delay = wire.Pass(offset).arrivals[0].delay;
    delays.insert(delay);
    arrivals.push_back(wire.now + delay);
  }
  EXPECT_TRUE(std::ranges::is_sorted(arrivals));
  EXPECT_GT(delays.size(), 50U);
  EXPECT_TRUE(*delays.begin() >= 1ms && *delays.rbegin() <= 2ms);
}

TEST(Faults, ARateLimitQueuesMarksAndThenDrops) {
  Wire wire({"rate=1G,mark=1500,queue=2500"});
  for (uint32_t offset = 0; offset < 3; ++offset) {
    const Fate fate = wire.Pass(offset);
    EXPECT_EQ(fate.arrivals[0].delay, (offset + 1) * 8us);
    EXPECT_EQ(fate.marked_by != nullptr, offset == 2);
  }
  EXPECT_TRUE(wire.Drops(3));
  EXPECT_EQ(wire.Pass(0, Operation::kAcknowledge).arrivals[0].delay, 8us);
  wire.now += 8us;
  EXPECT_EQ(wire.Pass(3).arrivals[0].delay, 24us);
}

TEST(Faults, ASlowLinkHoldsBackASenderThatCanWaitAndDropsNoneOfItsReliableFrames) {
  Wire wire({"rate=1M"});  // A frame takes 8 ms, and the queue holds 125.
  wire.sender_can_wait = true;
  EXPECT_EQ(wire.Pass(0).sender_waits, 0ms);
  const Fate second = wire.Pass(1);
  EXPECT_EQ(second.held, 16ms);
  EXPECT_EQ(second.sender_waits, 6ms);
  EXPECT_EQ(wire.Dropped(200), Numbers());
  wire.service = roce::Service::kUd;
  EXPECT_TRUE(wire.Drops(0));
}

TEST(Faults, ASenderMayFillAQueueAsFarAsItsMarksOrItsOtherTrafficNeed) {
  const auto frames_without_waiting = [](const std::string& spec) {
    Wire wire({spec});
    wire.sender_can_wait = true;
    uint32_t count = 0;
    while (count < 1000 && wire.Pass(count).sender_waits == 0ms) ++count;
    return count;
  };
  EXPECT_EQ(frames_without_waiting("rate=1M,mark=20000"), 20U);
  EXPECT_EQ(frames_without_waiting("rate=1M,qp=17"), 62U);
  EXPECT_EQ(frames_without_waiting("rate=1M,queue=2500"), 1000U);
}

TEST(Faults, AQueueOfAGivenSizeDropsAndGivesTheSenderNoMoreTime) {
  Wire wire({"rate=1M,queue=2500"});
  wire.sender_can_wait = true;
  EXPECT_EQ(wire.Pass(0).held, 0ms);
  EXPECT_EQ(wire.Dropped(4), Numbers({2, 3}));
}

TEST(Faults, OnlyADelayOfChosenPacketsLetsLaterOnesOvertake) {
  Wire chosen({"delay=1ms,packet=1"});
  EXPECT_EQ(chosen.Pass(0).arrivals[0].delay, 1ms);
  EXPECT_EQ(chosen.Pass(1).arrivals[0].delay, 0ms);

  Wire ending({"delay=1ms,for=100us"});
  ending.Pass(0);
  ending.now += 200us;
  EXPECT_EQ(ending.Pass(1).arrivals[0].delay, 800us);
  ending.stage.ForgetDelayedFrames();
  EXPECT_EQ(ending.Pass(2).arrivals[0].delay, 0ms);
}

// Two connections share a sender. The specs come in any order, as they do to an engine.
TEST(FaultsInCombination, KeepEachConnectionsOrderAndTheRate) {
  const Specs kChoices = {"delay=2ms",
                          "delay=5ms,after=1ms,for=1ms,every=3ms",
                          "jitter=2ms",
                          "jitter=500us,op=write",
                          "jitter=3ms,for=2ms",
                          "rate=100M",
                          "rate=30M,op=send,queue=16K,mark=4K",
                          "rate=10M,after=2ms,for=1ms",
                          "loss=10%",
                          "duplicate=10%",
                          "corrupt=10%",
                          "ecn=10%",
                          "rnr=10%",
                          "partition,after=3ms,for=300us"};
  for (uint64_t seed = 0; seed < 300; ++seed) {
    uint64_t state = seed;
    const auto below = [&state](uint64_t bound) { return (state = roce::Mix(state + 1)) % bound; };
    Specs specs;
    for (const std::string& spec : kChoices) {
      if (below(3) == 0) specs.insert(specs.begin() + below(specs.size() + 1), spec);
    }
    SCOPED_TRACE(absl::StrCat("seed ", seed, ": ", absl::StrJoin(specs, " ")));
    Wire wire({}, seed);
    for (const std::string& spec : specs) wire.stage.Add(Parse({spec})[0], {});
    wire.sender_can_wait = below(2) == 0;

    std::array<roce::Time, 2> last{};
    std::vector<roce::Time> arrivals;
    for (uint32_t offset = 0; offset < 200; ++offset, wire.now += below(80) * 1us) {
      wire.flow = wire.identity = below(2);
      const Fate fate =
          wire.Pass(offset, below(2) == 0 ? Operation::kSendOnly : Operation::kWriteOnly);
      ASSERT_EQ(fate.arrivals.empty(), fate.dropped_by != nullptr);
      for (const Arrival& arrival : fate.arrivals) {
        ASSERT_GE(wire.now + arrival.delay, last[wire.flow]) << "frame " << offset;
        ASSERT_GE(arrival.delay, fate.held);
        last[wire.flow] = wire.now + arrival.delay;
        if (!arrival.is_copy) arrivals.push_back(last[wire.flow]);
      }
    }
    if (std::ranges::count(specs, "rate=100M") == 0) continue;
    std::ranges::sort(arrivals);
    for (size_t i = 0; i < arrivals.size(); ++i) ASSERT_GE(arrivals[i], roce::Time((i + 1) * 80us));
  }
}

TEST(Faults, CorruptionFlipsOneBitAfterTheHeadersAndSparesTheCopy) {
  Stage stage(Parse({"corrupt,duplicate"}));
  std::set<size_t> places;
  for (uint32_t psn = 0; psn < 200; ++psn) {
    const std::vector<uint8_t> sent =
        roce::BuildFrame({}, {.psn = Psn(psn)}, std::vector<uint8_t>(4));
    roce::Packet packet;
    ASSERT_EQ(roce::ParseFrame(sent, packet), roce::ParseResult::kOk);
    const Fate fate = stage.Pass({}, packet, {});
    ASSERT_EQ(fate.arrivals.size(), 2U);
    EXPECT_FALSE(fate.arrivals[1].flipped_bit);
    std::vector<uint8_t> frame = sent;
    FlipBit(frame, fate.arrivals[0].flipped_bit.value());
    int flipped = 0;
    for (size_t i = 0; i < sent.size(); ++i) {
      flipped += std::popcount(static_cast<uint8_t>(sent[i] ^ frame[i]));
      if (sent[i] != frame[i]) places.insert(sent.size() - i);
    }
    EXPECT_EQ(flipped, 1);
    ASSERT_EQ(roce::ParseFrame(frame, packet), roce::ParseResult::kOk);
    EXPECT_FALSE(roce::HasValidIcrc(packet));
  }
  EXPECT_EQ(places, std::set<size_t>({1, 2, 3, 4, 5, 6, 7, 8}));
}

TEST(Faults, AnEcnMarkLeavesTheChecksumsRight) {
  for (const char* address : {"192.0.2.1", "2001:db8::1"}) {
    const roce::Gid gid = *roce::Gid::Parse(address);
    std::vector<uint8_t> frame = roce::BuildFrame({gid, gid}, {}, {});
    MarkCongestion(frame);
    roce::Packet packet;
    ASSERT_EQ(roce::ParseFrame(frame, packet), roce::ParseResult::kOk);
    EXPECT_EQ(packet.envelope.traffic_class, roce::kEcnMarked);
    EXPECT_TRUE(roce::HasValidIcrc(packet));
  }
}

}  // namespace
}  // namespace uroce::faults
