// The ready scenarios are held to their expected values in tests/integration/test_fabric.py.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <set>

#include "roce/wire/pause.h"
#include "sim/fabric/event_queue.h"
#include "sim/fabric/frame.h"
#include "sim/fabric/random.h"
#include "sim/fabric/simulate.h"

namespace uroce::sim::fabric {
namespace {

using namespace std::chrono_literals;
using enum WorkloadKind;
using roce::Counter;
using testing::HasSubstr;

constexpr uint64_t kGigabit = 1'000'000'000;
// Ethernet, IP, UDP, BTH, ICRC, FCS, preamble and gap.
constexpr double kOverhead = 14 + 20 + 8 + 12 + 4 + 4 + 8 + 12;
constexpr double kLineGoodput = 100e9 * 4096 / (4096 + kOverhead);

Result Ran(const Scenario& scenario, const Hooks& hooks = {}) {
  absl::StatusOr<Result> result = Simulate(scenario, hooks);
  EXPECT_TRUE(result.ok()) << result.status();
  return std::move(result).value();
}

const LinkResult& LinkOf(const Result& result, std::string_view from, std::string_view to) {
  return *std::ranges::find_if(result.links, [&](const LinkResult& link) {
    return result.nodes[link.from] == from && result.nodes[link.to] == to;
  });
}

Scenario Incast(uint32_t senders, uint64_t size) {
  return {.topology = {.hosts = senders + 1}, .workloads = {{.kind = kIncast, .size = size}}};
}

void CompareWithAMap(int slot_bits) {
  constexpr uint32_t kSteps = 30'000;
  Random random(slot_bits);
  EventQueue queue(slot_bits);
  std::multimap<Picos, uint32_t> model;
  for (uint32_t serial = 0; serial < kSteps || !model.empty(); ++serial) {
    // The queue swells and empties by turns, and waits reach from nothing to past the calendar.
    const bool swelling = serial / 2000 % 2 == 0;
    if (serial < kSteps && (model.empty() || random.Below(5) < (swelling ? 3U : 2U))) {
      const Picos wait(int64_t{random.Below(5)} << random.Below(27));
      queue.Push(queue.now() + wait, EventKind::kPortIdle, serial);
      model.emplace(queue.now() + wait, serial);
      continue;
    }
    ASSERT_TRUE(!queue.upcoming().empty() || queue.Advance());
    const Event event = queue.Pop();
    ASSERT_EQ(event.time, model.begin()->first);
    ASSERT_EQ(event.target, model.begin()->second);
    model.erase(model.begin());
  }
  EXPECT_FALSE(queue.Advance());
}

TEST(EventQueueTest, GivesEventsBackByTimeAndThenInOrder) {
  for (const int slot_bits : {0, 12, 24}) CompareWithAMap(slot_bits);
}

TEST(FabricTest, TimesOneWriteToThePicosecond) {
  const Result result = Ran({.topology = {.rate = 400 * kGigabit},
                             .switches = {.latency = 300ns},
                             .workloads = {{.size = 100}}});
  // The write has a RETH and its ACK an AETH. Each crosses two links, at 20 ps a byte.
  EXPECT_EQ(result.flows[0].end, 2 * Picos(20 * (82 + 16 + 100 + 82 + 4)) + 4us + 600ns);
  EXPECT_EQ(result.packet_hops, 4);
}

TEST(FabricTest, AFlowAloneHasNoSlowdown) {
  for (const Operation operation : {Operation::kWrite, Operation::kRead}) {
    for (const uint64_t size : {1, 4096, 4097, 100'001, 3'000'000}) {
      for (const uint64_t core : {25 * kGigabit, 100 * kGigabit, 400 * kGigabit}) {
        const Result result =
            Ran({.topology = {.kind = TopologyKind::kFatTree, .fabric_rate = core},
                 .workloads = {{.size = size, .operation = operation}}});
        EXPECT_NEAR(result.flows[0].slowdown, 1, 1e-3) << size << " B at " << core;
        EXPECT_EQ(result.flows[0].delivered, size);
      }
    }
  }
}

TEST(FabricTest, AWindowBoundsALongLink) {
  Scenario scenario{.duration = 24ms, .warmup = 4ms, .workloads = {{}}};
  scenario.topology.delay = 100us;
  scenario.nic.window = 64;
  EXPECT_NEAR(Ran(scenario).total.goodput / (64 * 4096 * 8 / 411e-6), 1, 0.02);
  scenario.duration = 6ms;
  scenario.nic.window = 2048;
  EXPECT_NEAR(Ran(scenario).total.goodput / kLineGoodput, 1, 0.001);
}

// Whatever the shape, load and buffer: nothing is lost, nothing deadlocks, and all ends.
TEST(FabricTest, DefaultHeadroomLosesNothing) {
  uint64_t pauses = 0;
  for (uint64_t seed = 0; seed < 16; ++seed) {
    Random random(seed << 32);
    Scenario scenario{.seed = seed};
    scenario.topology = {.kind = static_cast<TopologyKind>(random.Below(4)),
                         .hosts = 9,
                         .leaves = 3,
                         .hosts_per_leaf = 3,
                         .rate = (10 + random.Below(400)) * kGigabit,
                         .fabric_rate = (1 + random.Below(100)) * kGigabit,
                         .delay = Picos(random.Below(3'000'000))};
    scenario.switches = {.buffer = 20'000 + random.Below(300'000),
                         .latency = Picos(random.Below(500'000)),
                         .lossless = {2, 3}};
    scenario.nic = {.mtu = 1024U << random.Below(3), .timeout = 0};
    scenario.workloads = {{.kind = kAllToAll, .size = 30'000, .priority = 2},
                          {.kind = kIncast, .size = 300'000, .operation = Operation::kRead}};
    const Result result = Ran(scenario);
    EXPECT_EQ(result.drops.total(), 0) << "seed " << seed;
    EXPECT_EQ(result.total.completed, result.total.flows) << "seed " << seed;
    pauses += result.pauses;
  }
  EXPECT_GT(pauses, 500);
}

TEST(FabricTest, PausesAllRoundARingAreNoDeadlockIfItDrains) {
  // Each flow turns one corner of a triangle. The first leaves by a slow link, and so pauses all
  // three sides. The last closes the circle only if it is large enough to keep one paused by
  // itself.
  Scenario scenario{.topology = {.kind = TopologyKind::kExplicit, .switches = {"a", "b", "c"}}};
  scenario.links = {{"x", "a"}, {"y", "b"}, {"z", "c"}, {"slow", "c", kGigabit / 100},
                    {"a", "b"}, {"b", "c"}, {"c", "a"}};
  scenario.routes = {{"a", {"slow"}, {"b"}}, {"b", {"x"}, {"c"}}, {"c", {"y"}, {"a"}}};
  scenario.switches.pfc_threshold = 20'000;
  scenario.nic.timeout = 0;
  scenario.workloads = {{.from = {"x", "z"}, .to = {"slow", "y"}, .size = 600'000},
                        {.from = {"y"}, .to = {"x"}, .size = 5000, .start = 1ms}};
  const Result result = Ran(scenario);
  EXPECT_FALSE(result.deadlock);
  EXPECT_EQ(result.total.completed, 3);
  EXPECT_GT(LinkOf(result, "a", "b").paused, 50ms);
  EXPECT_GT(LinkOf(result, "b", "c").paused, 50ms);
  EXPECT_GT(LinkOf(result, "c", "a").paused, 50ms);
  scenario.workloads[1].size = 600'000;
  EXPECT_THAT(Ran(scenario).deadlock.value_or(Deadlock{}).cycle,
              testing::ElementsAre("a", "b", "c"));
}

TEST(FabricTest, TooLittleHeadroomLosesFrames) {
  Scenario scenario = Incast(8, 1'000'000);
  scenario.switches = {.buffer = 500'000, .headroom = 10'000};
  EXPECT_GT(Ran(scenario).drops.headroom, 0);
}

// Choudhury and Hahne: n full queues each hold alpha / (1 + n alpha) of the buffer.
TEST(FabricTest, DynamicThresholdsShareTheBuffer) {
  for (const double alpha : {0.25, 1.0, 4.0}) {
    Scenario scenario = Incast(8, 1'000'000);
    scenario.duration = 200us;
    scenario.switches = {.buffer = 1'000'000, .alpha = alpha, .pfc = false};
    EXPECT_NEAR(static_cast<double>(Ran(scenario).max_queue), 1e6 * alpha / (1 + alpha), 4200);
  }
}

TEST(FabricTest, MarksInProportionToTheQueue) {
  // Two full windows, less what is on the wire, stand in the queue. Rate cuts would drain it.
  Scenario scenario{.duration = 10ms, .warmup = 1ms, .topology = {.hosts = 3}};
  scenario.switches = {.kmin = 1'000'000, .kmax = 3'000'000, .pmax = 0.5};
  scenario.nic.congestion = Congestion::kDcqcn;
  scenario.dcqcn.min_rate = 100e9;
  scenario.workloads = {{.kind = kIncast}};
  const Result result = Ran(scenario);
  const LinkResult& link = LinkOf(result, "s0", "h2");
  EXPECT_NEAR(static_cast<double>(link.ecn_marks) / static_cast<double>(link.frames),
              0.5 * (link.mean_queue - 1e6) / 2e6, 0.01);
  EXPECT_GT(link.mean_queue, 1.5e6);
  EXPECT_LE(link.ecn_marks - result.counters[Counter::kEcnMarkedPackets], 4);  // On the wire.

  scenario.nic.congestion = Congestion::kNone;
  EXPECT_EQ(Ran(scenario).ecn_marks, 0);
}

TEST(FabricTest, APauseHoldsOnlyItsPriority) {
  Scenario scenario{.duration = 2ms, .warmup = 1ms};
  scenario.topology = {.kind = TopologyKind::kDumbbell, .hosts = 4};
  scenario.links = {{.from = "s1", .to = "h2", .rate = 10 * kGigabit}};
  scenario.switches = {.lossless = {3, 4}, .pfc_threshold = 50'000};
  scenario.workloads = {{.from = {"h0"}, .to = {"h2"}}, {.from = {"h1"}, .to = {"h3"}}};
  EXPECT_LT(Ran(scenario).workloads[1].goodput, 0.15 * kLineGoodput);
  scenario.workloads[1].priority = 4;
  EXPECT_NEAR(Ran(scenario).workloads[1].goodput / kLineGoodput, 0.9, 0.01);
}

TEST(FabricTest, PrioritiesTakeTurnsUnlessStrict) {
  Scenario scenario{.duration = 2ms, .warmup = 1ms, .topology = {.hosts = 4}};
  scenario.workloads = {{.from = {"h0-h1"}}, {.from = {"h2"}, .priority = 5}};
  EXPECT_NEAR(Ran(scenario).workloads[1].goodput / kLineGoodput, 0.5, 0.01);
  scenario.switches.strict = {5};
  EXPECT_NEAR(Ran(scenario).workloads[1].goodput / kLineGoodput, 1, 0.01);
}

TEST(FabricTest, FlowletsMoveOnlyAfterAGap) {
  // A window of 32 leaves a round trip of 8 us between bursts.
  Scenario scenario{.nic = {.window = 32}, .workloads = {{.size = 8'000'000}}};
  scenario.topology = {.kind = TopologyKind::kLeafSpine, .spines = 4};
  scenario.switches.balancing = Balancing::kFlowlet;
  const auto spines_used = [&](Picos gap) {
    scenario.switches.flowlet_gap = gap;
    const Result result = Ran(scenario);
    EXPECT_EQ(result.counters[Counter::kRetransmittedPackets], 0);
    return std::ranges::count_if(result.links, [&](const LinkResult& link) {
      return result.nodes[link.from] == "leaf0" && link.to >= result.hosts && link.frames > 0;
    });
  };
  EXPECT_EQ(spines_used(50us), 1);
  EXPECT_EQ(spines_used(5us), 4);
}

TEST(FabricTest, AFatTreeHasShortestPathsOverEveryCore) {
  Scenario scenario{.topology = {.kind = TopologyKind::kFatTree}};
  scenario.workloads = {{.kind = kAllToAll, .size = 1}};
  const Result result = Ran(scenario);
  // Each host has 1 peer at 2 hops, 2 at 4 and 12 at 6. A write and its ACK go to each.
  EXPECT_EQ(result.packet_hops, 16 * 2 * (2 + 2 * 4 + 12 * 6));
  for (const LinkResult& link : result.links) EXPECT_GT(link.frames, 0);
}

TEST(FabricTest, APermutationUsesEachHostOnce) {
  Scenario scenario{.topology = {.hosts = 9}, .workloads = {{.kind = kPermutation, .size = 1}}};
  std::set<uint32_t> first_receivers;
  for (scenario.seed = 0; scenario.seed < 20; ++scenario.seed) {
    const Result result = Ran(scenario);
    std::set<uint32_t> receivers;
    for (const FlowResult& flow : result.flows) {
      EXPECT_NE(flow.from, flow.to);
      receivers.insert(flow.to);
    }
    EXPECT_EQ(receivers.size(), 9);
    first_receivers.insert(result.flows[0].to);
  }
  EXPECT_GT(first_receivers.size(), 4);
}

TEST(FabricTest, DataSurvivesEveryFault) {
  for (const Connect connect : {Connect::kManual, Connect::kCm}) {
    Scenario scenario{.topology = {.kind = TopologyKind::kDumbbell, .hosts = 4}};
    scenario.topology.fault = {"loss=0.5%", "duplicate=1%", "reorder=0.2%", "corrupt=0.5%"};
    scenario.nic = {.mtu = 1024, .timeout = 9, .connect = connect, .check_data = true};
    scenario.workloads = {
        {.kind = kRingAllreduce, .size = 100'004, .message = 7001, .qps = 3},
        {.kind = kPermutation, .size = 50'001, .message = 9000, .operation = Operation::kRead}};
    const Result result = Ran(scenario);
    EXPECT_EQ(result.total.completed, 8) << testing::PrintToString(result.notes);
    EXPECT_EQ(result.checked_bytes, 6 * 100'004 + 4 * 50'001);
    EXPECT_EQ(result.wrong_bytes, 0);
    EXPECT_GT(result.drops.fault, 0);
    EXPECT_GT(result.counters[Counter::kDropBadIcrc], 0);
    EXPECT_GT(result.counters[Counter::kDuplicateRequests], 0);
  }
}

TEST(FabricTest, AFlowFailsWithItsCauseWhileOthersGoOn) {
  Scenario scenario = Incast(2, 100'000);
  scenario.links = {{.from = "h0", .to = "s0", .fault = {"loss=100%"}}};
  for (const auto& [connect, error] :
       {std::pair{Connect::kManual, "RETRY_EXC_ERR"}, std::pair{Connect::kCm, "UNREACHABLE"}}) {
    scenario.nic.connect = connect;
    const Result result = Ran(scenario);
    EXPECT_EQ(result.flows[0].error, error);
    EXPECT_EQ(result.flows[1].status, FlowStatus::kCompleted);
    EXPECT_THAT(result.notes.at(0), HasSubstr(std::string("h0: ")));
  }
}

TEST(FabricTest, ATapSeesSoundFramesAndChangesNothing) {
  Scenario scenario = Incast(4, 500'000);
  scenario.switches.pfc_threshold = 30'000;
  scenario.nic.congestion = Congestion::kDcqcn;
  uint64_t pauses = 0;
  uint64_t marked = 0;
  Picos last{};
  const auto count_pauses = [&](Picos time, roce::Bytes frame) {
    EXPECT_GE(time, std::exchange(last, time));
    const std::optional<roce::Pause> pause = roce::ParsePauseFrame(frame);
    pauses += pause && pause->priorities == 1 << 3 && pause->quanta[3] > 0 ? 1 : 0;
  };
  const auto count_marks = [&](Picos, roce::Bytes frame) {
    roce::Packet packet;
    ASSERT_EQ(ParseFrame(frame, packet), roce::ParseResult::kOk);
    EXPECT_TRUE(HasValidIcrc(packet));
    marked += roce::IsMarked(packet.envelope.traffic_class) ? 1 : 0;
  };
  const Result tapped =
      Ran(scenario, {.taps = {{"h0", "", count_pauses}, {"s0", "h4", count_marks}}});
  EXPECT_GT(pauses, 0);
  EXPECT_EQ(pauses, LinkOf(tapped, "h0", "s0").pauses);
  EXPECT_GT(marked, 0);
  EXPECT_EQ(marked, tapped.ecn_marks);
  EXPECT_EQ(tapped.series.goodput, Ran(scenario).series.goodput);
  EXPECT_THAT(Simulate(scenario, {.taps = {{"h0", "h1"}}}).status().ToString(),
              HasSubstr("no link"));
}

TEST(FabricTest, SeriesAreBoundedAndAddUpToTheTotals) {
  Scenario scenario = Incast(20, 2'000'000);
  scenario.workloads.push_back({.size = 1000, .start = 5ms});
  const Result result = Ran(scenario);
  const TimeSeries& series = result.series;
  ASSERT_LE(series.goodput.size(), kMaxSamples);
  EXPECT_GE(series.goodput.size(), kMaxSamples / 2);
  double bits = 0;
  double pauses = 0;
  for (size_t i = 0; i < series.goodput.size(); ++i) {
    const Picos left = result.end - series.interval * static_cast<int64_t>(i);
    bits += series.goodput[i] * Seconds(std::min(series.interval, left));
    pauses += series.pauses[i];
  }
  EXPECT_NEAR(bits / 8, 40'001'000, 1);
  EXPECT_EQ(pauses, result.pauses);
  ASSERT_EQ(series.flows.size(), kMaxSeries);
  EXPECT_EQ(series.flows.back().flow, 20);
  EXPECT_EQ(&result.links[series.links[0].link], &LinkOf(result, "s0", "h20"));
  EXPECT_EQ(std::ranges::max(series.links[0].queue), result.max_queue);
}

TEST(FabricTest, ProgressCanEndARun) {
  double share = 0;
  const Result result = Ran(Incast(2, 1'000'000'000), {.progress = [&](Picos, double done) {
                              share = done;
                              return false;
                            }});
  EXPECT_EQ(result.total.completed, 0);
  EXPECT_GT(share, 0);
  EXPECT_DOUBLE_EQ(share, static_cast<double>(result.total.delivered) / 2e9);
}

TEST(FabricTest, AnEndlessFlowOfSingleBytesFillsItsLink) {
  const Result result = Ran({.duration = 40us,
                             .warmup = 20us,
                             .topology = {.delay = 100ns},
                             .workloads = {{.message = 1}}});
  EXPECT_NEAR(result.total.goodput / (100e9 / (kOverhead + 16 + 4)), 1, 0.01);
}

TEST(FabricTest, SaysWhichKeysHaveNoEffect) {
  EXPECT_THAT(Ran({.topology = {.k = 8}, .workloads = {{.size = 1}}}).notes,
              testing::ElementsAre("topology.k has no effect, as kind is not fat-tree"));
}

struct Mistake {
  void (*make)(Scenario&);
  const char* key;
  const char* words;
};

void MakeLeafSpine(Scenario& s) { s.topology.kind = TopologyKind::kLeafSpine; }
void MakeExplicit(Scenario& s, std::vector<LinkSpec> links) {
  s.topology = {.kind = TopologyKind::kExplicit, .switches = {"a", "b"}};
  s.links = std::move(links);
}

const Mistake kMistakes[] = {
    {[](Scenario& s) {
       s.nic.window = 65536,
       s.workloads[0] = {.kind = kIncast, .size = 1 << 30, .message = 1, .qps = 256};
     },
     "workload[0].message", "work requests"},
    {[](Scenario& s) { s.workloads.clear(); }, "workload", "nothing"},
    {[](Scenario& s) { s.duration = s.warmup = 1ms; }, "warmup", "before"},
    {[](Scenario& s) { s.topology.hosts = kMaxHosts + 1; }, "topology.hosts", "2 to 16384"},
    {[](Scenario& s) { s.topology.rate = 100; }, "topology.rate", "100 b/s is out of range"},
    {[](Scenario& s) { s.topology.delay = 1s; }, "topology.delay", "0 to 100ms"},
    {[](Scenario& s) { s.topology = {.kind = TopologyKind::kFatTree, .k = 5}; }, "topology.k",
     "even"},
    {[](Scenario& s) {
       s.topology = {TopologyKind::kLeafSpine, 2, 1000, 1000};
     },
     "topology.leaves", "1002000 links"},
    {[](Scenario& s) { s.topology.fault = {"los=1%"}; }, "topology.fault", "los"},
    {[](Scenario& s) { s.topology.fault = {"rnr=1%"}; }, "topology.fault", "process"},
    {[](Scenario& s) {
       s.links = {{"h0", "s9"}};
     },
     "link[0].to", "the switch is s0"},
    {[](Scenario& s) {
       s.links = {{"h0", "h1"}};
     },
     "link[0].to", "no link"},
    {[](Scenario& s) {
       s.links = {{"h0", "s0"}, {"s0", "h0"}};
     },
     "link[1].to", "twice"},
    {[](Scenario& s) {
       MakeExplicit(s, {{"x", "a"}, {"y", "b"}});
     },
     "topology.switches", "x to y"},
    {[](Scenario& s) {
       MakeExplicit(s, {{"x", "a"}, {"x", "b"}});
     },
     "link[1].from", "only one"},
    {[](Scenario& s) {
       MakeExplicit(s, {{"x-1", "a"}});
     },
     "link[0].from", "letters"},
    {[](Scenario& s) {
       MakeLeafSpine(s), s.routes = {{"spine0", {"h3"}, {"leaf0"}}};
     },
     "route[0].via", "come back"},
    {[](Scenario& s) {
       MakeLeafSpine(s), s.routes = {{"leaf0", {"h3"}, {"leaf1"}}};
     },
     "route[0].via", "not a switch with a link"},
    {[](Scenario& s) { s.switches.kmin = 300'000; }, "switch.kmax", "below"},
    {[](Scenario& s) { s.switches.lossless = {8}; }, "switch.lossless", "0 to 7"},
    {[](Scenario& s) { s.switches.alpha = NAN; }, "switch.alpha", "nan"},
    {[](Scenario& s) { s.nic.mtu = 1500; }, "nic.mtu", "1024"},
    {[](Scenario& s) { s.dcqcn.alpha_period = {}; }, "dcqcn.alpha_period", "1us"},
    {[](Scenario& s) { s.workloads[0].size.reset(); }, "workload[0].size", "never end"},
    {[](Scenario& s) { s.workloads[0].from = {"h0-h9"}; }, "workload[0].from", "h0 to h2"},
    {[](Scenario& s) { s.workloads[0].from = {"h1-h0"}; }, "workload[0].from", "backwards"},
    {[](Scenario& s) { s.workloads[0].from = {"s0"}; }, "workload[0].from", "is a switch"},
    {[](Scenario& s) { s.workloads[0].from = {"h2"}; }, "workload[0].to", "other than"},
    {[](Scenario& s) { s.workloads[0].to = {"h0, h1"}; }, "workload[0].to", "one receiver"},
    {[](Scenario& s) { s.topology.hosts = 9000, s.workloads[0].kind = kAllToAll; },
     "workload[0].kind", "80991000 connections"},
    {[](Scenario& s) {
       s.workloads[0] = {.kind = kPoisson, .sizes = {{9, 0.5}}};
     },
     "workload[0].sizes", "last share"},
    {[](Scenario& s) { s.workloads[0] = {.kind = kPoisson, .size = kMaxFlowBytes}; },
     "workload[0].load", "1000 s"},
};

TEST(FabricTest, NamesTheKeyAtFault) {
  for (const Mistake& mistake : kMistakes) {
    Scenario scenario = Incast(2, 1000);
    mistake.make(scenario);
    const Problem problem = Validate(scenario).value_or(Problem{});
    EXPECT_EQ(problem.key, mistake.key) << mistake.words;
    EXPECT_THAT(problem.message, HasSubstr(mistake.words));
    EXPECT_FALSE(Simulate(scenario).ok());
  }
}

}  // namespace
}  // namespace uroce::sim::fabric
