#include "roce/transport/queue_pair.h"

#include <utility>

#include "roce/congestion/pacer.h"
#include "roce/invariant.h"
#include "roce/transport/notifier.h"

namespace uroce::roce {

using enum QpState;

namespace {

// The ACK timer starts when a frame is handed over, which is too early if a slow link or a pause
// then keeps it in the port. A wait of less than half the timeout leaves time enough, and must not
// hide a loss. Returns until when the timer must not fire.
Time TimeoutAfterLeaving(const QpCore& core) {
  const QpAttributes& attributes = core.attributes;
  if (attributes.timeout == 0) return {};
  const Time now = core.environment.now;
  const Duration timeout = TimeoutFromExponent(attributes.timeout);
  const auto after_wait = [&](Time since, Time until) {
    return until > now || until - since > timeout / 2 ? std::min(until, now) + timeout : Time();
  };
  const QpRecord& record = core.diagnostics.record();
  const Time slow_link = after_wait(record.held_since, record.held_until);
  if (attributes.path.local) return slow_link;
  const PausePeriod pause = core.environment.host.LastPause(PriorityOf(attributes.path.envelope));
  return std::max(slow_link, after_wait(pause.since, std::min(pause.until, now)));
}

}  // namespace

struct QueuePair::Pacing {
  // A QP that sends nothing is looked at this often, so that it too ends up unpaced.
  static constexpr Duration kIdleCheck = std::chrono::milliseconds(10);

