#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "roce/wire/frame_builder.h"
#include "roce/wire/icrc.h"
#include "roce/wire/traffic_class.h"
#include "sim/fault_injector.h"

namespace uroce::sim {
namespace {

using namespace std::chrono_literals;
using enum FaultKind;
using roce::Operation;
using roce::Psn;
using Numbers = std::vector<uint32_t>;
using Specs = std::vector<std::string>;

Faults Parse(const Specs& specs) { return ParseFaults(specs).value(); }

TEST(FaultLanguage, TakesEachSpellingOfOneFault) {
  EXPECT_TRUE(Parse({}).empty());
  EXPECT_DOUBLE_EQ(Parse({"loss=5%"})[0].probability, 0.05);
  EXPECT_EQ(Parse({"delay=1.5ms"})[0].time, 1500us);
  EXPECT_EQ(Parse({"loss"}), Parse({"loss=100%"}));
  EXPECT_EQ(Parse({"loss=25%,qp=18,op=send-only"}), Parse({" QP = 0x12, Loss=0.25,op=SEND_ONLY,"}));
  EXPECT_EQ(Parse({"loss=1%,delay=2ms,dir=tx"}), Parse({"delay=2ms,dir=tx", "loss=1%,dir=tx"}));
  EXPECT_EQ(Parse({"fail=ibv_create_qp_ex"}), Parse({"fail=create_qp,errno=enomem"}));
  EXPECT_NE(Parse({"loss,packet=3"}), Parse({"loss,packet=3-"}));
}

TEST(FaultLanguage, RefusesWithThePlaceAndTheNearestWord) {
  const std::pair<Specs, std::string> cases[] = {
      {{"lsos=1%"}, "'lsos=1%', column 1: unknown fault 'lsos': the nearest is 'loss'"},
      {{"loss=1%,dri=tx"}, "column 9: unknown word 'dri': the nearest is 'dir'"},
      {{"loss,op=send+akc"}, "column 6: unknown operation 'akc': the nearest is 'ack'"},
      {{"fail=regmr"}, "the nearest is 'reg_mr'"},
      {{"fail=reg_mr,errno=NOMEM"}, "the nearest is 'ENOMEM'"},
      {{"drop=1%"}, "loss, "},
      {{"loss=0,5%"}, "column 8: a comma ends the value of loss: write decimals with a point"},
      {{"down"}, "the nearest is 'link-down'"},
      {{""}, "it is empty"},
      {{"qp=18"}, "no fault"},
      {{"loss="}, "as in loss=1%"},
      {{"loss=5"}, "as in loss=5%"},
      {{"loss=101%"}, "not a probability"},
      {{"loss=-1%"}, "not a probability"},
      {{"loss=nan"}, "not a probability"},
      {{"loss=5%%"}, "not a probability"},
      {{"delay"}, "as in delay=2ms"},
      {{"delay=5"}, "0 to 1s"},
      {{"delay=1001ms"}, "0 to 1s"},
      {{"delay=inf"}, "0 to 1s"},
      {{"rate=0"}, "10k to 10T"},
      {{"loss,packet=0"}, "from 1 up"},
      {{"loss,packet=5-3"}, "from 1 up"},
      {{"loss,packet=1+1+1+1+1+1+1+1+1+1+1+1+1+1+1+1+1"}, "at most 16"},
      {{"loss,burst=0"}, "from 1 to"},
      {{"loss,ip=host"}, "not an IPv4 or IPv6"},
      {{"loss\nqp=1"}, "column 5: a control character"},
      {{"partition=1"}, "takes no value"},
      {{"link-down,qp=3"}, "column 11: qp does not go with link-down"},
      {{"loss,queue=1K"}, "queue does not go with loss"},
      {{"loss,every=1s"}, "column 6: every is at least 1ms and needs a shorter for"},
      {{"loss,op=ack,op=nak"}, "join its values with +"},
      {{"loss=1%", "loss=2%"}, "twice, also in 'loss=1%'"}};
  for (const auto& [specs, expected] : cases) {
    const std::string message(ParseFaults(specs).status().message());
    EXPECT_NE(message.find(expected), std::string::npos) << specs[0] << " gave: " << message;
  }
}

TEST(FaultLanguage, AWindowOpensAndShuts) {
  const Window window = Parse({"loss,after=2s,for=1s,every=5s"})[0].limits.window;
  roce::Duration age{};
  for (const auto& [change, open] : {std::pair(2s, true), {3s, false}, {7s, true}, {8s, false}}) {
    EXPECT_EQ(window.NextChange(age), change);
    EXPECT_EQ(window.IsOpen(change - 1ns), !open);
    EXPECT_EQ(window.IsOpen(age = change), open);
  }
  EXPECT_EQ(Parse({"loss,for=1s"})[0].limits.window.NextChange(1s), std::nullopt);
}

// Frames of one connection, whose requester is the client.
struct Wire {
  explicit Wire(const Specs& specs, uint64_t seed = 1) : injector(Parse(specs), seed) {}

  FaultDecision Pass(uint32_t offset, Operation operation = Operation::kSendOnly) {
    static const std::array<uint8_t, 962> kDatagram{};  // With its framing, 8000 bits.
    roce::Packet packet;
    packet.opcode = MakeOpcode(roce::Service::kRc, operation);
    packet.psn = first + offset;
    packet.datagram = kDatagram;
    const bool back = packet.info().Has(roce::kResponse);
    return injector.Decide({0, identity, back ? server : client, back ? client : server}, packet,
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

  FaultInjector injector;
  FaultEnd client{.host = 1, .name = "client", .pid = 100, .qp = 17};
  FaultEnd server{.host = 2, .name = "server", .pid = 200, .device = 1, .qp = 18};
  uint64_t identity = 0;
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
    wire.injector.Forget(0);
    EXPECT_EQ(wire.Dropped(count), first);
  }
}

TEST(Faults, StrikeAtTheirRates) {
  Wire wire({"loss=1%,duplicate=5%,reorder=20%,corrupt=50%"});
  std::array<double, kFaultKinds> counts{};
  for (uint32_t offset = 0; offset < 100'000; ++offset) {
    const FaultDecision decision = wire.Pass(offset);
    for (size_t kind = 0; kind < kFaultKinds; ++kind)
      counts[kind] += decision.struck[kind] != nullptr;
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
    const roce::Duration delay = wire.Pass(offset).delay;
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
    const FaultDecision decision = wire.Pass(offset);
    EXPECT_EQ(decision.delay, (offset + 1) * 8us);
    EXPECT_EQ(decision.marked_by != nullptr, offset == 2);
  }
  EXPECT_TRUE(wire.Drops(3));
  EXPECT_EQ(wire.Pass(0, Operation::kAcknowledge).delay, 8us);
  wire.now += 8us;
  EXPECT_EQ(wire.Pass(3).delay, 24us);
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
}  // namespace uroce::sim
