#include "pmd/engine/xrc_targets.h"

#include "gtest/gtest.h"
#include "roce/wire/frame_builder.h"

namespace uroce::pmd {
namespace {

// One target, and two processes that each have an SRQ numbered as they are.
class XrcTargetsTest : public testing::Test {
 protected:
  static constexpr uint32_t kTarget = 17;
  static constexpr uint32_t kDomain = 1;
  static constexpr uint8_t kSend = 0xA4;
  static constexpr uint8_t kWrite = 0xAA;

  void SetUp() override {
    for (const ProcessId id : {1, 2}) {
      const Descriptor file = CreateRingFile(65536);
      processes_->AddLane(*processes_->Add(id, 0), RingWriter(file));
      targets_.srqs()[id] = {id, kDomain};
    }
    roce::QueuePair& qp = *targets_.Create(kTarget, kDomain).qp;
    qp.Modify({.state = roce::QpState::kInit},
              roce::kAttrState | roce::kAttrPkeyIndex | roce::kAttrPort | roce::kAttrAccess);
    roce::QpAttributes ready{.state = roce::QpState::kRtr};
    ready.path_mtu = 1024;
    qp.Modify(ready, roce::kAttrState | roce::kAttrPath | roce::kAttrPathMtu |
                         roce::kAttrDestinationQp | roce::kAttrReceivePsn |
                         roce::kAttrResponderDepth | roce::kAttrMinRnrTimer);
    ASSERT_EQ(qp.state(), roce::QpState::kRtr);
  }

  // `change` stands for a sender that rewrites the frame in its ring after it has been parsed.
  void Request(uint8_t opcode, uint32_t srq, void (*change)(roce::MutableBytes) = nullptr) {
    std::vector<uint8_t> frame =
        roce::BuildFrame({}, {.opcode = opcode, .destination_qp = kTarget, .xrc_srq = srq}, {});
    roce::Packet packet;
    ASSERT_EQ(roce::ParseFrame(frame, packet), roce::ParseResult::kOk);
    if (change != nullptr) change(frame);
    targets_.OnRequest(packet, frame);
    downlinks_.Publish();
  }

  // Whether the process, while it polls, is woken as the first one dies and the target moves on.
  bool WakesAtHandOver(ProcessId id) {
    const Doorbell& bell = processes_->Find(LaneId{id})->bell;
    bell.Arm(Attention::kOneSided);
    targets_.OnProcessGone(1);
    return bell.TakeRung() != 0;
  }

  roce::Counters counters_;
  std::unique_ptr<ProcessTable> processes_ = ProcessTable::Create().value();
  Downlinks downlinks_{*processes_, counters_};
  OwnFrames own_frames_{counters_};
  XrcTargets targets_{*processes_, downlinks_, own_frames_, counters_};
};

TEST_F(XrcTargetsTest, AQueuedWriteWakesItsProcessThoughASendCameLast) {
  Request(kSend, 1);
  Request(kWrite, 2);
  Request(kSend, 2);
  EXPECT_TRUE(WakesAtHandOver(2));
  EXPECT_EQ(counters_[roce::Counter::kEngineForwarded], 3U);
}

TEST_F(XrcTargetsTest, AQueuedSendLeavesItsProcessToPollThoughAWriteCameLast) {
  Request(kSend, 1);
  Request(kSend, 2);
  Request(kWrite, 1);
  EXPECT_FALSE(WakesAtHandOver(2));
}

TEST_F(XrcTargetsTest, AQueuedRequestThatNoLongerParsesIsNotTakenForTheOneBefore) {
  Request(kSend, 1);
  Request(kSend, 2);
  Request(kSend, 2, [](roce::MutableBytes frame) { std::ranges::fill(frame, 0); });
  targets_.OnProcessGone(1);
  EXPECT_EQ(counters_[roce::Counter::kEngineForwarded], 2U);
}

}  // namespace
}  // namespace uroce::pmd