  Pacer pacer;
  Timer timer{};
};

QueuePair::QueuePair(Environment& environment, Notifier& notifier, const QpConfig& config)
    : core_{environment, config},
      requester_(core_),
      executor_(core_),
      responder_(core_, executor_),
      notifier_(notifier) {}

QueuePair::~QueuePair() { Enter(kReset); }

QpAttributes QueuePair::Query() const {
  QpAttributes attributes = core_.attributes;
  attributes.send_psn = requester_.next_psn();
  attributes.receive_psn = responder_.expected_psn();
  return attributes;
}

Reason QueuePair::CheckModify(const QpAttributes& attributes, uint32_t mask) const {
  const QpState next = (mask & kAttrState) != 0 ? attributes.state : state();
  Reason refusal = CheckTransition(config().type, state(), next, mask);
  if (refusal.empty()) refusal = CheckValues(attributes, mask);
  if (refusal.empty() && next == kSqd && Draining()) refusal = Reason("not-drained");
  return refusal;
}

Reason QueuePair::Modify(const QpAttributes& attributes, uint32_t mask) {
  if (Reason refusal = CheckModify(attributes, mask); !refusal.empty()) return refusal;
  CopyAttributes(attributes, mask, core_.attributes);
  if ((mask & kAttrPath) != 0) Connect();
  if ((mask & kAttrReceivePsn) != 0) responder_.StartAt(attributes.receive_psn);
  if ((mask & kAttrSendPsn) != 0) requester_.StartAt(attributes.send_psn);
  if ((mask & kAttrState) != 0 && attributes.state != state()) {
    if (attributes.state == kError) responder_.DropResponses();
    Enter(attributes.state);
  }
  core_.diagnostics.Publish();
  Settle();
  return {};
}

Reason QueuePair::BringUp(QpAttributes attributes) {
  const QpState goal = attributes.state;
  for (const QpState next : {kInit, kRtr, kRts}) {
    if (next > goal) break;
    attributes.state = next;
    const uint32_t mask = kAttrState | RequiredAttributes(config().type, state(), next);
    if (Reason refusal = Modify(attributes, mask); !refusal.empty()) return refusal;
  }
  return {};
}

void QueuePair::FailFatally(const Reason& cause) {
  core_.diagnostics.ExplainFailure(Reason("async-error", AsyncEvent::kQpFatal).Add(cause));
  core_.Raise(AsyncEvent::kQpFatal);
  Modify({.state = kError}, kAttrState);
}

void QueuePair::Connect() {
  const QpAttributes& attributes = core_.attributes;
  core_.environment.scheduler.Remove(*this);
  core_.builder = FrameBuilder(core_.EnvelopeFor(attributes.path, attributes.destination_qp));
  core_.link = &core_.environment.host.LinkTo(attributes.path, attributes.destination_qp);
}

void QueuePair::Enter(QpState state) {
  core_.attributes.state = state;
  if (state != kSqd) core_.attributes.notify_drained = false;
  if (state == kSqe || state == kError) requester_.Flush();
  if (state == kError) {
    executor_.Flush();
    if (config().srq != nullptr) core_.Raise(AsyncEvent::kLastWqeReached);
  }
  if (state == kReset) {
    core_.environment.scheduler.Remove(*this);
    notifier_.Forget(config().number);
    pacing_.reset();
    core_.diagnostics.record().paced_rate = 0;
    requester_.Reset();
    executor_.Reset();
    responder_.StartAt(Psn());
    core_.attributes = {};
    core_.link = nullptr;
    established_ = false;
  }
}

// Acts on what the requester and the responder have noted, and queues the QP if it can send.
inline void QueuePair::Settle() {
  if (core_.failure != QpCore::Failure::kNone || core_.attributes.notify_drained) [[unlikely]] {
    ActOnNotes();
  }
  requester_.AssertInvariants();
  responder_.AssertInvariants();
  UROCE_ASSERT((state() != kSqe && state() != kError) || requester_.queue().empty());
  if (waiting_on_ == nullptr) core_.environment.scheduler.Wake(*this);
}

[[gnu::cold, gnu::noinline]] void QueuePair::ActOnNotes() {
  using Failure = QpCore::Failure;
  while (core_.failure != Failure::kNone) {
    const Failure failure = std::exchange(core_.failure, Failure::kNone);
    if (state() == kError) continue;
    if (failure == Failure::kCompletionQueue) {
      core_.diagnostics.ExplainFailure(
          Reason("async-error", AsyncEvent::kQpFatal).Add("cq-unusable"));
      core_.Raise(AsyncEvent::kQpFatal);
    }
    Enter(failure == Failure::kSendQueue ? kSqe : kError);
    core_.diagnostics.Publish();
  }
  if (core_.attributes.notify_drained && requester_.Drained()) {
    core_.attributes.notify_drained = false;
    core_.Raise(AsyncEvent::kSendQueueDrained);
  }
}

[[gnu::flatten]] int QueuePair::PostSend(const SendRequest& request, std::span<const Sge> list) {
  if (const int error = ValidateSend(request, list); error != 0) return error;
  if (send_room() == 0) return requester_.RefuseForRoom(request.id);
  requester_.queue().Push(request, list);
  if (state() == kSqe || state() == kError) requester_.Flush();
  Settle();
  return 0;
}

int QueuePair::PostReceive(uint64_t id, std::span<const Sge> list) {
  const int error = executor_.Post(id, list);
  if (state() == kError) {
    executor_.Flush();
    Settle();
  }
  return error;
}

// 9.6: what fails these checks is dropped without a word to the sender.
bool QueuePair::Accepts(const Packet& packet) {
  const QpType type = config().type;
  const bool response = packet.info().Has(kResponse);
  const Envelope& path = core_.attributes.path.envelope;
  Counter drop = Counter::kDropQpState;
  if ((ServiceOf(packet.opcode) != ServiceOf(type) ||
       type == (response ? QpType::kXrcTarget : QpType::kXrcInitiator)) &&
      packet.opcode != kCnpOpcode) {
    drop = Counter::kDropWrongService;
  } else if (state() < kRtr || state() == kError) {
    drop = Counter::kDropQpState;
  } else if ((packet.partition_key | 0x8000) != kDefaultPartitionKey) {
    drop = Counter::kDropPartitionKey;
  } else if (type != QpType::kUd && (packet.envelope.source != path.destination ||
                                     packet.envelope.destination != path.source)) {
    drop = Counter::kDropWrongAddress;
  } else {
    return true;
  }
  core_.Count(drop);
  core_.diagnostics.ExplainDrop(drop, packet);
  return false;
}

[[gnu::flatten]] void QueuePair::Receive(const Packet& packet) {
  if (!Accepts(packet)) return;
  if (packet.opcode == kCnpOpcode) return OnCnp();
  if (IsMarked(packet.envelope.traffic_class)) notifier_.OnMarked(core_, packet);
  core_.diagnostics.Count(Detail::kRxFrameBytes, kEthernetBytes + packet.datagram.size());
  core_.Count(Counter::kRxPackets);
  core_.Count(Counter::kRxPayloadBytes, packet.payload.size());
  if (packet.info().Has(kResponse)) {
    requester_.Receive(packet);
  } else {
    if (state() == kRtr && config().type != QpType::kUd && !std::exchange(established_, true)) {
      core_.Raise(AsyncEvent::kCommunicationEstablished);
    }
    responder_.Receive(packet);
  }
  Settle();
}

Link* QueuePair::NextLink() {
  if (pacing_ != nullptr && HeldByPacer()) {
    // An ACK is not paced, but may not pass the responses before it.
    return responder_.OwesReplies() && !responder_.OwesResponses() ? core_.link : nullptr;
  }
  if (responder_.OwesReplies()) return core_.link;
  const SendWork* work = requester_.NextWork();
  if (work == nullptr) return nullptr;
  if (work->path == nullptr) return core_.link;
  return &core_.environment.host.LinkTo(*work->path, work->remote_qp);
}

SendResult QueuePair::SendOne(Link& link) {
  const SendResult result = pacing_ == nullptr ? SendFromEitherHalf(link) : SendPaced(link);
  Settle();
  return result;
}

uint32_t QueuePair::SendBatch(Link& link, uint32_t most) {
  const bool may = most > 1 && requester_.MayBatch() && pacing_ == nullptr && !OwesReplies();
  return may ? requester_.SendBatch(link, most) : 0;
}

inline SendResult QueuePair::SendFromEitherHalf(Link& link) {
  // The halves take turns, so that a long read response does not hold up this side's requests.
  const bool respond =
      responder_.OwesReplies() && (responder_goes_first_ || requester_.NextWork() == nullptr);
  const SendResult result = respond ? responder_.SendOne(link) : requester_.SendOne(link);
  if (result != SendResult::kLinkFull) responder_goes_first_ = !respond;
  return result;
}

bool QueuePair::OnTimer() {
  if (const Time deadline = TimeoutAfterLeaving(core_); deadline > core_.environment.now) {
    core_.environment.timers.Set(requester_.timer(), config().number, deadline);
    return true;
  }
  const bool fired = requester_.OnTimer();
  Settle();
  return fired;
}

double QueuePair::paced_rate() const { return pacing_ != nullptr ? pacing_->pacer.rate() : 0; }

[[gnu::cold, gnu::noinline]] void QueuePair::OnCnp() {
  Environment& environment = core_.environment;
  if (environment.congestion.scheme == nullptr) return core_.Count(Counter::kCnpsIgnored);
  core_.Count(Counter::kCnpsHandled);
  AdvancePacer();
  if (pacing_ != nullptr) {
    pacing_->pacer.OnCnp(environment.now);
  } else {
    pacing_ = std::make_unique<Pacing>(Pacing{Pacer(environment.congestion, environment.now)});
    environment.pacing_timers.Set(pacing_->timer, config().number,
                                  environment.now + Pacing::kIdleCheck);
  }
  AdvancePacer();
}

void QueuePair::AdvancePacer() {
  if (pacing_ != nullptr) pacing_->pacer.OnLossReported(core_.loss_reported_at);
  if (pacing_ != nullptr && !pacing_->pacer.Advance(core_.environment.now)) pacing_.reset();
  core_.diagnostics.record().paced_rate = static_cast<uint64_t>(paced_rate());
}

// If the QP is held while it has data to send, this sets the timer that wakes it.
[[gnu::cold, gnu::noinline]] bool QueuePair::HeldByPacer() {
  AdvancePacer();
  if (pacing_ == nullptr || !pacing_->pacer.Holds()) return false;
  if (responder_.OwesResponses() || requester_.NextWork() != nullptr) {
    core_.environment.pacing_timers.Set(pacing_->timer, config().number,
                                        pacing_->pacer.NextChance());
  }
  return true;
}

[[gnu::cold, gnu::noinline]] SendResult QueuePair::SendPaced(Link& link) {
  if (HeldByPacer()) {
    return responder_.OwesResponses() ? SendResult::kIdle : responder_.SendOne(link);
  }
  const uint64_t before = core_.environment.sent_wire_bytes;
  const SendResult result = SendFromEitherHalf(link);
  if (pacing_ != nullptr && result == SendResult::kMore) {
    pacing_->pacer.OnSent(core_.environment.sent_wire_bytes - before);
  }
  return result;
}

void QueuePair::OnPacingTimer(const TimerQueue::Entry& due) {
  Environment& environment = core_.environment;
  TimerQueue& timers = environment.pacing_timers;
  if (pacing_ == nullptr || !timers.Expired(due, pacing_->timer, environment.now)) return;
  AdvancePacer();
  if (pacing_ != nullptr) {
    timers.Set(pacing_->timer, config().number, environment.now + Pacing::kIdleCheck);
  }
  environment.scheduler.Wake(*this);
}

void QueuePair::ImportResponder(const QpAttributes& attributes, const ResponderState& state) {
  core_.attributes = attributes;
  established_ = state.established;
  if (attributes.state >= kRtr && attributes.path_mtu != 0) Connect();
  responder_.Import(state);
  if (attributes.state == kError) executor_.Flush();
  Settle();
}

ResponderState QueuePair::ExportResponder() const {
  ResponderState state = responder_.Export();
  state.established = established_;
  return state;
}

}  // namespace uroce::roce
