#include "tests/roce/trace.h"

namespace uroce::roce::trace {
namespace {

class Responses : public TraceTest {
 protected:
  // On a new QP, the last packet must get the NAK, fail the QP and leave memory as it was.
  void ExpectRefusal(NakCode code, const std::vector<Line>& packets, const Options& options = {}) {
    const Line& last = packets.back();
    const testing::ScopedTrace where(last.file, last.line, "the refused packet");
    Connect(options);
    for (size_t i = 0; i + 1 < packets.size(); ++i) Inject(packets[i]);
    Fill(0, kBufferBytes, 0);
    Inject(last);
    Expect(Nak(code, last.fields.psn));
    ExpectSilence();
    EXPECT_EQ(qp_->state(), QpState::kError);
    EXPECT_EQ(TakeEvents(), Events{code == NakCode::kRemoteAccess ? AsyncEvent::kQpAccessError
                                                                  : AsyncEvent::kQpRequestError});
    EXPECT_EQ(Contents(), "");
  }

  // Stands in for the millions of packets that it takes to get there.
  void JumpTo(uint32_t psn, uint32_t msn) {
    ResponderState state = qp_->ExportResponder();
    state.sequence = {Psn(psn), msn};
    qp_->ImportResponder(qp_->Query(), state);
  }
};

TEST_F(Responses, ASendIsScatteredAndCompletesWithItsImmediate) {
  Connect();
  qp_->PostReceive(101, std::array{Local(1000, 100), Local(0, 0), Local(0, 500)});
  Inject({kSendFirst, {.psn = 0, .fill = 'a'}});
  ExpectSilence();
  Inject({kSendLastImmediate, {.psn = 1, .bytes = 5, .fill = 'b', .immediate = 7}});
  Expect(Ack(1, 1));
  EXPECT_EQ(Contents(), "156a 5b 839. 100a");
  const Completion completion = Poll();
  EXPECT_EQ(completion.kind, CompletionKind::kReceive);
  EXPECT_EQ(completion.length, 261U);
  EXPECT_EQ(completion.flags, kHasImmediate);
  EXPECT_EQ(completion.immediate_or_key, 7U);
  EXPECT_EQ(completion.qp, kQp);
}

TEST_F(Responses, AWriteTakesAReceiveOnlyForItsImmediate) {
  Connect();
  PostReceive(0);
  Inject({kWriteOnly, {.psn = 0, .fill = 'a', .at = kBufferBytes - 8}});
  EXPECT_EQ(Completions(), "");
  Inject({kWriteFirst, {.psn = 1, .fill = 'b', .at = 3, .length = 300}});
  Inject({kWriteLastImmediate, {.psn = 2, .bytes = 44, .fill = 'c'}});
  EXPECT_EQ(Contents(), "3. 256b 44c 130761. 8a");
  const Completion completion = Poll();
  EXPECT_EQ(completion.kind, CompletionKind::kReceiveWriteImmediate);
  EXPECT_EQ(completion.length, 300U);
}

TEST_F(Responses, EmptyOperationsNeedNoKey) {
  Connect();
  Inject({kWriteOnly, {.psn = 0, .bytes = 0, .rkey = 0}});
  Expect(Ack(0, 1));
  Inject({kReadRequest, {.psn = 1, .length = 0, .rkey = 0}});
  Expect({kReadResponseOnly, {.psn = 1, .bytes = 0, .msn = 2}});
}

TEST_F(Responses, AcksComeOnRequestAndAreCoalesced) {
  Connect();
  Inject({kWriteOnly, {.psn = 0, .ack_request = false}});
  ExpectSilence();
  for (uint32_t psn = 1; psn <= 3; ++psn) Inject({kWriteOnly, {.psn = psn}});
  Expect(Ack(3, 4));
  Inject({kWriteFirst, {.psn = 4, .length = 300, .ack_request = true}});
  Expect(Ack(4, 4));
  ExpectSilence();
}

TEST_F(Responses, PsnAndMsnWrap) {
  Connect();
  JumpTo(0xFFFFFE, 0xFFFFFE);
  Inject({kWriteOnly, {.psn = 0xFFFFFE}});
  Expect(Ack(0xFFFFFE, 0xFFFFFF));
  Inject({kReadRequest, {.psn = 0xFFFFFF, .length = 300}});
  Expect({kReadResponseFirst, {.psn = 0xFFFFFF}});
  Expect({kReadResponseLast, {.psn = 0, .msn = 0}});
  Inject({kWriteOnly, {.psn = 1}});
  Expect(Ack(1, 1));
}

TEST_F(Responses, EachGapGetsOneNak) {
  Connect({.psn = 10});
  Inject({kWriteOnly, {.psn = 11}});
  Expect(Nak(NakCode::kSequence, 10));
  Inject({kWriteOnly, {.psn = 12}});
  Inject({kWriteOnly, {.psn = 11}});
  ExpectSilence();
  EXPECT_EQ(Contents(), "");
  Inject({kWriteOnly, {.psn = 10}});
  Expect(Ack(10));
  Inject({kWriteOnly, {.psn = 11 + 0x7FFFFF}});
  Expect(Nak(NakCode::kSequence, 11));
}

TEST_F(Responses, ANakThatIsOvertakenBecomesAnAck) {
  Connect();
  Inject({kWriteOnly, {.psn = 0}});
  Inject({kWriteOnly, {.psn = 2}});
  Inject({kWriteOnly, {.psn = 1, .ack_request = false}});
  Expect(Ack(0, 1));
  ExpectSilence();
}

TEST_F(Responses, ADuplicateIsAcknowledgedButNotCarriedOut) {
  Connect();
  PostReceive(8);
  PostReceive(8, 16);
  Inject({kSendOnly, {.psn = 0, .fill = 'a'}});
  Inject({kWriteOnly, {.psn = 1, .fill = 'b', .at = 8}});
  Expect(Ack(1, 2));
  for (const uint32_t psn : {0, 1, 2 + 0x800000}) {
    Inject({psn == 0 ? kSendOnly : kWriteOnly, {.psn = psn}});
    Expect(Ack(1, 2));
  }
  EXPECT_EQ(Completions(), "101");
  EXPECT_EQ(Contents(), "8a 8b");
}

TEST_F(Responses, ADuplicatesAckNeverNamesAReadOrAnAtomic) {
  for (const Operation request : {kReadRequest, kFetchAdd}) {
    Connect();
    Inject({kWriteOnly, {.psn = 0}});
    Inject({request, {.psn = 1}});
    SkipPackets();
    Inject({kWriteOnly, {.psn = 0}});
    Expect(Ack(0, 2));
    ExpectSilence();
  }
}

TEST_F(Responses, ALargeReadThatIsAskedForAgainAndAgainIsExplainedOnce) {
  for (const uint32_t mtu : {1024, 4096}) {
    Connect({.mtu = mtu});
    for (int attempt = 0; attempt < 10; ++attempt) {
      Inject({kReadRequest, {.psn = 0, .length = mtu}});
      Inject({kReadRequest, {.psn = 1, .length = mtu}});
      SkipPackets();
      EXPECT_EQ(Explained("repeating its read with PSN 0, whose responses hold 4096 B"),
                mtu == 4096 && attempt == 4);
      log_.clear();
      Wait(std::chrono::milliseconds(67));
    }
  }
}

TEST_F(Responses, AReadThatIsRepeatedInQuickSuccessionIsNotExplained) {
  Connect({.mtu = 4096});
  for (int attempt = 0; attempt < 10; ++attempt) {
    Inject({kReadRequest, {.psn = 0, .length = 4096}});
    SkipPackets();
  }
  EXPECT_FALSE(Explained("repeating its read"));
}

TEST_F(Responses, WithoutAReceiveASendGetsAnRnrNakAndWhatFollowsNothing) {
  Connect();
  Inject({kSendFirst, {.psn = 0}});
  Expect(RnrNak(0, 12));
  Inject({kSendLast, {.psn = 1}});
  ExpectSilence();
  Modify(QpState::kRts, kAttrMinRnrTimer, {.min_rnr_timer = 3});
  Inject({kSendFirst, {.psn = 0}});
  Expect(RnrNak(0, 3));
  PostReceive(300);
  Inject({kSendFirst, {.psn = 0}});
  Inject({kSendLast, {.psn = 1}});
  Expect(Ack(1, 1));
  EXPECT_EQ(Completions(), "101");
}

TEST_F(Responses, AWriteWithImmediateMeetsRnrAtItsLastPacket) {
  Connect();
  Inject({kWriteFirst, {.psn = 0, .fill = 'a', .length = 264}});
  Inject({kWriteLastImmediate, {.psn = 1}});
  Expect(RnrNak(1));
  PostReceive(0);
  Inject({kWriteLastImmediate, {.psn = 1, .fill = 'b'}});
  Expect(Ack(1, 1));
  EXPECT_EQ(Contents(), "256a 8b");
}

TEST_F(Responses, ADuplicateReadRunsAgainFromWhereItAsks) {
  Connect();
  Fill(0, 600, 'a');
  Inject({kReadRequest, {.psn = 0, .length = 600}});
  Expect({kReadResponseFirst, {.psn = 0, .bytes = 256, .fill = 'a'}});
  Expect({kReadResponseMiddle, {.psn = 1, .bytes = 256}});
  Expect({kReadResponseLast, {.psn = 2, .bytes = 88, .msn = 1}});
  Fill(256, 344, 'b');
  Inject({kReadRequest, {.psn = 1, .at = 256, .length = 344}});
  Expect({kReadResponseFirst, {.psn = 1, .fill = 'b'}});
  Expect({kReadResponseLast, {.psn = 2, .bytes = 88, .fill = 'b', .msn = 1}});
  Inject({kReadRequest, {.psn = 1, .length = 600}});  // It would end past the original.
  Inject({kFetchAdd, {.psn = 1}});
  ExpectSilence();
  EXPECT_EQ(qp_->Query().receive_psn, Psn(3));
}

TEST_F(Responses, ADuplicateReadCutsShortTheResponsesAfterIt) {
  Connect({.depth = 2});
  link_.room = 2;
  Inject({kReadRequest, {.psn = 0, .length = 600}});
  Inject({kReadRequest, {.psn = 3}});
  SkipPackets();
  Inject({kReadRequest, {.psn = 0, .length = 600}});
  Inject({kReadRequest, {.psn = 3}});
  link_.room = 9;
  Expect({kReadResponseFirst, {.psn = 0}});
  Expect({kReadResponseMiddle, {.psn = 1}});
  Expect({kReadResponseLast, {.psn = 2}});
  Expect({kReadResponseOnly, {.psn = 3}});
  ExpectSilence();
}

TEST_F(Responses, TheLongestReadCanBeRepeatedAndItsDuplicatesAreBounded) {
  key_ = Register(kAllAccess, 0, kMaxMessageBytes);
  Connect();
  link_.room = 1;
  for (int attempt = 0; attempt < 2; ++attempt) {
    Inject({kReadRequest, {.psn = 0, .length = kMaxMessageBytes}});
    Expect({kReadResponseFirst, {.psn = 0}});
    link_.room = 1;
  }
  for (uint32_t psn = 0; psn < 1000; ++psn) Inject({kReadRequest, {.psn = psn}});
  link_.room = 1000;
  EXPECT_EQ(SkipPackets(), kMaxReadDepth);
}

TEST_F(Responses, ALateCopyOfAReadWhoseMemoryIsGoneHarmsNothing) {
  Connect();
  const uint32_t key = Register(kRemoteRead);
  Inject({kReadRequest, {.psn = 0, .rkey = key}});
  SkipPackets();
  Inject({kReadRequest, {.psn = 0, .rkey = key}});
  keys().Remove(key);
  Inject({kReadRequest, {.psn = 1}});
  Inject({kReadRequest, {.psn = 0, .rkey = key}});
  Expect({kReadResponseOnly, {.psn = 1}});
  ExpectSilence();
  EXPECT_EQ(qp_->state(), QpState::kRts);
}

TEST_F(Responses, AKeyThatIsRemovedStopsTheNextPacket) {
  Connect();
  const uint32_t key = Register(kAllAccess);
  Inject({kWriteFirst, {.psn = 0, .length = 264, .rkey = key}});
  Connect({.qp = kQp + 1});
  link_.room = 1;
  Inject({kReadRequest, {.psn = 0, .length = 600, .rkey = key}});
  Inject({kWriteOnly, {.psn = 3}});
  Expect({kReadResponseFirst, {.psn = 0}});
  keys().Remove(key);
  link_.room = 9;
  Expect(Nak(NakCode::kRemoteAccess, 1));
  Inject({kWriteLast, {.psn = 1, .qp = kQp}});
  Expect(Nak(NakCode::kRemoteAccess, 1));
  ExpectSilence();
  EXPECT_EQ(Contents(), "256x");
}

TEST_F(Responses, AtomicsRunOnceAndDuplicatesGetTheSavedResult) {
  Connect({.depth = 3});
  for (int attempt = 0; attempt < 2; ++attempt) {
    Inject({kFetchAdd, {.psn = 0, .operand = 5}});
    Inject({kCompareSwap, {.psn = 1, .operand = 9, .compare = 5}});
    Inject({kCompareSwap, {.psn = 2, .operand = 1, .compare = 5}});
    Expect({kAtomicAcknowledge, {.psn = 0, .original = 0, .msn = 1}});
    Expect({kAtomicAcknowledge, {.psn = 1, .original = 5, .msn = 2}});
    Expect({kAtomicAcknowledge, {.psn = 2, .original = 9, .msn = 3}});
  }
  Inject({kFetchAdd, {.psn = 3, .operand = UINT64_MAX}});
  SkipPackets();
  Inject({kFetchAdd, {.psn = 0, .operand = 5}});  // Its result has made room for the last.
  ExpectSilence();
  EXPECT_EQ(LoadRaw<uint64_t>(buffer_.data()), 8U);
}

TEST_F(Responses, ADuplicateIsNotTakenForAnAtomicFromBeforeTheWrap) {
  Connect();
  Inject({kFetchAdd, {.psn = 0, .operand = 5}});
  SkipPackets();
  JumpTo(0, 1);
  for (int attempt = 0; attempt < 2; ++attempt) {
    Inject({kFetchAdd, {.psn = 0, .operand = 1}});
    Expect({kAtomicAcknowledge, {.psn = 0, .original = 5}});
  }
}

TEST_F(Responses, AnAtomicWriteRunsOnceAndAFlushIsAnswered) {
  Connect();
  for (const char fill : {'a', 'b'}) {
    Inject({kAtomicWrite, {.psn = 0, .fill = fill}});
    Inject({kFlush, {.psn = 1, .length = 5000}});
    Inject({kFlush, {.psn = 2, .at = kBufferBytes, .flush = 0x11}});  // The whole region.
    for (uint32_t psn = 0; psn < 3; ++psn) Expect({kReadResponseOnly, {.psn = psn, .bytes = 0}});
  }
  EXPECT_EQ(Contents(), "8a");
}

TEST_F(Responses, AReadPastTheDepthIsRefusedAfterThoseWithinIt) {
  Connect({.depth = 2});
  for (uint32_t psn = 0; psn < 3; ++psn) Inject({kReadRequest, {.psn = psn}});
  Expect({kReadResponseOnly, {.psn = 0}});
  Expect({kReadResponseOnly, {.psn = 1}});
  Expect(Nak(NakCode::kInvalidRequest, 2));
  EXPECT_EQ(TakeEvents(), Events{AsyncEvent::kQpRequestError});
  ExpectRefusal(NakCode::kInvalidRequest, {{kFetchAdd, {.operand = 1}}}, {.depth = 0});
}

TEST_F(Responses, KeyDomainBoundsAndAccessAreCheckedForEachOperation) {
  const std::pair<Operation, Access> needs[] = {
      {kWriteOnly, kRemoteWrite},    {kReadRequest, kRemoteRead},  {kFetchAdd, kRemoteAtomic},
      {kCompareSwap, kRemoteAtomic}, {kAtomicWrite, kRemoteWrite}, {kFlush, kRemoteFlush}};
  for (const auto& [operation, access] : needs) {
    SCOPED_TRACE(OpcodeName(static_cast<uint8_t>(operation)));
    for (Fields bad : std::initializer_list<Fields>{{.rkey = key_ ^ 1},
                                                    {.rkey = 0},
                                                    {.rkey = Register(kAllAccess, 1)},
                                                    {.rkey = Register(kAllAccess & ~access)},
                                                    {.rkey = Register(kAllAccess, 0, 7)},
                                                    {.at = -8},
                                                    {.at = kBufferBytes},
                                                    {.at = -kBase - 8}}) {
      bad.operand = 1;
      ExpectRefusal(NakCode::kRemoteAccess, {{operation, bad}});
    }
    ExpectRefusal(NakCode::kInvalidRequest, {{operation}}, {.access = kRemoteAccess & ~access});
  }
  ExpectRefusal(NakCode::kRemoteAccess, {{kWriteFirst, {.length = kBufferBytes + 1}}});
  ExpectRefusal(NakCode::kRemoteAccess, {{kFlush, {.flush = 2}}});  // To persistence.
}

TEST_F(Responses, InvalidRequestsAreRefused) {
  const Line first{kWriteFirst, {.length = 300}};
  const std::vector<Line> cases[] = {
      {{Operation{0x15}}},
      {{kSendMiddle}},
      {{kWriteLast}},
      {first, {kSendLast, {.psn = 1}}},
      {first, {kWriteOnly, {.psn = 1}}},
      {first, {kReadRequest, {.psn = 1}}},
      {first, {kWriteMiddle, {.psn = 1}}},
      {first, {kWriteLast, {.psn = 1, .bytes = 43}}},
      {first, {kWriteLast, {.psn = 1, .bytes = 45}}},
      {{kWriteFirst, {.bytes = kMtu - 4, .length = 300}}},
      {{kWriteFirst, {.length = kMtu}}},
      {{kWriteOnly, {.bytes = kMtu + 1}}},
      {{kWriteOnly, {.bytes = 8, .length = 0}}},
      {{kReadRequest, {.bytes = 4}}},
      {{kReadRequest, {.length = kMaxMessageBytes + 1}}},
      {{kFetchAdd, {.at = 4, .operand = 1}}},
      {{kAtomicWrite, {.at = 4}}},
      {{kAtomicWrite, {.bytes = 4}}},
  };
  for (const std::vector<Line>& packets : cases) ExpectRefusal(NakCode::kInvalidRequest, packets);
  EXPECT_TRUE(Explained("disagree on path_mtu"));
}

TEST_F(Responses, AFaultInASendIsReportedThroughItsReceive) {
  struct Case {
    Sge buffer;
    Line last;
    NakCode nak;
    std::string status;
  };
  const Sge sound = Local(0, 300);
  const Case cases[] = {
      {Local(0, 263), {kSendLast, {.psn = 1}}, NakCode::kInvalidRequest, "LOC_LEN_ERR"},
      {{kBase, 300, Register(kLocalWrite, 0, 260)},
       {kSendLast, {.psn = 1}},
       NakCode::kRemoteOperation,
       "LOC_PROT_ERR"},
      {sound, {kSendLast, {.psn = 1, .bytes = 0}}, NakCode::kInvalidRequest, "REM_INV_REQ_ERR"},
      {sound, {kSendFirst, {.psn = 1}}, NakCode::kInvalidRequest, "REM_INV_REQ_ERR"}};
  for (const Case& test : cases) {
    Connect();
    qp_->PostReceive(100, {&test.buffer, 1});
    PostReceive(8);
    Inject({kSendFirst, {.psn = 0}});
    Inject(test.last);
    Expect(Nak(test.nak, 1));
    EXPECT_EQ(Completions(), "100:" + test.status + " 101:WR_FLUSH_ERR");
    EXPECT_EQ(TakeEvents(), Events{});
    EXPECT_EQ(Contents(), "256x");
  }
}

TEST_F(Responses, ABadKeyInAWriteWithImmediateIsReportedThroughItsReceive) {
  Connect();
  PostReceive(0);
  Inject({kWriteOnlyImmediate, {.psn = 0, .rkey = 0}});
  Expect(Nak(NakCode::kRemoteAccess, 0));
  EXPECT_EQ(Completions(), "101:LOC_ACCESS_ERR");
  EXPECT_EQ(Contents(), "");
}

TEST_F(Responses, StrayFramesAreCountedAndTouchNothing) {
  Connect();
  const std::vector<uint8_t> sound = FrameOf({kWriteOnly});
  const auto expect_drop = [&](Counter counter, const std::vector<uint8_t>& frame) {
    Counters wanted = counters_;
    wanted.Add(counter);
    adapter_.Receive(frame);
    EXPECT_EQ(counters_.values, wanted.values) << kCounterNames[static_cast<size_t>(counter)];
  };
  const auto with = [&](size_t at, uint8_t value) {
    std::vector<uint8_t> frame = sound;
    frame[at] = value;
    return frame;
  };
  constexpr size_t kBth = kEthernetBytes + kIpv4Bytes + kUdpBytes;
  for (auto end = sound.begin(); end != sound.end(); ++end) {
    expect_drop(Counter::kDropMalformed, {sound.begin(), end});
  }
  expect_drop(Counter::kDropForeign, with(kBth - 5, 0));
  expect_drop(Counter::kDropWrongService, with(kBth, MakeOpcode(Service::kUc, kWriteOnly)));
  expect_drop(Counter::kDropPartitionKey, with(kBth + 3, 1));
  expect_drop(Counter::kDropUnknownQp, with(kBth + 7, kQp + 1));
  path_.envelope.destination = Gid::FromIpv4(9);
  expect_drop(Counter::kDropWrongAddress, FrameOf({kWriteOnly}));
  ExpectSilence();
  EXPECT_EQ(Contents(), "");
  adapter_.Receive(sound);
  Expect(Ack(0));
}

}  // namespace
}  // namespace uroce::roce::trace
