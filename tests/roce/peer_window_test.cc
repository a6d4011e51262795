#include "tests/roce/trace.h"

namespace uroce::roce::trace {
namespace {

// At this MTU the least window holds three stretches of 16 packets, and three packets more.
class PeerWindowTest : public TraceTest {
 protected:
  static constexpr uint32_t kLargeMtu = 4096;
  static constexpr uint32_t kStretchBytes = 16 * kLargeMtu;
  static constexpr uint32_t kOtherQp = kQp + 1;

  void Bound(uint64_t times_the_least = 1) {
    adapter_.BoundBytesInFlight(times_the_least * PeerWindows::kLeastBytes);
  }
  void PostStretches(SendOpcode opcode, int count) {
    while (count-- > 0) Post(opcode, kStretchBytes);
  }
  void InjectResponses(uint32_t from, uint32_t end) {
    for (uint32_t psn = from; psn < end; ++psn) {
      const Operation operation = psn + 1 == end ? kReadResponseLast : kReadResponseMiddle;
      Inject({psn == from ? kReadResponseFirst : operation, {.psn = psn, .bytes = kMtu}});
    }
  }
};

TEST_F(PeerWindowTest, ALongReadGoesInRequestsThatKeepToTheReadDepth) {
  Bound(4);
  Connect({.depth = 2});
  Post(SendOpcode::kRead, 130 * kMtu);
  Post(SendOpcode::kWrite, 8);
  Post(SendOpcode::kRead, 8);
  Post(SendOpcode::kRead, 8);
  Expect({kReadRequest, {.psn = 0, .at = 0, .length = 64 * kMtu}});
  Expect({kReadRequest, {.psn = 64, .at = 64 * kMtu, .length = 64 * kMtu}});
  ExpectSilence();
  InjectResponses(0, 64);
  Expect({kReadRequest, {.psn = 128, .at = 128 * kMtu, .length = 2 * kMtu}});
  Expect({kWriteOnly, {.psn = 130}});
  InjectResponses(64, 128);
  EXPECT_EQ(Completions(), "");
  InjectResponses(128, 130);
  EXPECT_EQ(Completions(), "1");
  EXPECT_EQ(Contents(), std::to_string(130 * kMtu) + "x");
}

TEST_F(PeerWindowTest, ALoneReadNeedsNoMoreOfItsPeerThanIfItWentWhole) {
  Bound(4);
  Connect({.depth = 16});
  Post(SendOpcode::kRead, 130 * kMtu);
  Post(SendOpcode::kRead, 8, kFence);
  Expect({kReadRequest, {.psn = 0}});
  ExpectSilence();
  InjectResponses(0, 64);
  Expect({kReadRequest, {.psn = 64}});
  ExpectSilence();
}

TEST_F(PeerWindowTest, AReadIsRepeatedWithinTheRequestsThatWereSent) {
  Bound();
  Connect();
  Post(SendOpcode::kRead, 100 * kMtu);
  Post(SendOpcode::kRead, 8);
  EXPECT_EQ(SkipPackets(), 3);
  Inject({kReadResponseFirst, {.psn = 0}});
  Inject({kReadResponseMiddle, {.psn = 2}});
  Expect({kReadRequest, {.psn = 1, .at = kMtu, .length = 63 * kMtu}});
  Expect({kReadRequest, {.psn = 64, .at = 64 * kMtu, .length = 36 * kMtu}});
  Expect({kReadRequest, {.psn = 100}});
  ExpectSilence();
}

TEST_F(PeerWindowTest, QpsShareItInTurn) {
  Bound();
  Connect({.mtu = kLargeMtu});
  PostStretches(SendOpcode::kWrite, 2);
  EXPECT_EQ(SkipPackets(), 32);
  QueuePair* first = qp_;
  Connect({.mtu = kLargeMtu, .qp = kOtherQp});
  PostStretches(SendOpcode::kRead, 3);
  Expect({kReadRequest, {.psn = 0}});
  ExpectSilence();

  // The QP that has waited goes before the one whose ACK makes the room.
  qp_ = first;
  PostStretches(SendOpcode::kWrite, 1);
  ExpectSilence();
  Inject(Ack(15));
  Expect({kReadRequest, {.psn = 16}});
  ExpectSilence();
  Inject(Ack(31));
  Expect({kWriteFirst, {.psn = 32}});
}

TEST_F(PeerWindowTest, AQpThatGetsNoAnswerSoonStopsHoldingOthersUp) {
  Bound();
  Connect({.mtu = kLargeMtu, .timeout = 0});
  PostStretches(SendOpcode::kWrite, 3);
  EXPECT_EQ(SkipPackets(), 48);
  Connect({.mtu = kLargeMtu, .qp = kOtherQp});
  PostStretches(SendOpcode::kWrite, 1);
  while (SkipPackets() == 0) {
    ASSERT_LE(adapter_.NextDeadline(), Time(2 * PeerWindows::kPeriod));
    Wait(adapter_.NextDeadline() - now());
  }
  EXPECT_GE(now(), Time(PeerWindows::kPeriod));
}

TEST_F(PeerWindowTest, ADestroyedQpGivesItsRoomBack) {
  Bound();
  Connect({.mtu = kLargeMtu});
  PostStretches(SendOpcode::kWrite, 4);
  EXPECT_EQ(SkipPackets(), 48);
  Connect({.mtu = kLargeMtu, .qp = kOtherQp});
  PostStretches(SendOpcode::kWrite, 1);
  ExpectSilence();
  adapter_.DestroyQp(kQp);
  EXPECT_EQ(SkipPackets(), 16);
}

TEST_F(PeerWindowTest, ALossHalvesItAndDeliveriesOpenItAgain) {
  Bound(2);
  Connect({.mtu = kLargeMtu});
  PostStretches(SendOpcode::kWrite, 8);
  uint32_t sent = 0;
  EXPECT_EQ(SkipPackets(), 96);
  Inject(Nak(NakCode::kSequence, 0));
  EXPECT_EQ(sent = static_cast<uint32_t>(SkipPackets()), 48);
  size_t in_flight = 0;
  for (int round = 0; round < 20; ++round) {
    Inject(Ack(sent - 1));
    Completions();
    PostStretches(SendOpcode::kWrite, static_cast<int>(qp_->send_room()));
    sent += static_cast<uint32_t>(in_flight = SkipPackets());
  }
  EXPECT_EQ(in_flight, 96);
}

}  // namespace
}  // namespace uroce::roce::trace
