// Every way to fail has a line that names the QP, the work request, the rule and the numbers.

#include <functional>
#include <map>

#include "absl/strings/str_cat.h"
#include "tests/roce/trace.h"

namespace uroce::roce::trace {
namespace {

using Op = SendOpcode;
using enum AsyncEvent;

// The records have to outlive the QPs.
struct Records {
  std::map<uint32_t, QpRecord> records_;
};

// QP 17 and its peer, QP 34, are both real, and can read each other's records.
class Explanations : protected Records, public TraceTest {
 protected:
  Explanations() {
    path_.envelope.destination = path_.envelope.source;
    path_.local = true;
  }

  bool SharesRecords() const override { return true; }
  QpRecord* RecordOf(uint32_t qp) override {
    const auto found = records_.find(qp);
    return found == records_.end() ? nullptr : &found->second;
  }
  void ExplainIfVerbose(uint32_t qp, const Reason& reason) override {
    verbose_ += ExplanationOf(qp, reason).message + "\n";
  }

  void Make(const Options& options) {
    adapter_.DestroyQp(options.qp);
    records_[options.qp] = {.number = options.qp, .pid = 4242};
    Connect(options);
  }
  void MakePeer(Options options = {}) {
    options.qp = kPeerQp;
    if (options.peer_qp == kPeerQp) options.peer_qp = kQp;
    Make(options);
  }
  void MakeBoth(const Options& options = {}) {
    MakePeer(options);
    Make(options);
  }
  void PeerReceives(const Sge& buffer) {
    ASSERT_EQ(adapter_.FindQp(kPeerQp)->PostReceive(0xAB, std::array{buffer}), 0);
  }
  void Run(int timeouts = 0) {
    Loop();
    for (int i = 0; i < timeouts; ++i) {
      Wait(kTimeout);
      Loop();
    }
  }
  void SendDatagram(uint32_t to, uint32_t queue_key) {
    Post({.remote_qp = to, .queue_key = queue_key, .path = std::make_shared<Path>(path_)},
         {Local(0, 8)});
    Run();
  }
  std::string Key() const { return absl::StrCat("key 0x", absl::Hex(key_)); }
  std::string TakeLog() { return std::exchange(log_, {}); }

  // These two bring it about, and return the line that is due, or nothing if it never happens.
  std::string Provoke(WorkStatus status);
  std::string Provoke(AsyncEvent event);

