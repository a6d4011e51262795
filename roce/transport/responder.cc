#include "roce/transport/responder.h"

#include <algorithm>
#include <utility>

#include "roce/invariant.h"

namespace uroce::roce {
namespace {

using enum Outcome;

bool CarriesData(Message message) {
  return message == Message::kSend || message == Message::kWrite;
}

bool IsAtomic(Message message) {
  return message == Message::kCompareSwap || message == Message::kFetchAdd;
}

NakCode NakFor(Outcome outcome) {
  if (IsAboutAccess(outcome)) return NakCode::kRemoteAccess;
  return outcome == kBufferUnusable ? NakCode::kRemoteOperation : NakCode::kInvalidRequest;
}

}  // namespace

void Responder::StartAt(Psn psn) {
  sequence_ = {.expected = psn};
  answered_.Clear();
  unrepeated_ = 0;
  peer_keeps_to_depth_ = false;
  DropResponses();
  ack_owed_ = false;
  rnr_stall_ = {};
  repeats_ = {};
}

void Responder::DropResponses() {
  if (!responses_.empty()) ack_owed_ = false;
  responses_.Clear();
  new_responses_ = 0;
}

void Responder::Receive(const Packet& request) {
  if (IsReliable(core_.config.type)) return ReceiveReliable(request);
  return core_.config.type == QpType::kUc ? ReceiveUnreliable(request) : ReceiveDatagram(request);
}

void Responder::ReceiveReliable(const Packet& request) {
  const int32_t ahead = request.psn.Since(sequence_.expected);
  if (ahead < 0) return ReceiveDuplicate(request);
  if (ahead > 0) {
    // 9.7.5.2.4: one NAK for a gap, and then silence until the missing packet comes.
    if (std::exchange(sequence_.nak_sent, true)) return;
    core_.Count(Counter::kSequenceNaksSent);
    return Acknowledge(NakSyndrome(NakCode::kSequence), sequence_.expected, sequence_.msn);
  }
  sequence_.nak_sent = false;
  // A NAK that has not left yet is out of date, but what it acknowledged still counts.
  if (ack_owed_ && ack_syndrome_ != kAckWithoutCredits) {
    ack_syndrome_ = kAckWithoutCredits;
    ack_psn_ = request.psn.Previous();
    ack_owed_ = !NewestIsReadOrAtomic();
  }
  if (const Outcome outcome = executor_.Admit(request, sequence_.open); outcome != kDone) {
    return Refuse(outcome, request.psn);
  }
  CarriesData(request.info().message) ? ReceiveMessagePacket(request)
                                      : ReceiveReadOrAtomic(request);
}

void Responder::ReceiveMessagePacket(const Packet& request) {
  if (const Outcome outcome = executor_.Prepare(request); outcome != kDone) {
    return Refuse(outcome, request.psn);
  }
  uint64_t unused = 0;
  if (const Outcome outcome = executor_.Execute(request, unused); outcome != kDone) {
    return Refuse(outcome, request.psn);
  }
  Step(request.info(), 1);
  if (request.ack_request) Acknowledge(kAckWithoutCredits, request.psn, sequence_.msn);
}

// Here and below, a flush counts as a read: it too is answered by a response of its own.
void Responder::ReceiveReadOrAtomic(const Packet& request) {
  const uint8_t depth = core_.attributes.responder_depth;
  Answered answered{.psn = request.psn, .packets = 1, .message = request.info().message};
  const Outcome outcome = HasRoomForRead(request.psn)
                              ? executor_.Execute(request, answered.original)
                              : executor_.Refuse(kInvalidRequest, Reason("too-many-reads", depth));
  if (outcome != kDone) return Refuse(outcome, request.psn);
  if (answered.message == Message::kRead) {
    answered.packets = PacketsFor(request.length, core_.attributes.path_mtu);
    core_.diagnostics.Count(Detail::kReadsServed);
  } else if (IsAtomic(answered.message)) {
    core_.diagnostics.Count(Detail::kAtomicsServed);
  }
  Step(request.info(), answered.packets);
  answered.msn = sequence_.msn;
  while (answered_.size() >= depth) answered_.PopFront();
  answered_.PushBack(answered);
  unrepeated_ = std::min<uint32_t>(unrepeated_ + 1, depth);
  QueueResponse(request, answered, false);
}

// A read takes up room until its response has left. A NIC sends as slowly as its link, but here a
// response may wait in a ring or in the engine instead.
bool Responder::HasRoomForRead(Psn psn) {
  const uint8_t depth = core_.attributes.responder_depth;
  if (new_responses_ >= depth) return false;
  if (peer_keeps_to_depth_ || answered_.size() < depth) return true;
  const std::optional<Psn> undelivered = FirstUndelivered();
  const Answered& oldest = answered_[answered_.size() - depth];
  const Psn last = oldest.psn + (oldest.packets - 1);
  return !undelivered || last.Since(*undelivered) < 0 || psn.Since(last) <= 0;
}

// A response from which on the requester surely has none.
std::optional<Psn> Responder::FirstUndelivered() {
  const QpAttributes& attributes = core_.attributes;
  if (!attributes.path.local) {
    const uint32_t held = LoadShared(core_.diagnostics.record().oldest_held_response);
    // A response that was repeated may be held although the first has arrived.
    if (held == QpRecord::kNoPsn || unrepeated_ < attributes.responder_depth) return std::nullopt;
    return Psn(held);
  }
  const QpRecord* peer = core_.environment.host.RecordOf(attributes.destination_qp);
  peer_keeps_to_depth_ = peer == nullptr || peer->peer_qp != core_.config.number ||
                         peer->read_depth <= attributes.responder_depth;
  if (peer_keeps_to_depth_) return std::nullopt;
  return Psn(LoadShared(peer->first_unanswered));
}

[[gnu::cold, gnu::noinline]] void Responder::ReceiveDuplicate(const Packet& request) {
  core_.Count(Counter::kDuplicateRequests);
  const Message message = request.info().message;
  if (CarriesData(message)) {
    // 9.7.5.1.4: it is not carried out again, and the ACK may name it or the newest request.
    if (ack_owed_) return;
    const Psn psn = NewestIsReadOrAtomic() ? request.psn : sequence_.expected.Previous();
    return Acknowledge(kAckWithoutCredits, psn, sequence_.msn);
  }
  // The newest comes first, since an old one may have the same PSN from before a wrap.
  for (size_t i = answered_.size(); i-- > 0;) {
    const Answered& answered = answered_[i];
    const int32_t skipped = request.psn.Since(answered.psn);
    if (skipped < 0 || skipped >= int64_t{answered.packets}) continue;
    if (answered.message == message) AnswerAgain(request, answered);
    return;
  }
}

// No plain ACK may name a read or an atomic: Soft-RoCE would complete it without its data.
bool Responder::NewestIsReadOrAtomic() const {
  if (answered_.empty()) return false;
  const Answered& newest = answered_[answered_.size() - 1];
  return newest.psn + newest.packets == sequence_.expected;
}

// The requester may be a NIC that says nothing, or that retries for ever.
void Responder::ExplainRepeatedRead(const Packet& request) {
  constexpr uint32_t kSuspiciousRepeats = 4;
  // Quicker repeats come from gaps in the responses, so some of those arrive.
  constexpr Duration kShortestTimeout = std::chrono::milliseconds(30);
  const QpAttributes& attributes = core_.attributes;
  const auto payload = static_cast<int32_t>(std::min(request.length, attributes.path_mtu));
  if (attributes.path.local || payload <= kSafePayload) return;
  // Each time the requester goes back, it asks for the later reads again too.
  if (request.psn.Since(std::exchange(repeats_.latest, request.psn)) > 0) return;
  if (request.psn != std::exchange(repeats_.oldest, request.psn)) repeats_.count = 0;
  const Time now = core_.environment.now;
  if (repeats_.count > 0 && now - repeats_.since < kShortestTimeout * repeats_.count) return;
  if (repeats_.count == 0) repeats_.since = now;
  if (++repeats_.count != kSuspiciousRepeats) return;
  core_.Explain(Reason("read-repeated", attributes.destination_qp,
                       attributes.path.envelope.destination, request.psn.value(), payload)
                    .Add("maybe-no-jumbo-frames"));
}

// A duplicate that cannot be answered is dropped without a NAK: its requester may have finished
// with it long ago, and the memory may rightly be gone.
void Responder::AnswerAgain(const Packet& request, Answered answered) {
  unrepeated_ = 0;
  if (answered.message == Message::kRead) {
    // A read runs again, from where the requester asks, but never past its first end.
    const uint32_t packets = PacketsFor(request.length, core_.attributes.path_mtu);
    uint64_t unused = 0;
    if (packets > answered.packets - request.psn.Since(answered.psn) ||
        executor_.SelectTarget(request) != kDone || executor_.Execute(request, unused) != kDone) {
      return;
    }
    answered.psn = request.psn;
    answered.packets = packets;
    core_.loss_reported_at = core_.environment.now;
    ExplainRepeatedRead(request);
  }
  // The requester has gone back, and will ask again for all that follows.
  while (!responses_.empty()) {
    const Response& later = responses_.back();
    if ((later.answered.psn + (later.answered.packets - 1)).Since(request.psn) < 0) break;
    if (!later.duplicate) --new_responses_;
    responses_.PopBack();
  }
  if (responses_.size() - new_responses_ < kMaxReadDepth) QueueResponse(request, answered, true);
}

// 9.8.2: a message with a packet missing or refused is dropped, and the next one starts afresh.
void Responder::ReceiveUnreliable(const Packet& request) {
  const bool first = request.info().Has(kFirst);
  if (first || request.psn != sequence_.expected) sequence_.open = Message::kUnknown;
  sequence_.expected = request.psn;
  if (!first && sequence_.open == Message::kUnknown) {
    core_.Count(Counter::kDropUnreliable);
    return core_.diagnostics.ExplainDrop(Counter::kDropUnreliable, request);
  }

  uint64_t unused = 0;
  Outcome outcome = executor_.Admit(request, sequence_.open);
  if (outcome == kDone) outcome = executor_.Prepare(request);
  if (outcome == kDone) outcome = executor_.Execute(request, unused);
  if (outcome == kDone) return Step(request.info(), 1);
  sequence_.open = Message::kUnknown;
  Refuse(outcome, request.psn);
}

void Responder::ReceiveDatagram(const Packet& datagram) {
  if (datagram.info().message != Message::kSend) return core_.Count(Counter::kDropMalformed);
  if (datagram.queue_key != core_.attributes.queue_key) {
    core_.Count(Counter::kDropQueueKey);
    return core_.diagnostics.ExplainDrop(Counter::kDropQueueKey, datagram);
  }
  if (const Outcome outcome = executor_.ExecuteDatagram(datagram); outcome != kDone) {
    Refuse(outcome, datagram.psn);
  }
}

void Responder::Step(const OpcodeInfo& info, uint32_t packets) {
  sequence_.expected = sequence_.expected + packets;
  sequence_.open = info.Has(kLast) ? Message::kUnknown : info.message;
  if (info.Has(kLast)) sequence_.msn = (sequence_.msn + 1) & kLow24Bits;
}

[[gnu::cold, gnu::noinline]] void Responder::Refuse(Outcome outcome, Psn psn) {
  if (outcome == kNotReady) ExplainNoReceive(psn);
  if (!IsReliable(core_.config.type)) return RefuseUnreliably(outcome);
  if (outcome == kNotReady) {
    sequence_.nak_sent = true;
    core_.Count(Counter::kRnrNaksSent);
    return Acknowledge(RnrSyndrome(core_.attributes.min_rnr_timer), psn, sequence_.msn);
  }
  const FailedInvalidation reply = core_.environment.quirks.failed_invalidation;
  if (outcome != kCannotInvalidate || reply == FailedInvalidation::kNak) {
    Acknowledge(NakSyndrome(NakFor(outcome)), psn, sequence_.msn);
  } else if (reply == FailedInvalidation::kAck) {
    sequence_ = {.expected = psn + 1, .msn = (sequence_.msn + 1) & kLow24Bits};
    Acknowledge(kAckWithoutCredits, psn, sequence_.msn);
  }
  executor_.Report(outcome);
}

void Responder::RefuseUnreliably(Outcome outcome) {
  const bool length_is_fatal =
      core_.config.type == QpType::kUc || core_.environment.quirks.long_datagram_fails;
  if (outcome == kBufferUnusable || (outcome == kBufferTooShort && length_is_fatal)) {
    return executor_.Report(outcome);
  }
  if (outcome != kNotReady) executor_.Drop(outcome);
  core_.Count(Counter::kDropUnreliable);
}

// A message may find no receive at any rate, so only a QP's first and a long wait are told of.
void Responder::ExplainNoReceive(Psn psn) {
  const bool first = !std::exchange(explained_no_receive_, true);
  const auto with_cause = [this](Reason reason) { return reason.Add(executor_.WhyNotReady()); };
  if (!IsReliable(core_.config.type)) {
    if (first) core_.Explain(with_cause(Reason("message-dropped/psn", psn.value())));
    return;
  }
  const uint32_t peer = core_.attributes.destination_qp;
  if (first) {
    core_.diagnostics.ExplainIfVerbose(with_cause(Reason("rnr-nak-sent", peer, psn.value())));
  }
  if (rnr_stall_.HasJustBecomeLong(psn, core_.environment.now)) {
    core_.Explain(with_cause(Reason("receive-stalled", peer, Stall::kPatience.count())));
  }
}

void Responder::QueueResponse(const Packet& request, const Answered& answered, bool duplicate) {
  const uint32_t length = answered.message == Message::kRead ? request.length : 0;
  responses_.PushBack({.answered = answered,
                       .range = {request.address, length, request.rkey},
                       .accessor = executor_.accessor(),
                       .duplicate = duplicate});
  if (duplicate) return;
  ++new_responses_;
  ack_owed_ = false;  // The response implies it.
}

void Responder::Acknowledge(uint8_t syndrome, Psn psn, uint32_t msn) {
  // A NAK may name the request that is expected, but an ACK only one that was carried out.
  UROCE_ASSERT(syndrome != kAckWithoutCredits || psn.Since(sequence_.expected) < 0);
  ack_owed_ = true;
  ack_syndrome_ = syndrome;
  ack_psn_ = psn;
  ack_msn_ = msn;
  // A staged ACK outlives this process, so the data that it covers must be in place.
  if (!responses_.empty() || core_.environment.memory.HoldsWrites()) return;
  if (syndrome == kAckWithoutCredits && core_.link->ExtendAck(core_.config.number, psn, msn)) {
    ack_owed_ = false;
    return;
  }
  if (core_.link->Stages()) SendAck(*core_.link);
}

SendResult Responder::SendOne(Link& link) {
  if (!responses_.empty()) return SendResponse(link);
  return ack_owed_ ? SendAck(link) : SendResult::kIdle;
}

SendResult Responder::SendAck(Link& link) {
  const Headers headers{.opcode = core_.Opcode(Operation::kAcknowledge),
                        .syndrome = ack_syndrome_,
                        .destination_qp = core_.attributes.destination_qp,
                        .psn = ack_psn_,
                        .msn = ack_msn_};
  // A NAK is sent only once, so it must not be turned into a later ACK.
  const FrameKind kind =
      ack_syndrome_ == kAckWithoutCredits ? FrameKind::kAcknowledgement : FrameKind::kRefusal;
  const SendResult result =
      core_.Emit(link, core_.builder, headers, kind, 0, [](MutableBytes) { return true; });
  ack_owed_ = result != SendResult::kMore;
  return result;
}

SendResult Responder::SendResponse(Link& link) {
  using enum Operation;
  Response& response = responses_.front();
  Answered& answered = response.answered;
  UROCE_ASSERT(answered.packets > 0);
  const bool last = answered.packets == 1;
  Operation operation = last ? kReadResponseOnly : kReadResponseFirst;
  if (response.begun) operation = last ? kReadResponseLast : kReadResponseMiddle;
  if (IsAtomic(answered.message)) operation = Operation::kAtomicAcknowledge;
  const Headers headers{.opcode = core_.Opcode(operation),
                        .syndrome = kAckWithoutCredits,
                        .destination_qp = core_.attributes.destination_qp,
                        .psn = answered.psn,
                        .msn = answered.msn,
                        .original = answered.original};
  Sge piece = response.range;
  piece.length = std::min(piece.length, core_.attributes.path_mtu);
  const SendResult result = core_.Emit(
      link, core_.builder, headers, FrameKind::kMessage, piece.length, [&](MutableBytes payload) {
        return core_.environment.memory.Read(response.accessor, piece, kRemoteRead, payload.data());
      });
  if (result == SendResult::kLinkFull) return result;
  const bool unreadable = result == SendResult::kIdle;
  if (unreadable && !response.duplicate) {
    DropResponses();
    Refuse(executor_.RefuseAccess(), headers.psn);
  } else if (unreadable || last) {
    if (!responses_.PopFront().duplicate) --new_responses_;
  } else {
    response.begun = true;
    response.range.address += piece.length;
    response.range.length -= piece.length;
    answered.psn = answered.psn + 1;
    --answered.packets;
  }
  return SendResult::kMore;
}

ResponderState Responder::Export() const {
  ResponderState state{sequence_, static_cast<uint32_t>(answered_.size())};
  for (size_t i = 0; i < answered_.size(); ++i) state.answered[i] = answered_[i];
  return state;
}

void Responder::Import(const ResponderState& state) {
  sequence_ = state.sequence;
  unrepeated_ = 0;
  answered_.Clear();
  for (size_t i = 0; i < std::min(state.answered_count, kMaxReadDepth); ++i) {
    answered_.PushBack(state.answered[i]);
  }
}

}  // namespace uroce::roce
