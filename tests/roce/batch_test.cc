// Small requests that are posted together leave as a batch. What is sent again never does.

#include "roce/mix.h"
#include "tests/roce/trace.h"

namespace uroce::roce::trace {
namespace {

class Batches : public TraceTest {
 protected:
  std::vector<std::vector<uint8_t>> TakeFrames() {
    while (adapter_.Transmit()) continue;
    std::vector<std::vector<uint8_t>> frames;
    for (const TestLink::Frame& frame : std::exchange(link_.frames, {})) {
      frames.emplace_back(frame.bytes().begin(), frame.bytes().end());
    }
    return frames;
  }
};

TEST_F(Batches, HaveTheFramesThatSingleRequestsWould) {
  using enum SendOpcode;
  constexpr SendOpcode kOpcodes[] = {kWrite, kSend, kWriteImmediate, kSendImmediate};
  for (size_t at = 0; at < buffer_.size(); ++at) buffer_[at] = static_cast<uint8_t>(Mix(at));
  uint64_t draws = 0;
  const auto below = [&draws](uint32_t end) { return static_cast<uint32_t>(Mix(++draws) % end); };
  for (int round = 0; round < 500; ++round) {
    const bool xrc = round % 2 == 1;
    Connect({.type = xrc ? QpType::kXrcInitiator : QpType::kRc, .psn = 0xFFFFFC});
    SendRequest request;
    uint32_t length = 8;
    for (uint32_t posted = 0; posted < kDepth; ++posted) {
      // Mostly a request is like the last one.
      const uint32_t change = below(18);
      if (change == 0) request.opcode = kOpcodes[below(4)];
      if (change == 1) request.flags = static_cast<uint8_t>(below(kInline));
      if (change == 2) request.rkey = below(3);
      if (change == 3) request.immediate_or_key = below(3);
      if (change == 4) request.xrc_srq = below(3);
      if (change == 5) length = below(300);
      request.remote_address = below(4096);
      Post(request, {Local(below(4096), length / 2), Local(below(4096), length - length / 2)});
    }
    const auto first_time = TakeFrames();
    Wait(TimeoutFromExponent(Options().timeout));
    ASSERT_GE(first_time.size(), kDepth);
    ASSERT_EQ(TakeFrames(), first_time) << round;
  }
}

TEST_F(Batches, StopAtABadLkeyAndGoOnAfterAFullLink) {
  Connect();
  for (int posted = 0; posted < 4; ++posted) Post(SendOpcode::kSend, 8);
  Post({.opcode = SendOpcode::kSend}, {{kBase, 8, 0xBAD}});
  Post(SendOpcode::kSend, 8);
  link_.room = 2;
  EXPECT_EQ(SkipPackets(), 2U);
  link_.room = SIZE_MAX;
  Expect({kSendOnly, {.psn = 2}});
  Expect({kSendOnly, {.psn = 3}});
  ExpectSilence();
  EXPECT_EQ(counters_[Counter::kTxPackets], 4U);
  Inject(Ack(3));
  EXPECT_EQ(Completions(), "1 2 3 4 5:LOC_PROT_ERR 6:WR_FLUSH_ERR");
}

}  // namespace
}  // namespace uroce::roce::trace