  std::string verbose_;
};

std::string Explanations::Provoke(WorkStatus status) {
  using enum WorkStatus;
  const std::string past_the_end =
      "remote write of 8 B at 0x2fff9 with r" + Key() + ": it ends 1 B past the MR";
  MakeBoth({.retry_count = 2, .rnr_retry = 0});
  switch (status) {
    case kSuccess:
    case kLocalQpOperation:  // What hardware finds in the queue is refused when it is posted.
      return {};
    case kLocalLength:
      PeerReceives(Local(0, 4));
      Post(Op::kSend, 8);
      return "QP 34: LOC_LEN_ERR for receive, wr_id 0xab: a message of at least 8 B does not fit "
             "the 4 B posted (sent by QP 17)";
    case kRemoteInvalidRequest:
      Provoke(kLocalLength);
      return "QP 17: REM_INV_REQ_ERR for send of 8 B, wr_id 0x1: QP 34 refused it as invalid: a "
             "message of at least 8 B does not fit the 4 B posted";
    case kLocalProtection:
      Post({}, {Local(kBufferBytes - 7, 8)});
      return "QP 17: LOC_PROT_ERR for send of 8 B, wr_id 0x1: local read of 8 B at 0x2fff9 with l" +
             Key() + ": it ends 1 B past the MR";
    case kFlushed:
      Provoke(kLocalProtection);
      PostReceive(8);
      Post(Op::kSend, 8);
      Post(Op::kSend, 8);
      return "QP 17: WR_FLUSH_ERR for 2 send requests and 1 receive, from wr_id 0x2 on: the QP is "
             "in ERR after LOC_PROT_ERR for send of 8 B, wr_id 0x1";
    case kWindowBind:
      Post({.opcode = Op::kLocalInvalidate, .immediate_or_key = key_}, {});
      return "QP 17: MW_BIND_ERR for local invalidate, wr_id 0x1: only a type 2 window can be "
             "invalidated (r" +
             Key() + ")";
    case kBadResponse:
      MakePeer({.mtu = 2 * kMtu});
      Make({});
      Post(Op::kRead, 2 * kMtu);
      return "QP 17: BAD_RESP_ERR for read of 512 B, wr_id 0x1: RC_READ_RESPONSE_ONLY holds 512 B "
             "where 256 are due at this QP's path_mtu of 256: do the two ends disagree on "
             "path_mtu?";
    case kLocalAccess:
      PeerReceives(Local(0, 8));
      Post({.opcode = Op::kWriteImmediate, .remote_address = kBufferBytes - 7}, {Local(0, 8)});
      return "QP 34: LOC_ACCESS_ERR for receive, wr_id 0xab: " + past_the_end + " (sent by QP 17)";
    case kRemoteAccess:
      Post({.opcode = Op::kWrite, .remote_address = kBufferBytes - 7}, {Local(0, 8)});
      return "QP 17: REM_ACCESS_ERR for write of 8 B, wr_id 0x1: QP 34 refused r" + Key() + ": " +
             past_the_end;
    case kRemoteOperation:
      PeerReceives(Local(kBufferBytes - 7, 8));
      Post(Op::kSend, 8);
      return "QP 17: REM_OP_ERR for send of 8 B, wr_id 0x1: QP 34 could not use its receive "
             "buffer: local write of 8 B at 0x2fff9 with l" +
             Key() + ": it ends 1 B past the MR";
    case kRetryExceeded:
      MakePeer({.state = QpState::kInit});
      Make({.retry_count = 2});
      Post(Op::kSend, 8);
      return "QP 17: RETRY_EXC_ERR for send of 8 B, wr_id 0x1: QP 34 at " +
             path_.envelope.destination.ToString() +
             " did not acknowledge PSN 0 in 3 tries: peer QP 34 is still in INIT";
    case kRnrRetryExceeded:
      Post(Op::kSend, 8);
      return "QP 17: RNR_RETRY_EXC_ERR for send of 8 B, wr_id 0x1: QP 34 had no receive posted, "
             "and "
             "rnr_retry is 0";
  }
  return {};
}

std::string Explanations::Provoke(AsyncEvent event) {
  switch (event) {
    case kCommunicationEstablished:  // These four are no errors.
    case kSendQueueDrained:
    case kSrqLimitReached:
    case kLastWqeReached:
      return {};
    case kCqError:
    case kQpFatal:
      MakeBoth();
      EXPECT_TRUE(cq_.Resize(1));
      Post(Op::kWrite, 8);
      Post(Op::kWrite, 8);
      return event == kCqError
                 ? "QP 17: CQ_ERR: a completion overran its CQ of 1 entries (wr_id 0x2)"
                 : "QP 17: QP_FATAL: its CQ has overrun";
    case kQpRequestError:
      MakeBoth({.access = kRemoteWrite});
      Post(Op::kRead, 8);
      return "QP 34: QP_REQ_ERR: qp_access_flags lacks IBV_ACCESS_REMOTE_READ (sent by QP 17)";
    case kQpAccessError:
      MakeBoth();
      const uint32_t gone = Register(kAllAccess);
      keys().Remove(gone);
      Post({.opcode = Op::kRead, .rkey = gone}, {Local(0, 8)});
      return absl::StrCat("QP 34: QP_ACCESS_ERR: remote read of 8 B at 0x10000 with rkey 0x",
                          absl::Hex(gone), ": the key was deregistered (sent by QP 17)");
  }
  return {};
}

// The switches above name every enumerator, or they would not compile without a warning.
class EachValue : public Explanations, public testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(Explanations, EachValue, testing::Range(0, 22));

TEST_P(EachValue, OfACompletionsStatusIsExplained) {
  const auto status = static_cast<WorkStatus>(GetParam());
  const std::string name(NameOf(status));
  const std::string line = Provoke(status);
  Run(3);
  if (name == "SUCCESS" || name == "LOC_QP_OP_ERR" || name == "GENERAL_ERR") {
    EXPECT_EQ(line + log_, "");
    return;
  }
  EXPECT_NE(Completions().find(":" + name), std::string::npos);
  EXPECT_TRUE(!line.empty() && Explained(line + "\n")) << "wanted:\n" << line << "\nin:\n" << log_;
}

TEST_P(EachValue, OfAnAsyncErrorIsExplained) {
  const auto event = static_cast<AsyncEvent>(GetParam());
  const std::string line = Provoke(event);
  Run();
  EXPECT_EQ(line.empty(), event > kQpAccessError);
  if (line.empty()) return;
  EXPECT_EQ(std::count(events_.begin(), events_.end(), event), 1);
  EXPECT_TRUE(Explained(line + "\n")) << "wanted:\n" << line << "\nin:\n" << log_;
}

TEST_F(Explanations, OfSilenceNameWhatIsWrongWithALocalPeer) {
  const auto close = [this](QpRecord::Fate fate) {
    MakePeer();
    adapter_.DestroyQp(kPeerQp);
    records_[kPeerQp].fate = fate;
  };
  const std::pair<std::function<void()>, std::string> cases[] = {
      {[] {}, "does not exist"},
      {[&] { MakePeer({.state = QpState::kReset}); }, "is in RESET"},
      {[&] { MakePeer({.peer_qp = 21}); }, "is connected to QP 21, not this one"},
      {[&] { MakePeer({.psn = 7}); },
       "expects PSN 7 first (its rq_psn), but this QP's sq_psn is 0"},
      {[&] { MakePeer({.type = QpType::kUc}); }, "is of type UC, and this one of RC"},
      {[&] { close(QpRecord::Fate::kDestroyed); }, "was destroyed"},
      {[&] { close(QpRecord::Fate::kProcessExited); },
       "is gone: its process has exited (pid 4242)"},
      {[&] {
         MakePeer();
         Modify(QpState::kError);
       },
       "was moved to ERR"},
      {[&] {
         MakePeer();
         Post({}, {Local(kBufferBytes, 8)});
         Run();
       },
       "is in ERR after LOC_PROT_ERR for send of 8 B, wr_id 0x1: local read of 8 B"},
      {[&] {
         const Path usual = path_;
         path_.envelope.destination = Gid::FromIpv4(0x0A000009);
         MakePeer();
         path_ = usual;
       },
       "takes packets from " + Gid::FromIpv4(0x0A000009).ToString()},
  };
  for (const auto& [prepare, cause] : cases) {
    prepare();
    Make({.retry_count = 0});
    Post(Op::kWrite, 8);
    Run(1);
    EXPECT_TRUE(Explained("in 1 try: peer QP 34 " + cause)) << cause << " in:\n" << log_;
    log_.clear();
  }
}

TEST_F(Explanations, OfSilenceBlameNoSoundPeer) {
  MakeBoth({.retry_count = 0});
  Post(Op::kWrite, 8);
  SkipPackets();
  Run(1);
  EXPECT_TRUE(Explained("PSN 0 in 1 try\n")) << log_;
  EXPECT_TRUE(IsAboutAStalledPeer(qp_->record().failure));
}

TEST_F(Explanations, OfAnOrdinaryTeardownAreOnlyVerbose) {
  MakeBoth();
  PostReceive(8);
  PostReceive(8);
  Modify(QpState::kError);
  PostReceive(8);
  Inject({kSendOnly, {}});
  EXPECT_EQ(log_, "");
  EXPECT_EQ(verbose_.substr(0, verbose_.find('\n')),
            "QP 17: WR_FLUSH_ERR for 2 receives, from wr_id 0x65 on: the QP was moved to ERR");
  EXPECT_EQ(std::count(verbose_.begin(), verbose_.end(), '\n'), 2) << verbose_;
}

TEST_F(Explanations, OfAnEarlierFailureAreForgottenWhenAQpIsUsedAgain) {
  Provoke(WorkStatus::kLocalProtection);
  Run();
  EXPECT_TRUE(qp_->record().failure.Is("send-failed"));
  EXPECT_FALSE(IsAboutAStalledPeer(qp_->record().failure));
  Modify(QpState::kReset);
  ASSERT_TRUE(qp_->BringUp({.state = QpState::kInit}).empty());
  EXPECT_TRUE(qp_->record().failure.empty());
}

TEST_F(Explanations, OfRefusedPostsNameTheLimit) {
  const auto refusal = [this](int error) {
    EXPECT_NE(error, 0);
    const std::string line = TakeLog();
    return line.substr(std::min(line.find("refused "), line.size()));
  };
  const Sge sge = Local(0, 8);
  Make({.state = QpState::kReset});
  EXPECT_EQ(refusal(qp_->PostReceive(5, {})),
            "refused wr_id 0x5: the QP is in RESET, and takes receives from INIT on\n");
  Make({.state = QpState::kRtr});
  EXPECT_EQ(refusal(TryPost({}, {sge})),
            "refused wr_id 0x1: the QP is in RTR, and sends only from RTS on\n");
  Make({.type = QpType::kUc});
  EXPECT_EQ(refusal(TryPost({.opcode = Op::kRead}, {sge})),
            "refused wr_id 0x1: a QP of type UC has no read\n");
  Make({.type = QpType::kUd});
  EXPECT_EQ(refusal(TryPost({}, {sge})), "refused wr_id 0x1: a UD send needs an address handle\n");
  MakeBoth();
  EXPECT_EQ(refusal(TryPost({}, {sge, sge, sge, sge})),
            "refused wr_id 0x1: it has 4 SGEs, and max_send_sge is 3\n");
  EXPECT_EQ(refusal(qp_->PostReceive(5, std::array{sge, sge, sge, sge})),
            "refused wr_id 0x5: it has 4 SGEs, and the queue was created for 3\n");
  EXPECT_EQ(refusal(TryPost({.flags = kInline}, {Local(0, 513)})),
            "refused wr_id 0x1: it has 513 B of inline data, and max_inline_data is 512\n");
  EXPECT_EQ(refusal(TryPost({.opcode = Op::kRead, .flags = kInline}, {sge})),
            "refused wr_id 0x1: a read cannot be IBV_SEND_INLINE\n");

  Post(Op::kWrite, 8);
  for (int i = 0; i < 2; ++i) TryPost({.opcode = Op::kWrite}, {sge});
  Run();
  for (int i = 0; i < 5; ++i) Post(Op::kWrite, 8);
  EXPECT_EQ(refusal(TryPost({}, {sge})),
            "refused wr_id 0x9: the send queue is full. Of its 8 slots (max_send_wr), 5 hold "
            "unfinished requests, 1 wait for ibv_poll_cq, and 2 for a later signalled request\n");
  EXPECT_EQ(refusal(TryPost({}, {sge})), "");
  for (uint32_t i = 0; i < kDepth; ++i) PostReceive(8);
  EXPECT_TRUE(refusal(qp_->PostReceive(5, {})).starts_with("refused wr_id 0x5: all 8 slots"));
  EXPECT_EQ(refusal(qp_->PostReceive(5, {})), "");
}

TEST_F(Explanations, OfSilentDropsComeOnceForEachCause) {
  MakeBoth({.type = QpType::kUd});
  for (int i = 0; i < 2; ++i) SendDatagram(kPeerQp, 0x2222);
  for (int i = 0; i < 2; ++i) SendDatagram(kPeerQp, kQueueKey);
  for (int i = 0; i < 2; ++i) SendDatagram(20, kQueueKey);
  EXPECT_EQ(log_, "QP 34: dropped UD_SEND_ONLY with PSN 0 from QP 17 at " +
                      path_.envelope.source.ToString() +
                      ": its Q_Key is 0x2222, and this QP's is 0x1111\n"
                      "QP 34: dropped a message with PSN 2: no receive is posted\n"
                      "QP 17: what it sends to QP 20 is dropped: that QP does not exist\n");
  EXPECT_EQ(records_[kPeerQp].counters[Counter::kDropQueueKey], 2U);
  EXPECT_EQ(records_[kQp].counters[Counter::kDropQueueKey], 0U);
}

TEST_F(Explanations, OfAnEndlessRnrStallComeOnceFromEachSide) {
  MakeBoth();
  Post(Op::kSend, 8);
  const auto stall = [this](int tenths_of_a_second) {
    for (int i = 0; i < tenths_of_a_second; ++i) {
      Loop();
      Wait(std::chrono::milliseconds(100));
    }
  };
  stall(19);
  EXPECT_EQ(log_, "");
  stall(100);
  EXPECT_EQ(
      log_,
      "QP 34: has turned a message from QP 17 away for 2 s with RNR NAKs: no receive is "
      "posted\nQP 17: send of 8 B, wr_id 0x1 has waited 2 s: QP 34 has no receive posted, and "
      "rnr_retry 7 tries for ever\n");
}

}  // namespace
}  // namespace uroce::roce::trace
