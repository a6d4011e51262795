#include <algorithm>

#include "roce/congestion/rate_control.h"
#include "roce/wire/pause.h"
#include "tests/roce/trace.h"

namespace uroce::roce::trace {
namespace {

using namespace std::chrono_literals;

class DcqcnTest : public testing::Test {
 protected:
  void Steps(int count) {
    while (count-- > 0) control_->OnTimer();
  }

  const CongestionConfig config_{.line_rate = 40e9};
  const std::unique_ptr<RateControl> control_ = MakeDcqcn(config_, Time());
};

TEST_F(DcqcnTest, HalvesAtFirstAndRecoversByHalves) {
  control_->OnCnp(Time());
  EXPECT_EQ(control_->rate(), 20e9);
  EXPECT_EQ(control_->deadline(), Time(55us));
  Steps(1);
  EXPECT_EQ(control_->rate(), 30e9);
  EXPECT_EQ(control_->deadline(), Time(110us));
  EXPECT_FALSE(control_->Recovered());
  Steps(9);
  EXPECT_TRUE(control_->Recovered());
}

TEST_F(DcqcnTest, RaisesItsTargetAfterFiveStepsAndFasterOnceBytesAgree) {
  control_->OnCnp(Time());
  control_->OnCnp(Time());
  Steps(5);
  double rate = 20e9 - 10e9 / 32;
  EXPECT_EQ(control_->rate(), rate);
  Steps(1);
  EXPECT_EQ(control_->rate(), (rate + 20.04e9) / 2);
  control_->OnSent(59'999'999);
  rate = control_->rate();
  control_->OnSent(1);
  EXPECT_EQ(control_->rate(), (rate + 20e9 + 6 * 40e6 + 400e6) / 2);
}

TEST_F(DcqcnTest, CutsLessAfterAQuietTime) {
  control_->OnCnp(Time());
  control_->OnCnp(Time(2 * 55us + 54us));
  EXPECT_DOUBLE_EQ(control_->rate(), 20e9 * (1 - 255.0 * 255 / 256 / 256 / 2));
}

TEST_F(DcqcnTest, KeepsItsLeastRate) {
  for (int i = 0; i < 100; ++i) control_->OnCnp(Time());
  EXPECT_EQ(control_->rate(), 1e6);
}

// Another scheme: a byte a nanosecond, for a second.
class FixedRate : public RateControl {
 public:
  static std::unique_ptr<RateControl> Make(const CongestionConfig& /*config*/, Time /*now*/) {
    return std::make_unique<FixedRate>();
  }
  double rate() const override { return 8e9; }
  bool Recovered() const override { return end_ == kNever; }
  void OnCnp(Time now) override { end_ = now + 1s; }
  void OnSent(uint64_t /*bytes*/) override {}
  Time deadline() const override { return end_; }
  void OnTimer() override { end_ = kNever; }

 private:
  Time end_{};
};

// What a middle packet takes on the wire, and so its nanoseconds at that rate.
constexpr uint32_t kWireBytes = kMtu + 82;

class CongestionTest : public TraceTest {
 protected:
  void UseFixedRate() { adapter_.SetCongestion({.scheme = FixedRate::Make, .burst = 0us}); }

  void InjectMarked(const Line& line) {
    const std::vector<uint8_t> frame = FrameOf(line);
    Packet packet;
    ASSERT_EQ(ParseFrame(frame, packet), ParseResult::kOk);
    packet.envelope.traffic_class = kEcnMarked;
    adapter_.Receive(packet);
  }

  void InjectCnp(uint32_t from_address = 0xC0000202) {
    adapter_.Receive(BuildFrame({Gid::FromIpv4(from_address), path_.envelope.source},
                                {.opcode = kCnpOpcode, .destination_qp = kQp},
                                std::array<uint8_t, kCnpReservedBytes>{}));
  }

  // Returns how many CNPs were sent, of which `last_` is the last. Other packets are skipped.
  size_t TakeCnps() {
    adapter_.Transmit();
    size_t count = 0;
    for (const TestLink::Frame& frame : std::exchange(link_.frames, {})) {
      if (frame.kind != FrameKind::kNotification) continue;
      last_frame_.assign(frame.bytes().begin(), frame.bytes().end());
      EXPECT_EQ(ParseFrame(last_frame_, last_), ParseResult::kOk);
      ++count;
    }
    return count;
  }

