#include "tests/roce/trace.h"

namespace uroce::roce::trace {
namespace {

using namespace std::chrono_literals;
using Op = SendOpcode;
using Recovery = TraceTest;

TEST_F(Recovery, GoesBackToASequenceNakOnce) {
  Connect({.psn = 0xFFFFFE});
  Post(Op::kSend, 8);
  Post(Op::kWrite, 600);
  Post(Op::kSend, 8);
  EXPECT_EQ(SkipPackets(), 5U);
  Inject(Nak(NakCode::kSequence, 0));
  EXPECT_EQ(Completions(), "1");
  Expect({kWriteMiddle, {.psn = 0}});
  Expect({kWriteLast, {.psn = 1, .bytes = 88}});
  Expect({kSendOnly, {.psn = 2}});
  Inject(Nak(NakCode::kSequence, 0));
  ExpectSilence();
  EXPECT_EQ(counters_[Counter::kRetransmittedPackets], 3U);
}

TEST_F(Recovery, SkipsWhatALateAckCovers) {
  Connect();
  Post(Op::kSend, 8);
  Post(Op::kSend, 600);
  SkipPackets();
  Wait(kTimeout);
  Inject(Ack(2));
  Expect({kSendLast, {.psn = 3}});
  ExpectSilence();
}

TEST_F(Recovery, IgnoresAnswersToWhatIsNotOutstanding) {
  Connect({.psn = 10});
  Post(Op::kSend, 8);
  SkipPackets();
  for (const uint32_t psn : {9, 11, 0x80000A}) {
    Inject(Ack(psn));
    Inject(Nak(NakCode::kRemoteAccess, psn));
    Inject({kReadResponseOnly, {.psn = psn}});
  }
  Inject({kAcknowledge, {.psn = 10, .syndrome = 0x40}});
  ExpectSilence();
  EXPECT_EQ(Completions(), "");
  Inject({kAcknowledge, {.psn = 10, .syndrome = 5}});  // Hardware gives a credit count.
  EXPECT_EQ(Completions(), "1");
}

TEST_F(Recovery, TimesOutRetryCountTimesAndThenFails) {
  for (const uint8_t retry_count : std::array<uint8_t, 3>{0, 3, 7}) {
    Connect({.retry_count = retry_count});
    Post(Op::kSend, 8);
    Post(Op::kSend, 8);
    for (int attempt = 0; attempt <= retry_count; ++attempt) {
      Expect({kSendOnly, {.psn = 0}});
      Expect({kSendOnly, {.psn = 1}});
      Wait(kTimeout - 1ns);
      ExpectSilence();
      EXPECT_EQ(Completions(), "");
      Wait(1ns);
    }
    ExpectSilence();
    EXPECT_EQ(Completions(), "1:RETRY_EXC_ERR 2:WR_FLUSH_ERR");
  }
}

TEST_F(Recovery, ProgressRestartsTheTimerAndTheRetryCount) {
  Connect({.retry_count = 1});
  Post(Op::kSend, 8);
  Post(Op::kSend, 8);
  Wait(kTimeout);
  EXPECT_EQ(SkipPackets(), 4U);
  Wait(kTimeout - 1ns);
  Inject(Ack(0));
  Wait(kTimeout - 1ns);
  ExpectSilence();
  Wait(1ns);
  Expect({kSendOnly, {.psn = 1}});
  Inject(Ack(1));
  Wait(1h);
  ExpectSilence();
  EXPECT_EQ(Completions(), "1 2");
}

TEST_F(Recovery, NewRequestsDoNotPutOffTheTimer) {
  Connect();
  Post(Op::kSend, 8);
  Wait(kTimeout - 1ns);
  Post(Op::kSend, 8);
  SkipPackets();
  Wait(1ns);
  Expect({kSendOnly, {.psn = 0}});
}

TEST_F(Recovery, ASequenceNakUsesARetry) {
  Connect({.retry_count = 0});
  Post(Op::kSend, 8);
  SkipPackets();
  Inject(Nak(NakCode::kSequence, 0));
  EXPECT_EQ(Completions(), "1:RETRY_EXC_ERR");
}

TEST_F(Recovery, TimeoutZeroWaitsForEver) {
  Connect({.timeout = 0});
  Post(Op::kSend, 8);
  SkipPackets();
  EXPECT_EQ(adapter_.NextDeadline(), kNever);
}

TEST_F(Recovery, SuspectsJumboFramesWhenOnlySmallPacketsAreAnswered) {
  path_.datagram_mtu = 4096;
  Connect({.mtu = 4096, .retry_count = 0});
  Post(Op::kWrite, 512);
  Post(Op::kWrite, 4096);
  SkipPackets();
  Inject(Ack(0));
  Wait(kTimeout);
  EXPECT_TRUE(Explained("up to 512 B were answered, but none of 4096 B")) << log_;
}

TEST_F(Recovery, HoldsTheTimerWhileALocalPeerLagsBehind) {
  Connect({.retry_count = 1});
  link_.caught_up = false;
  Post(Op::kSend, 8);
  SkipPackets();
  for (int round = 0; round < 3; ++round) {
    Wait(1h);
    EXPECT_EQ(adapter_.NextDeadline(), kNever);
    adapter_.ReleaseHeldTimers();
  }
  ExpectSilence();
  link_.caught_up = true;
  Wait(0s);
  Expect({kSendOnly, {.psn = 0}});
  EXPECT_EQ(counters_[Counter::kAckTimeouts], 1U);
}

TEST_F(Recovery, AHeldTimerEndsWithItsAckOrItsQp) {
  link_.caught_up = false;
  for (const uint32_t number : {kQp + 1, kQp}) {
    Connect({.qp = number});
    Post(Op::kSend, 8);
  }
  Wait(1h);
  SkipPackets();
  Inject(Ack(0));
  adapter_.DestroyQp(kQp + 1);
  link_.caught_up = true;
  adapter_.ReleaseHeldTimers();
  Wait(1h);
  ExpectSilence();
}

TEST_F(Recovery, WaitsAsLongAsEachRnrTimerCodeSays) {
  constexpr int kMicroseconds[] = {655360, 10,    20,    30,     40,     60,     80,     120,
                                   160,    240,   320,   480,    640,    960,    1280,   1920,
                                   2560,   3840,  5120,  7680,   10240,  15360,  20480,  30720,
                                   40960,  61440, 81920, 122880, 163840, 245760, 327680, 491520};
  Connect({.retry_count = 0});
  Post(Op::kSend, 8);
  SkipPackets();
  // An rnr_retry of 7 never runs out.
  for (uint8_t code = 0; code < 32; ++code) {
    Inject(RnrNak(0, code));
    Wait(std::chrono::microseconds(kMicroseconds[code]) - 1ns);
    ExpectSilence();
    Wait(1ns);
    Expect({kSendOnly, {.psn = 0}});
  }
}

TEST_F(Recovery, RnrRetriesRunOutButCopiesOfANakDoNotCount) {
  for (const uint8_t rnr_retry : std::array<uint8_t, 3>{0, 1, 6}) {
    Connect({.rnr_retry = rnr_retry});
    Post(Op::kWrite, 8);
    Post(Op::kSend, 8);
    Expect({kWriteOnly, {.psn = 0}});
    for (int attempt = 0; attempt <= rnr_retry; ++attempt) {
      Expect({kSendOnly, {.psn = 1}});
      Inject(RnrNak(1));
      Inject(RnrNak(1));
      Wait(640us);
    }
    ExpectSilence();
    EXPECT_EQ(Completions(), "1 2:RNR_RETRY_EXC_ERR");
  }
}

TEST_F(Recovery, ResendsOnlyTheLastPacketOfAWriteThatMetRnr) {
  Connect();
  Post(Op::kWriteImmediate, 600);
  SkipPackets();
  Inject(RnrNak(2));
  Wait(640us);
  Expect({kWriteLastImmediate, {.psn = 2, .bytes = 88}});
  ExpectSilence();
}

TEST_F(Recovery, AFatalNakFailsItsRequestAndFlushesTheRest) {
  const std::pair<NakCode, std::string> cases[] = {{NakCode::kInvalidRequest, "REM_INV_REQ_ERR"},
                                                   {NakCode::kRemoteAccess, "REM_ACCESS_ERR"},
                                                   {NakCode::kRemoteOperation, "REM_OP_ERR"},
                                                   {NakCode{9}, "BAD_RESP_ERR"}};
  for (const auto& [code, status] : cases) {
    Connect();
    PostReceive(8);
    Post(Op::kSend, 8);
    TryPost({.opcode = Op::kWrite}, {Local(0, 600)});  // An error is reported though unsignalled.
    TryPost({}, {});
    SkipPackets();
    Inject(Nak(code, 2));
    EXPECT_EQ(Completions(), "1 2:" + status + " 3:WR_FLUSH_ERR 101:WR_FLUSH_ERR");
    Wait(1h);
    ExpectSilence();
  }
}

TEST_F(Recovery, AsksAgainForTheRestOfAReadAfterAGap) {
  Connect();
  Post(Op::kRead, 1000);
  SkipPackets();
  Inject({kReadResponseFirst, {.psn = 0, .fill = 'a'}});
  Inject({kReadResponseMiddle, {.psn = 2}});
  Expect({kReadRequest, {.psn = 1, .at = 256, .length = 744}});
  Inject({kReadResponseLast, {.psn = 3, .bytes = 232}});
  ExpectSilence();
  EXPECT_EQ(Contents(), "256a");
  Inject({kReadResponseFirst, {.psn = 1, .fill = 'b'}});
  Inject({kReadResponseFirst, {.psn = 1}});
  Inject({kReadResponseMiddle, {.psn = 2, .fill = 'c'}});
  Inject({kReadResponseLast, {.psn = 3, .bytes = 232, .fill = 'd'}});
  EXPECT_EQ(Completions(), "1");
  EXPECT_EQ(Contents(), "256a 256b 256c 232d");
}

TEST_F(Recovery, AsksAgainWhenTheRepeatedResponseHasTheSameGap) {
  Connect({.retry_count = 1});
  Post(Op::kRead, 600);
  for (int attempt = 0; attempt < 3; ++attempt) {
    Expect({kReadRequest, {.psn = 0, .length = 600}});
    Inject({kReadResponseMiddle, {.psn = 1}});
    Inject({kReadResponseLast, {.psn = 2, .bytes = 88}});
  }
  EXPECT_EQ(Completions(), "");
}

TEST_F(Recovery, TimesOutOnTheLostTailOfARead) {
  Connect();
  Post(Op::kRead, 300);
  SkipPackets();
  Inject({kReadResponseFirst, {.psn = 0}});
  Wait(kTimeout);
  Expect({kReadRequest, {.psn = 1, .at = 256, .length = 44}});
  Inject({kReadResponseOnly, {.psn = 1, .bytes = 44}});
  EXPECT_EQ(Completions(), "1");
}

TEST_F(Recovery, AnAckCannotCompleteAReadOrAnAtomic) {
  for (const Op opcode : {Op::kRead, Op::kFetchAdd}) {
    Connect();
    Post(Op::kWrite, 8);
    Post(opcode, 8);
    Post(Op::kWrite, 8);
    SkipPackets();
    Inject(Ack(2));
    EXPECT_EQ(Completions(), "1");
    Expect({opcode == Op::kRead ? kReadRequest : kFetchAdd, {.psn = 1}});
    Expect({kWriteOnly, {.psn = 2}});
  }
}

TEST(Timers, ShortWaitsLeaveNoEntriesBehind) {
  TimerQueue queue;
  Timer timer;
  for (Time now{}; now < Time(1ms); now += 10us) {
    queue.Set(timer, kQp, now + 1h);
    queue.Set(timer, kQp, now + 10us);
    ASSERT_TRUE(queue.Expired(queue.PopDue(now + 10us).value(), timer, now + 10us));
  }
  EXPECT_TRUE(queue.PopDue(Time(2h)));
  EXPECT_FALSE(queue.PopDue(Time(2h)));
}

using Links = TraceTest;

TEST_F(Links, AFullOneDelaysOnlyItsOwnQpsAndCostsNoRetry) {
  link_.room = 0;
  Connect({.qp = kQp + 1, .peer_qp = kPeerQp + 1});
  Post(Op::kSend, 8);
  Connect({.retry_count = 0});
  Post(Op::kSend, 300);
  ExpectSilence();
  EXPECT_EQ(other_link_.frames.size(), 1U);
  EXPECT_TRUE(adapter_.HasBacklog());
  Wait(1h);
  link_.room = 1;
  Expect({kSendFirst, {.psn = 0}});
  Wait(1h);
  link_.room = 1;
  Expect({kSendLast, {.psn = 1}});
  EXPECT_EQ(qp_->state(), QpState::kRts);
}

TEST_F(Links, AFullOneStillLetsRequestsIn) {
  Connect();
  link_.room = 0;
  Inject({kWriteOnly, {.psn = 0, .fill = 'a'}});
  Inject({kReadRequest, {.psn = 1}});
  Inject({kWriteOnly, {.psn = 2, .fill = 'b', .at = 8}});
  ExpectSilence();
  EXPECT_EQ(Contents(), "8a 8b");
  link_.room = 9;
  Expect({kReadResponseOnly, {.psn = 1, .fill = 'a'}});
  Expect(Ack(2, 3));
}

TEST_F(Links, AreSharedInTurnsAndBursts) {
  for (const uint32_t number : {kQp, kQp + 1}) {
    Connect({.qp = number});
    Post(Op::kWrite, 100 * kMtu);
  }
  adapter_.Transmit(3 * Link::kShortTurn);
  ASSERT_EQ(link_.frames.size(), 3 * Link::kShortTurn);
  for (uint32_t i = 0; i < link_.frames.size(); ++i) {
    EXPECT_EQ(link_.frames[i].qp, kQp + i / Link::kShortTurn % 2);
  }
}

TEST_F(Links, CarryRequestsBetweenTheResponsesOfALongRead) {
  Connect();
  Inject({kReadRequest, {.psn = 0, .length = 1000}});
  Post(Op::kSend, 8);
  Expect({kReadResponseFirst, {.psn = 0}});
  Expect({kSendOnly, {.psn = 0}});
  Expect({kReadResponseMiddle, {.psn = 1}});
}

TEST_F(Links, ForgetAWaitingQpThatIsDestroyed) {
  Connect();
  Post(Op::kSend, 8);
  adapter_.DestroyQp(kQp);
  ExpectSilence();
  EXPECT_FALSE(adapter_.HasBacklog());
}

class Rerouting : public TraceTest {
 protected:
  Link& LinkTo(const Path& /*path*/, uint32_t /*destination_qp*/) override { return *current_; }

