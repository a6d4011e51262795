// Legal traffic must never be called a violation, whatever the network and the capture did to it.

#include <gtest/gtest.h>

#include <cstdlib>

#include "roce/mix.h"
#include "roce/wire/icrc.h"
#include "tests/testbed/workload.h"
#include "tools/check/checker.h"

namespace uroce::check {
namespace {

using Frames = std::vector<capture::Frame>;

// Mixed operations both ways on several QPs, under loss, duplication, reordering and RNR.
Frames Record(uint64_t seed, const sim::WorkloadShape& shape = {}) {
  Frames frames;
  sim::RunWorkload(
      seed,
      [&](roce::Time time, roce::Bytes bytes) {
        capture::Frame frame{.number = frames.size() + 1,
                             .time_ns = time.time_since_epoch().count(),
                             .icrc = capture::Icrc::kValid};
        roce::Packet& packet = frame.packet;
        if (roce::ParseFrame(bytes, packet) != roce::ParseResult::kOk || !HasValidIcrc(packet))
          return;
        frame.payload_bytes = static_cast<uint32_t>(packet.payload.size());
        packet.payload = packet.datagram = {};
        // The usual port would give the pairing away.
        if (seed % 2 == 0) packet.envelope.source_port = 1;
        frames.push_back(frame);
      },
      shape);
  return frames;
}

template <typename Predicate>
std::string Violations(const Frames& frames, Predicate captured) {
  Checker checker({.illustrate = true});
  for (const capture::Frame& frame : frames) {
    if (captured(frame.number)) checker.Add(frame);
  }
  for (const Finding& finding : checker.Finish().findings) {
    if (InfoOf(finding.rule).kind != Class::kViolation) continue;
    std::string text = std::string(InfoOf(finding.rule).name) + " at frame " +
                       std::to_string(finding.frames[0]) + ": " + finding.seen + "; expected " +
                       finding.expected;
    for (const Arrow& arrow : finding.ladder) {
      text += "\n" + LabelOf(arrow.id) + (arrow.from_a ? " > " : " < ") +
              Describe(arrow.headers, arrow.payload_bytes);
    }
    return text;
  }
  return "";
}

uint64_t Seeds() {
  const char* wanted = std::getenv("UROCE_SEEDS");
  return wanted != nullptr ? std::strtoull(wanted, nullptr, 10) : 60;
}

TEST(FalseAlarms, NoneInSimulatedTrafficWhateverTheCaptureLacks) {
  // Bursts that hide just the repeats, or what an MSN counts, and copies that pass for early tries.
  std::vector<uint64_t> seeds = {463, 1212, 1674, 2257, 3508, 3762, 3881, 3977};
  for (uint64_t seed = 1; seed <= Seeds(); ++seed) seeds.push_back(seed);
  for (const uint64_t seed : seeds) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const Frames frames = Record(seed);
    ASSERT_FALSE(frames.empty());
    const uint64_t middle = roce::Mix(seed) % frames.size();
    EXPECT_EQ(Violations(frames, [](uint64_t) { return true; }), "");
    EXPECT_EQ(Violations(frames, [&](uint64_t frame) { return frame > middle; }), "")
        << "late start";
    EXPECT_EQ(Violations(frames, [&](uint64_t frame) { return frame - middle > 20; }), "")
        << "burst";
    for (const uint64_t one_in : {2, 10, 100}) {
      const auto captured = [&](uint64_t frame) {
        return roce::Mix(seed << 32 | frame) % one_in != 0;
      };
      EXPECT_EQ(Violations(frames, captured), "") << "without one frame in " << one_in;
    }
  }
}

TEST(FalseAlarms, PureLossIsNeitherReorderingNorAStall) {
  uint64_t losses = 0;
  for (uint64_t seed = 1; seed <= Seeds() / 2; ++seed) {
    Checker checker({});
    for (const capture::Frame& frame :
         Record(seed, {.more_faults = {"loss=8%"}, .only_those_faults = true})) {
      checker.Add(frame);
    }
    const Result result = checker.Finish();
    for (const Finding& finding : result.findings) {
      EXPECT_TRUE(finding.rule != Rule::kReordering && finding.rule != Rule::kStall)
          << "seed " << seed << ", frame " << finding.frames[0] << ": " << finding.seen;
    }
    losses += result.counts[IndexOf(Rule::kLoss)];
  }
  EXPECT_GT(losses, Seeds());
}

// Otherwise the tests above could pass by judging nothing.
TEST(FalseAlarms, MostSimulatedConnectionsArePairedAndJudged) {
  size_t connections = 0;
  size_t judged = 0;
  uint64_t losses = 0;
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    Checker checker({});
    for (const capture::Frame& frame : Record(seed)) checker.Add(frame);
    const Result result = checker.Finish();
    connections += result.connections.size();
    judged += std::ranges::count(result.connections, PairedBy::kPsn, &Connection::paired_by);
    losses += result.counts[IndexOf(Rule::kLoss)];
  }
  EXPECT_GT(2 * judged, connections);
  EXPECT_GT(losses, 0U);
}

}  // namespace
}  // namespace uroce::check
