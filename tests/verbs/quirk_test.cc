// What depends on how uroce was started. VERBS_TEST_PROFILE names its built-in profile, and
// VERBS_TEST_SLOW_LINK says that the responses to a read of 64 KiB take many seconds.

#include <cstdlib>
#include <string>

#include "tests/verbs/fixture.h"

namespace uroce::tests {
namespace {

class Quirk : public VerbsTest {
 protected:
  void SetUp() override {
    const char* name = std::getenv("VERBS_TEST_PROFILE");
    SKIP_UNLESS(name != nullptr, "a profile");
    profile_ = name;
  }

  // The value for the profile in use.
  template <typename T>
  T For(T connectx3, T connectx5, T e810, T soft_roce) const {
    if (profile_.starts_with("connectx")) return profile_ == "connectx-3" ? connectx3 : connectx5;
    return profile_ == "e810" ? e810 : soft_roce;
  }

  Peer ReadyUd() {
    const Peer peer = MakePeer({.type = IBV_QPT_UD});
    Must(BringUp(peer.qp, {}, {}));
    return peer;
  }

  std::string profile_;
};

TEST_F(Quirk, OnlySomeDevicesTakeDmabufs) {
  EXPECT_EQ(ErrnoOf(OPTIONAL_VERB(ibv_reg_dmabuf_mr)(pd, 0, 0, 0, -1, 0)),
            For(EOPNOTSUPP, EBADF, EBADF, EOPNOTSUPP));
}

TEST_F(Quirk, ReadDepthsAreRoundedUpToAPowerOfTwo) {
  const bool rounds = For(true, true, false, true);
  for (const auto& [asked, rounded] : {std::pair(1, 1), {3, 4}, {4, 4}, {5, 8}}) {
    const auto depth = static_cast<uint8_t>(asked);
    const ibv_qp_attr found = Connected({.read_depth = depth, .responder_depth = depth}).a.Query();
    EXPECT_EQ(found.max_rd_atomic, rounds ? rounded : asked);
    EXPECT_EQ(found.max_dest_rd_atomic, rounds ? rounded : asked);
  }
  const auto [a, b] = Connected({.read_depth = 4, .responder_depth = 3});
  Must(a.MoveTo(IBV_QPS_SQD));
  for (int i = 0; i < 4; ++i)
    Must(a.Post(Read(a.At(0, 8), b.Remote()).Flags(i == 3 ? IBV_SEND_SIGNALED : 0)));
  Must(a.MoveTo(IBV_QPS_RTS));
  EXPECT_EQ(a.Poll().status, rounds ? IBV_WC_SUCCESS : IBV_WC_REM_INV_REQ_ERR);
}

TEST_F(Quirk, AFailedCompletionHasTheVendorsCode) {
  const auto code_of = [this](const QpOptions& options, const auto& make) {
    const Pair pair = Connected(options);
    Must(pair.a.Post(make(pair.a, pair.b)));
    return pair.a.Poll().vendor_err;
  };
  const auto read = [](const Peer& a, const Peer& b) { return Read(a.At(0, 8), b.Remote()); };
  const std::vector<uint32_t> codes = {
      code_of({}, read),
      code_of({}, [](auto& a, auto& b) { return Write(a.At(-1, 8), b.Remote()); }),
      code_of({}, [](auto& a, auto& b) { return Write(a.At(0, 8), b.Remote(-1)); }),
      code_of({.access = 0}, read),
      code_of({.rnr_retry = 0}, [](auto& a, auto&) { return Send(a.At(0, 8)); }),
      code_of(kImpatient,
              [&](auto& a, auto& b) { return Must(b.MoveTo(IBV_QPS_ERR)), read(a, b); }),
      code_of({}, [&](auto& a, auto& b) { return Must(a.MoveTo(IBV_QPS_ERR)), read(a, b); })};
  const std::vector<uint32_t> none(codes.size());
  EXPECT_EQ(codes, For(none, {0, 0x52, 0x88, 0x8a, 0x87, 0x81, 0xf5}, none, none));
}

TEST_F(Quirk, AnSgeOfLengthZeroMayMeanTwoGibibytes) {
  const bool huge = For(true, false, false, false);
  const auto [a, b] = Connected();
  EXPECT_EQ(a.Run(Request(IBV_WR_RDMA_WRITE, {}, b.Remote())), IBV_WC_SUCCESS);
  EXPECT_EQ(a.Run(Write(a.At(0, 0), b.Remote()).Flags(IBV_SEND_SIGNALED | IBV_SEND_INLINE)),
            IBV_WC_SUCCESS);
  EXPECT_EQ(a.Run(Write(a.At(0, 0), b.Remote())), huge ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS);
  // The message then lands in the empty piece.
  for (ibv_srq* srq : {static_cast<ibv_srq*>(nullptr), limits.max_srq > 0 ? MakeSrq() : nullptr}) {
    const auto [c, d] = Connected({}, {}, {.srq = srq});
    const Pieces pieces = {d.At(0, 0), d.At(64, 8)};
    Must(srq != nullptr ? PostToSrq(srq, pieces) : d.Receive(pieces));
    EXPECT_EQ(c.Run(Send(c.At(0, 8))), IBV_WC_SUCCESS);
    EXPECT_EQ(d.Poll().status, IBV_WC_SUCCESS);
    EXPECT_EQ(d.Word(huge ? 0 : 64), c.Word(0));
  }
}

TEST_F(Quirk, AnOpcodeThatTheTransportLacksFailsInItsTurn) {
  const Peer a = ReadyUd();
  const Peer b = ReadyUd();
  Must(b.Receive(b.At(0, 100)));
  const Request send = Send(a.At(0, 8)).To(MakeAh(gid), b.qp->qp_num);
  Must(a.MoveTo(IBV_QPS_SQD));
  for (const Request& request : {send, Read(a.At(0, 8), b.Remote()).Flags(0), send}) {
    Must(a.Post(request));
  }
  Must(a.MoveTo(IBV_QPS_RTS));
  for (const ibv_wc_status status : {IBV_WC_SUCCESS, IBV_WC_LOC_QP_OP_ERR, IBV_WC_WR_FLUSH_ERR}) {
    EXPECT_EQ(a.Poll().status, status);
  }
  EXPECT_EQ(a.State(), IBV_QPS_SQE);
  EXPECT_EQ(a.Post(Request(IBV_WR_TSO, {})), EINVAL);
}

TEST_F(Quirk, AnEarlyPostIsRefusedLostOrHeld) {
  const Peer a = MakePeer();
  const Peer b = MakePeer();
  EXPECT_EQ(a.Receive(a.At(0, 8)), For(0, EINVAL, 0, EINVAL));
  Must(BringUp(b.qp, To(a), {.rnr_retry = 0}));
  Must(BringUp(a.qp, To(b), {}, IBV_QPS_RTR));
  EXPECT_EQ(a.Post(Write(a.At(0, 8), b.Remote()).Id(1)), For(0, ENOMEM, 0, EINVAL));
  EXPECT_TRUE(a.StaysQuiet() && b.Untouched());
  Must(StepInto(IBV_QPS_RTS, IBV_QPT_RC).ApplyTo(a.qp));
  Must(a.Post(Write(a.At(0, 8), b.Remote(8)).Id(2)));
  EXPECT_EQ(a.Poll().wr_id, For(2u, 2u, 1u, 2u));
  EXPECT_EQ(b.Run(Send(b.At(0, 8))), IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_F(Quirk, TooManyPiecesHaveAnErrnoForEachQueue) {
  const Peer peer = Connected().a;
  const Pieces pieces(5, peer.At(0, 8));
  EXPECT_EQ(peer.Post(Request(IBV_WR_SEND, pieces)), For(ENOMEM, ENOMEM, EINVAL, EINVAL));
  EXPECT_EQ(peer.Receive(pieces), For(ENOMEM, EINVAL, EINVAL, EINVAL));
}

TEST_F(Quirk, ALongDatagramMayEndTheQp) {
  const Peer a = ReadyUd();
  const Peer b = ReadyUd();
  Must(b.Receive(b.At(0, kGrhBytes + 8)));
  for (const size_t length : {9, 8})
    Must(a.Post(Send(a.At(0, length)).To(MakeAh(gid), b.qp->qp_num)));
  EXPECT_EQ(b.Poll().status,
            For(IBV_WC_SUCCESS, IBV_WC_SUCCESS, IBV_WC_LOC_LEN_ERR, IBV_WC_SUCCESS));
}

TEST_F(Quirk, TheSenderOfAFailedInvalidationHearsNothingANakOrAnAck) {
  const auto [a, b] = Connected(kImpatient);
  Must(b.Receive(b.At(0, 8)));
  EXPECT_EQ(a.Run(Request(IBV_WR_SEND_WITH_INV, {}).Immediate(b.mr->rkey)),
            For(IBV_WC_RETRY_EXC_ERR, IBV_WC_RETRY_EXC_ERR, IBV_WC_REM_ACCESS_ERR, IBV_WC_SUCCESS));
  EXPECT_EQ(b.Poll().status, IBV_WC_LOC_ACCESS_ERR);
  EXPECT_EQ(b.State(), IBV_QPS_ERR);
}

using SlowLink = VerbsTest;

// The reads come one by one, so the responder has handed each response over before the next.
TEST_F(SlowLink, AResponderNoticesMoreReadsThanItServes) {
  SKIP_UNLESS(std::getenv("VERBS_TEST_SLOW_LINK") != nullptr, "slow responses");
  const Pair pair = Connected({.timeout = 0, .read_depth = 4, .responder_depth = 2, .psn = 0});
  const Peer& server = pair.b;
  const Request read = Read(pair.a.At(0, kPeerBytes), server.Remote());
  for (const uint32_t next_psn : {64, 128}) {
    Must(pair.a.Post(read));
    ASSERT_TRUE(Eventually([&] { return server.Query().rq_psn == next_psn; }));
  }
  Must(pair.a.Post(read));
  ExpectEvent(IBV_EVENT_QP_REQ_ERR, server.qp);
}

}  // namespace
}  // namespace uroce::tests