  Link* current_ = &link_;
};

TEST_F(Rerouting, AnAbandonedLinkHandsOverItsQps) {
  auto full = std::make_unique<TestLink>();
  full->room = 0;
  current_ = full.get();
  Connect();
  Post(Op::kSend, 8);
  ExpectSilence();
  current_ = &link_;
  adapter_.Abandon(*full);
  full.reset();
  Expect({kSendOnly, {.psn = 0}});
}

// What is staged reaches the peer even if the process is killed at that moment.
TEST_F(Links, ThatStageHoldAnAckAsSoonAsItsDataIsPlacedAndNoSooner) {
  Connect();
  link_.stages = true;
  std::vector<std::optional<uint32_t>> acknowledged;
  dma_.before_placing = [&] {
    Packet ack;
    const bool any =
        !link_.frames.empty() && ParseFrame(link_.frames.back().bytes(), ack) == ParseResult::kOk;
    acknowledged.push_back(any ? std::optional(ack.psn.value()) : std::nullopt);
  };
  Inject({kWriteOnly, {.psn = 0}});
  Inject({kWriteOnly, {.psn = 1}});
  EXPECT_EQ(acknowledged, (std::vector<std::optional<uint32_t>>{std::nullopt, 0}));
  Expect(Ack(1, 2));
  ExpectSilence();
}

TEST_F(Links, ThatStageHoldNoAckForAPacketThatFails) {
  Connect();
  link_.stages = true;
  PostReceive(4);
  Inject({kSendOnly, {.psn = 0}});
  Expect(Nak(NakCode::kInvalidRequest, 0));
  ExpectSilence();
}

TEST_F(Links, ThatStageNeverReplaceANakOrLetAnAckPassAResponse) {
  Connect();
  link_.stages = true;
  Inject({kWriteOnly, {.psn = 0}});
  Inject({kWriteOnly, {.psn = 2}});
  Inject({kWriteOnly, {.psn = 0}});
  Inject({kReadRequest, {.psn = 1}});
  Inject({kWriteOnly, {.psn = 2}});
  Expect(Ack(0));
  Expect(Nak(NakCode::kSequence, 1));
  Expect(Ack(0));
  Expect({kReadResponseOnly, {.psn = 1}});
  Expect(Ack(2));
}

}  // namespace
}  // namespace uroce::roce::trace