  // Wakes at the adapter's deadlines alone.
  size_t PacketsWithin(Duration time) {
    size_t packets = SkipPackets();
    for (const Time end = now() + time; now() < end; packets += SkipPackets()) {
      Wait(std::min(adapter_.NextDeadline(), end) - now());
    }
    return packets;
  }

  PausePeriod LastPause(uint8_t priority) override {
    return priority == 3 ? pause_ : PausePeriod();
  }

  PausePeriod pause_;
};

TEST_F(CongestionTest, PacketsAreEcnCapableWhateverBitsTheProgramGave) {
  path_.envelope.traffic_class = 26 << 2 | kEcnMarked;
  Connect();
  Post(SendOpcode::kWrite, 8);
  Expect({kWriteOnly, {}});
  EXPECT_EQ(last_.envelope.traffic_class, 26 << 2 | kEcnCapable);
}

TEST_F(CongestionTest, ACnpHasTheBytesOfAConnectX4s) {
  path_.envelope.vlan = 3 << kVlanPriorityShift | 5;
  Connect();
  InjectMarked({kWriteOnly, {}});
  ASSERT_EQ(TakeCnps(), 1);
  EXPECT_EQ(last_.envelope.traffic_class, 0xC2);
  EXPECT_EQ(last_.envelope.vlan, 6 << kVlanPriorityShift | 5);
  EXPECT_EQ(last_.envelope.destination, path_.envelope.destination);
  const std::array<uint8_t, 32> transport{0x81, 0, 0xFF, 0xFF, 0x40, 0, 0, kPeerQp};
  EXPECT_TRUE(std::ranges::equal(last_.datagram.subspan(kIpv4Bytes + kUdpBytes), transport));
}

TEST_F(CongestionTest, MarksDrawOneCnpForEachInterval) {
  Connect();
  InjectMarked({kWriteOnly, {.psn = 0}});
  InjectMarked({kWriteOnly, {.psn = 1}});
  EXPECT_EQ(TakeCnps(), 1);
  InjectMarked({kWriteOnly, {.psn = 2}});
  EXPECT_EQ(TakeCnps(), 0);
  EXPECT_EQ(adapter_.NextDeadline(), Time(50us));
  Wait(50us);
  EXPECT_EQ(SkipPackets(), 1);
  Wait(50us);
  EXPECT_EQ(SkipPackets(), 0);
  EXPECT_EQ(adapter_.NextDeadline(), kNever);
  EXPECT_EQ(counters_[Counter::kEcnMarkedPackets], 3);
  EXPECT_EQ(counters_[Counter::kCnpsSent], 2);
}

TEST_F(CongestionTest, ACnpWaitsForRoomButNotPastItsQp) {
  Connect({.type = QpType::kUc});
  link_.room = 0;
  InjectMarked({kWriteOnly, {.psn = 0}});
  EXPECT_FALSE(adapter_.Transmit());
  EXPECT_TRUE(adapter_.HasBacklog());
  link_.room = 2;
  EXPECT_EQ(TakeCnps(), 1);
  InjectMarked({kWriteOnly, {.psn = 1}});
  adapter_.DestroyQp(kQp);
  EXPECT_EQ(PacketsWithin(1ms), 0);
}

TEST_F(CongestionTest, MarkedDatagramsAndReadResponsesDrawCnpsButAcksDoNot) {
  Connect({.type = QpType::kUd});
  PostReceive(64);
  InjectMarked({kSendOnly, {}});
  ASSERT_EQ(TakeCnps(), 1);
  EXPECT_EQ(last_.destination_qp, kPeerQp);
  EXPECT_EQ(last_.envelope.destination, path_.envelope.destination);

  Connect();
  Post(SendOpcode::kWrite, 8);
  Post(SendOpcode::kRead, 8);
  SkipPackets();
  InjectMarked(Ack(0));
  EXPECT_EQ(TakeCnps(), 0);
  InjectMarked({kReadResponseOnly, {.psn = 1}});
  EXPECT_EQ(TakeCnps(), 1);
}

TEST_F(CongestionTest, ItCanBeTurnedOff) {
  adapter_.SetCongestion({.ecn = false, .scheme = nullptr});
  Connect();
  InjectMarked({kWriteOnly, {}});
  InjectCnp();
  Expect(Ack(0));
  ExpectSilence();
  EXPECT_EQ(last_.envelope.traffic_class, 0);
  EXPECT_EQ(qp_->paced_rate(), 0);
  EXPECT_EQ(counters_[Counter::kCnpsIgnored], 1);
}

// A ConnectX-5 sends a CNP with each NAK for a loss, in either order.
TEST_F(CongestionTest, CnpsThatComeWithLossesCostLittle) {
  adapter_.SetCongestion(
      {.dcqcn = {.alpha_period = 2ms, .increase_period = 2ms, .after_loss = {{1us, 300us}}}});
  const auto rate_after_a_cnp_each_millisecond = [this](bool with_naks) {
    Connect({.timeout = 0});
    for (uint32_t psn = 0; psn < 20; ++psn) {
      Post(SendOpcode::kWrite, 8);
      PacketsWithin(1ms);
      if (psn % 2 == 0) InjectCnp();
      if (with_naks) Inject(Nak(NakCode::kSequence, psn));
      if (psn % 2 == 1) InjectCnp();
      Inject(Ack(psn));
      Completions();
    }
    return qp_->paced_rate();
  };
  EXPECT_GT(rate_after_a_cnp_each_millisecond(true), 20e9);
  EXPECT_LT(rate_after_a_cnp_each_millisecond(false), 1e9);
}

TEST_F(CongestionTest, OnlyThePeerCanSlowAQp) {
  Connect();
  InjectCnp(0xC0000203);
  EXPECT_EQ(qp_->paced_rate(), 0);
  InjectCnp();
  EXPECT_EQ(qp_->paced_rate(), 12.5e9);
  EXPECT_EQ(qp_->record().paced_rate, 12'500'000'000);
}

TEST_F(CongestionTest, AnIdleQpEndsUpUnpaced) {
  Connect();
  for (int i = 0; i < 20; ++i) InjectCnp();
  PacketsWithin(20ms);
  EXPECT_NEAR(qp_->paced_rate(), 40e6 * (20ms / 55us - 6), 50e6);
  PacketsWithin(20ms);
  EXPECT_EQ(qp_->paced_rate(), 0);
  EXPECT_EQ(adapter_.NextDeadline(), kNever);
}

TEST_F(CongestionTest, RequestsArePacedWithoutTimingOutWhileAcksPass) {
  UseFixedRate();
  Connect({.timeout = 1, .retry_count = 0});
  InjectCnp();
  Post(SendOpcode::kWrite, 32 * kMtu);
  // Longer than the timeout. The first packet, with its RETH, is 16 B longer.
  EXPECT_EQ(PacketsWithin(Duration(30 * kWireBytes + 16)), 31);
  EXPECT_FALSE(adapter_.HasBacklog());
  Inject({kWriteOnly, {}});
  Expect(Ack(0));
  EXPECT_EQ(PacketsWithin(Duration(kWireBytes - 1)), 0);
  EXPECT_EQ(PacketsWithin(1ns), 1);
  Inject(Ack(31));
  EXPECT_EQ(Completions(), "1");
}

TEST_F(CongestionTest, ReadResponsesArePacedAndAnAckStaysBehindThem) {
  UseFixedRate();
  Connect();
  InjectCnp();
  Inject({kReadRequest, {.length = 2 * kMtu}});
  Inject({kWriteOnly, {.psn = 2}});
  Expect({kReadResponseFirst, {}});
  ExpectSilence();
  Wait(Duration(kWireBytes + 4));
  Expect({kReadResponseLast, {.psn = 1}});
  Expect(Ack(2));
}

TEST_F(CongestionTest, ALateWakeUpIsMadeUpForUpToTheBurst) {
  adapter_.SetCongestion({.scheme = FixedRate::Make, .burst = Duration(10 * kWireBytes - 1)});
  Connect({.type = QpType::kUc});
  InjectCnp();
  Post(SendOpcode::kSend, 100 * kMtu);
  EXPECT_EQ(SkipPackets(), 1);
  Wait(Duration(5 * kWireBytes));
  EXPECT_EQ(SkipPackets(), 5);
  Wait(1ms);
  EXPECT_EQ(SkipPackets(), 10);
  Wait(1s);
  EXPECT_EQ(SkipPackets(), 84);
}

TEST_F(CongestionTest, TheLinkRateHoldsAllQpsTogether) {
  UseFixedRate();
  adapter_.SetLinkRate(8'000'000'000);
  for (const uint32_t qp : {kQp, kQp + 1}) {
    Connect({.type = QpType::kUc, .qp = qp});
    Post(SendOpcode::kSend, 400 * kMtu);
  }
  EXPECT_EQ(PacketsWithin(Duration(400 * kWireBytes - 1)), 400);
}

TEST_F(CongestionTest, MemoryWithoutRelaxedOrderingGetsItsShareInBothDirections) {
  UseFixedRate();
  adapter_.SetLinkRate(8'000'000'000, 0.25);
  Connect({.type = QpType::kUc});
  Post(SendOpcode::kSend, 80 * kMtu);
  EXPECT_EQ(PacketsWithin(Duration(40 * 4 * kMtu - 1)), 40);
  PacketsWithin(1ms);

  EXPECT_FALSE(adapter_.WaitsForMemory());
  Inject({kWriteOnly, {.bytes = kMtu}});
  EXPECT_TRUE(adapter_.WaitsForMemory());
  EXPECT_EQ(adapter_.NextDeadline(), now() + Duration(4 * kMtu));
  Wait(1ms);

  key_ = Register(kAllAccess | kRelaxedOrdering);
  Post(SendOpcode::kSend, 400 * kMtu);
  EXPECT_EQ(PacketsWithin(Duration(200 * kWireBytes - 1)), 200);
}

TEST_F(CongestionTest, AFrameThatAPauseKeepsInThePortIsNotTakenForLost) {
  path_.envelope.traffic_class = 26 << 2;
  Connect({.retry_count = 0});
  Post(SendOpcode::kWrite, 8);
  pause_ = {now(), kNever};
  EXPECT_EQ(PacketsWithin(20 * kTimeout - 1us), 1);
  pause_.until = now();
  PacketsWithin(kTimeout - 1us);
  EXPECT_EQ(Completions(), "");
  // Brief pauses do not hide a loss.
  pause_ = {now() - 1us, kNever};
  PacketsWithin(1us);
  EXPECT_EQ(Completions(), "1:RETRY_EXC_ERR");
}

TEST_F(CongestionTest, TheAckTimerCountsFromWhenASlowLinkLetsTheFrameLeave) {
  Connect({.retry_count = 0});
  Post(SendOpcode::kWrite, 8);
  auto& record = const_cast<QpRecord&>(qp_->record());  // As the engine writes it.
  record.held_since = now();
  record.held_until = now() + 20 * kTimeout + 1us;
  EXPECT_EQ(PacketsWithin(21 * kTimeout), 1);
  EXPECT_EQ(Completions(), "");
  PacketsWithin(1us);
  EXPECT_EQ(Completions(), "1:RETRY_EXC_ERR");
}

TEST_F(CongestionTest, AResponseThatASlowLinkHoldsStillTakesUpRoomForReads) {
  struct Case {
    uint32_t held;
    bool repeated;
    bool refused;
  };
  for (const Case& each : {Case{QpRecord::kNoPsn, false, false}, Case{1, false, false},
                           Case{0, false, true}, Case{0, true, false}}) {
    Connect({.depth = 2});
    for (const uint32_t psn : {0U, 1U}) Inject({kReadRequest, {.psn = psn, .length = 8}});
    if (each.repeated) Inject({kReadRequest, {.psn = 0, .length = 8}});
    SkipPackets();
    const_cast<QpRecord&>(qp_->record()).oldest_held_response = each.held;
    Inject({kReadRequest, {.psn = 2, .length = 8}});
    Expect(each.refused ? Nak(NakCode::kInvalidRequest, 2) : Line{kReadResponseOnly, {.psn = 2}});
  }
}

TEST(PriorityTest, ATagGoesBeforeTheDscp) {
  EXPECT_EQ(PriorityOf(kNoVlan, 26 << 2 | kEcnCapable), 3);
  EXPECT_EQ(PriorityOf(5 << kVlanPriorityShift | 100, 26 << 2), 5);
}

TEST(PauseTest, FramesAreReadBackUnlessCutShort) {
  const Pause pause{.priorities = 0x88, .quanta = {0, 0, 0, 0xFFFF, 0, 0, 0, 7}};
  const auto frame = BuildPauseFrame({}, pause);
  EXPECT_EQ(ParsePauseFrame(frame).value_or(Pause()).priorities, pause.priorities);
  EXPECT_EQ(ParsePauseFrame(frame).value_or(Pause()).quanta, pause.quanta);
  for (size_t size = 0; size < 34; ++size) EXPECT_FALSE(ParsePauseFrame(Bytes(frame).first(size)));
}

}  // namespace
}  // namespace uroce::roce::trace
