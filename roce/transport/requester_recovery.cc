#include <algorithm>

#include "roce/invariant.h"
#include "roce/transport/requester.h"

namespace uroce::roce {
namespace {

// How often one gap in the responses is asked for again before the timer has to do it.
constexpr uint8_t kMaxGapRetries = 4;

}  // namespace

void Requester::Receive(const Packet& response) {
  // 9.7.6.1: an answer to what is already acknowledged, or was never sent, is dropped.
  const int32_t ahead = response.psn.Since(Psn(unacked_));
  if (ahead < 0 || unacked_ + ahead >= sent_) return;
  const uint64_t position = unacked_ + ahead;

  const bool is_data = response.info().message != Message::kAcknowledge;
  const AckKind kind = is_data ? AckKind::kAck : AckKindOf(response.syndrome);
  if (kind == AckKind::kReserved) return;
  // Every response acknowledges the requests before it.
  const bool complete = AcknowledgeBefore(position + (!is_data && kind == AckKind::kAck ? 1 : 0));
  if (core_.failure != QpCore::Failure::kNone) return;
  if (!complete) return OnMissingResponse(position, is_data);
  if (is_data) return OnResponseData(response);
  if (kind == AckKind::kRnrNak) return OnRnrNak(response);
  if (kind == AckKind::kNak) return OnNak(response);
}

// Returns false on reaching a request that only its own response can complete.
bool Requester::AcknowledgeBefore(uint64_t end) {
  const uint64_t before = unacked_;
  bool complete = true;
  while (complete && unacked_ < end && core_.failure == QpCore::Failure::kNone) {
    const SendWork& work = queue_[queue_.head()];
    complete = !work.info->awaits_response;
    if (complete) Advance(std::min(end, work.end_packet()));
  }
  if (unacked_ != before) OnAdvanced();
  return complete;
}

void Requester::Advance(uint64_t end) {
  UROCE_ASSERT(!Drained() && unacked_ < end && end <= sent_);
  const uint64_t payload =
      std::min<uint64_t>(queue_[queue_.head()].length, core_.attributes.path_mtu);
  largest_answered_payload_ = std::max(largest_answered_payload_, static_cast<int32_t>(payload));
  unacked_ = end;
  Retire();
}

void Requester::OnAdvanced() {
  next_ = std::max(next_, unacked_);
  retries_used_ = rnr_retries_used_ = gap_retries_ = 0;
  waiting_after_rnr_ = false;
  if (share_.joined()) core_.environment.windows.OnAcknowledged(share_, unacked_);
  RestartAckTimer();
}

[[gnu::cold, gnu::noinline]] void Requester::OnNak(const Packet& response) {
  const uint32_t peer = core_.attributes.destination_qp;
  const auto fail = [this](WorkStatus status, Reason cause) {
    FailHead(status, cause.Add(core_.diagnostics.PeersFailure()));
  };
  switch (static_cast<NakCode>(response.syndrome & 0x1F)) {
    case NakCode::kSequence:
      core_.Count(Counter::kSequenceNaksReceived);
      core_.loss_reported_at = core_.environment.now;
      // A responder sends one NAK for a gap, so a second is a copy.
      if (gap_retries_ > 0 || waiting_after_rnr_) return;
      gap_retries_ = 1;
      return Retry();
    case NakCode::kInvalidRequest:
      return fail(WorkStatus::kRemoteInvalidRequest, Reason("peer-refused-request", peer));
    case NakCode::kRemoteAccess: {
      const SendWork& work = queue_[queue_.head()];
      const bool invalidates = work.opcode == SendOpcode::kSendInvalidate;
      return fail(
          WorkStatus::kRemoteAccess,
          Reason("peer-refused-rkey", peer, invalidates ? work.immediate_or_key : work.rkey));
    }
    case NakCode::kRemoteOperation:
      return fail(WorkStatus::kRemoteOperation, Reason("peer-buffer-unusable", peer));
  }
  fail(WorkStatus::kBadResponse, Reason("reserved-nak", peer, response.syndrome & 0x1F));
}

[[gnu::cold, gnu::noinline]] void Requester::OnRnrNak(const Packet& response) {
  if (waiting_after_rnr_) return;
  core_.Count(Counter::kRnrNaksReceived);
  const uint32_t peer = core_.attributes.destination_qp;
  queue_.account().Tell(&WorkWatcher::OnNoReceive, peer);
  const uint8_t allowed = core_.attributes.rnr_retry;
  if (allowed != kInfiniteRnrRetry && rnr_retries_used_++ >= allowed) {
    return FailHead(WorkStatus::kRnrRetryExceeded,
                    Reason("peer-has-no-receive/failed", peer, allowed));
  }
  if (allowed == kInfiniteRnrRetry &&
      rnr_stall_.HasJustBecomeLong(response.psn, core_.environment.now)) {
    const SendWork& work = queue_[queue_.head()];
    core_.Explain(
        Reason("send-stalled", work.opcode, work.length, work.id, Stall::kPatience.count())
            .Add("peer-has-no-receive/waiting", peer, allowed));
  }
  retries_used_ = gap_retries_ = 0;
  Rewind();
  waiting_after_rnr_ = true;
  SetTimer(core_.environment.now + RnrDelay(response.syndrome));
}

// 9.7.6.1.2: a response past one that is still awaited is an implied NAK.
[[gnu::cold, gnu::noinline]] void Requester::OnMissingResponse(uint64_t seen, bool is_data) {
  // More of the same stream is no news. A stream that has started over, and again lacks its
  // beginning, is.
  const bool started_over = is_data && seen <= last_seen_past_gap_;
  if (is_data || gap_retries_ == 0) last_seen_past_gap_ = is_data ? seen : 0;
  if (waiting_after_rnr_) return;
  if (gap_retries_ == 0) {
    core_.diagnostics.Count(Detail::kImpliedNaks);
    gap_retries_ = 1;
    Retry();
  } else if (started_over && gap_retries_ < kMaxGapRetries) {
    // Reordering looks the same, so this does not count against retry_cnt.
    ++gap_retries_;
    Rewind();
  }
}

void Requester::OnResponseData(const Packet& response) {
  const SendWork& work = queue_[queue_.head()];
  const bool is_read = work.opcode == SendOpcode::kRead;
  const bool is_atomic =
      work.opcode == SendOpcode::kCompareSwap || work.opcode == SendOpcode::kFetchAdd;
  const Message expected = is_atomic ? Message::kAtomicAcknowledge : Message::kReadResponse;
  if (!work.info->awaits_response || response.info().message != expected) {
    return FailHead(WorkStatus::kBadResponse, Reason("wrong-response", response.opcode));
  }
  const uint32_t mtu = core_.attributes.path_mtu;
  const uint64_t offset = (unacked_ - work.first_packet) * mtu;
  const uint64_t size = is_read ? std::min<uint64_t>(mtu, work.length - offset) : 0;
  const bool last = unacked_ + 1 == work.EndOfStretch(unacked_);
  if (response.payload.size() != size || response.info().Has(kLast) != last) {
    return FailHead(WorkStatus::kBadResponse, Reason("path-mtu-differs/response", response.opcode,
                                                     response.payload.size(), size, mtu));
  }

  const Bytes data = is_atomic ? Bytes(reinterpret_cast<const uint8_t*>(&response.original),
                                       sizeof response.original)
                               : response.payload;
  Memory& memory = core_.environment.memory;
  if (!memory.Scatter(core_.accessor(), queue_.SgesOf(queue_.head()), offset, data)) {
    return FailHead(WorkStatus::kLocalProtection, memory.LastFault());
  }
  // Retire() counts a read's last request.
  const bool more_requests = last && unacked_ + 1 < work.end_packet();
  Advance(unacked_ + 1);
  if (more_requests) {
    --awaited_responses_;
    PublishUnanswered();
  }
  OnAdvanced();
}

bool Requester::OnTimer() {
  if (waiting_after_rnr_) {
    waiting_after_rnr_ = false;
    SetTimer(kNever);
    return true;
  }
  if (!core_.link->PeerHasCaughtUp(timer_started_)) return false;
  core_.Count(Counter::kAckTimeouts);
  gap_retries_ = 0;
  Retry();
  return true;
}

void Requester::Retry() {
  if (retries_used_++ >= core_.attributes.retry_count) {
    return FailHead(WorkStatus::kRetryExceeded, CauseOfSilence());
  }
  // A peer that stays silent is gone rather than overrun.
  if (retries_used_ == 1) core_.environment.windows.OnLoss(share_);
  Rewind();
}

void Requester::Rewind() {
  sending_ = queue_.head();
  next_ = solicited_ = unacked_;
  core_.environment.windows.GiveUp(share_);
  SetTimer(kNever);
}

void Requester::RestartAckTimer() {
  const uint8_t timeout = core_.attributes.timeout;
  timer_started_ = core_.environment.now;
  SetTimer(AwaitsAcks() && timeout != 0 ? timer_started_ + TimeoutFromExponent(timeout) : kNever);
}

void Requester::SetTimer(Time deadline) {
  core_.environment.timers.Set(timer_, core_.config.number, deadline);
}

[[gnu::cold, gnu::noinline]] Reason Requester::CauseOfSilence() {
  const QpAttributes& attributes = core_.attributes;
  Reason reason("peer-silent", attributes.destination_qp, attributes.path.envelope.destination,
                Psn(unacked_).value(), retries_used_);
  if (const Reason cause = core_.diagnostics.WhyPeerIsSilent(); !cause.empty()) {
    return reason.Add(cause);
  }
  const auto payload =
      static_cast<int32_t>(std::min<uint64_t>(queue_[queue_.head()].length, attributes.path_mtu));
  // A packet that this port cannot carry has never left it.
  const uint32_t port_mtu = attributes.path.datagram_mtu;
  if (port_mtu != 0 && payload > int64_t{port_mtu}) {
    return reason.Add("above-active-mtu", payload, port_mtu);
  }
  if (attributes.path.local || payload <= std::max(largest_answered_payload_, kSafePayload)) {
    return reason;
  }
  if (largest_answered_payload_ >= 0) {
    reason.Add("large-packets-unanswered/only", largest_answered_payload_, payload);
  } else {
    reason.Add("large-packets-unanswered", payload);
  }
  return reason.Add("maybe-no-jumbo-frames");
}

}  // namespace uroce::roce
