#include "pmd/engine/xrc_targets.h"

#include <algorithm>

#include "pmd/ipc/control/explanations.h"
#include "roce/explain/describe.h"
#include "roce/limits.h"

namespace uroce::pmd {
namespace {

constexpr size_t kMaxWaitingRequests = 4 * roce::kMaxUnackedPackets;

uint32_t NumberOf(const XrcTargets::Target& target) { return target.qp->config().number; }

// What a process sends is raw bytes, which need not be values of their types.
bool IsWellFormed(const bool& flag) { return BodyBytes(flag)[0] <= 1; }
bool IsWellFormed(roce::Psn psn) { return psn.value() < roce::Psn::kSpace; }

bool IsWellFormed(const roce::QpAttributes& attributes) {
  return IsWellFormed(attributes.notify_drained) && IsWellFormed(attributes.path.local) &&
         IsWellFormed(attributes.receive_psn) && IsWellFormed(attributes.send_psn);
}

bool IsWellFormed(const roce::ResponderState& state) {
  const auto is_answer = [](const roce::Answered& answered) {
    return IsWellFormed(answered.psn) &&
           (answered.packets == 1 || answered.message == roce::Message::kRead);
  };
  return IsWellFormed(state.established) && IsWellFormed(state.sequence.nak_sent) &&
         IsWellFormed(state.sequence.expected) && state.answered_count <= state.answered.size() &&
         std::all_of(state.answered.begin(), state.answered.begin() + state.answered_count,
                     is_answer);
}

}  // namespace

XrcTargets::XrcTargets(ProcessTable& processes, Downlinks& downlinks, OwnFrames& own_frames,
                       roce::Counters& counters)
    : processes_(processes),
      downlinks_(downlinks),
      own_frames_(own_frames),
      counters_(counters),
      adapter_(*this, dma_, counters, 0) {}

XrcTargets::Target* XrcTargets::Find(uint32_t qp) {
  const auto found = targets_.find(qp);
  return found == targets_.end() ? nullptr : &found->second;
}

XrcTargets::Target& XrcTargets::Create(uint32_t qp, uint32_t domain) {
  Target& target = targets_[qp];
  target.qp = &adapter_.CreateQp(
      {.number = qp, .type = roce::QpType::kXrcTarget, .xrc_domain = domain, .owner = &target});
  return target;
}

void XrcTargets::Destroy(Target& target) {
  Revoke(target);
  const uint32_t qp = NumberOf(target);
  adapter_.DestroyQp(qp);
  targets_.erase(qp);
}

roce::Reason XrcTargets::Modify(Target& target, const roce::QpAttributes& attributes,
                                uint32_t mask) {
  if (!IsWellFormed(attributes)) return roce::Reason("attributes-malformed");
  const roce::Reason refusal = target.qp->Modify(attributes, mask);
  if (!refusal.empty()) return refusal;
  // The holder's attributes are out of date now.
  target.qp->state() == roce::QpState::kReset ? Revoke(target) : Recall(target);
  downlinks_.Publish();
  return {};
}

void XrcTargets::OnRequest(const roce::Packet& request, roce::Bytes frame) {
  Target& target = targets_.at(request.destination_qp);
  if (target.waiting.empty() && TryDispatch(target, request, frame)) return;
  if (target.waiting.size() == kMaxWaitingRequests) {
    return counters_.Add(roce::Counter::kDropQueueFull);
  }
  target.waiting.emplace_back(frame.begin(), frame.end());
}

// Returns false if the request has to wait for the target to come back.
bool XrcTargets::TryDispatch(Target& target, const roce::Packet& request, roce::Bytes frame) {
  const roce::QpState state = target.qp->state();
  const auto srq = request.info().Has(roce::kXrcEth) ? srqs_.find(request.xrc_srq) : srqs_.end();
  const bool servable = state >= roce::QpState::kRtr && state != roce::QpState::kError &&
                        srq != srqs_.end() && srq->second.domain == target.qp->config().xrc_domain;
  const ProcessId server = servable ? srq->second.owner : kEngineId;
  if (target.holder != kEngineId && (target.holder != server || target.recalled)) {
    Recall(target);
    return false;
  }
  if (server == kEngineId) {
    adapter_.Receive(request);
    adapter_.Transmit();
    return true;
  }
  if (target.holder != server) Lend(target, server);
  downlinks_.DeliverFrame({server}, {.bytes = frame}, request);
  return true;
}

void XrcTargets::Lend(Target& target, ProcessId borrower) {
  target.holder = borrower;
  target.borrowers.insert(borrower);
  target.last_answer.reset();
  XrcLease lease{++target.serial, target.qp->config().xrc_domain, target.qp->Query(),
                 target.qp->ExportResponder()};
  // Replies from all borrowers pass through the engine, which keeps them in order.
  lease.attributes.path.local = false;
  Tell(borrower, target, RecordKind::kXrcLend, BodyBytes(lease));
}

void XrcTargets::Recall(Target& target) {
  if (target.holder == kEngineId || std::exchange(target.recalled, true)) return;
  Tell(target.holder, target, RecordKind::kXrcRecall);
}

void XrcTargets::TakeBack(Target& target, const roce::ResponderState& state) {
  target.qp->ImportResponder(target.qp->Query(), state);
  target.holder = kEngineId;
  target.recalled = false;
  while (!target.waiting.empty()) {
    const std::vector<uint8_t>& frame = target.waiting.front();
    // Its sender may have changed it between the switch's look and our copy.
    roce::Packet request;
    const bool sound = roce::ParseFrame(frame, request) == roce::ParseResult::kOk &&
                       request.destination_qp == NumberOf(target);
    if (sound && !TryDispatch(target, request, frame)) break;
    target.waiting.pop_front();
  }
}

// Ends a lease without waiting for the holder, whose state no longer matters.
void XrcTargets::Revoke(Target& target) {
  for (const ProcessId borrower : target.borrowers) Tell(borrower, target, RecordKind::kXrcForget);
  downlinks_.Publish();
  target.borrowers.clear();
  target.waiting.clear();
  target.holder = kEngineId;
  target.recalled = false;
}

void XrcTargets::OnResponse(uint32_t qp, const roce::Packet& response) {
  Target* target = Find(qp);
  if (target == nullptr || !response.info().Has(roce::kLast) ||
      roce::AckKindOf(response.syndrome) != roce::AckKind::kAck) {
    return;
  }
  const roce::Psn expected =
      target->last_answer ? target->last_answer->expected : target->qp->Query().receive_psn;
  if (response.psn.Since(expected) >= 0) target->last_answer = {response.psn + 1, response.msn};
}

void XrcTargets::OnRecord(ProcessId from, const Record& record) {
  Target* target = Find(record.tag);
  if (target == nullptr || target->holder != from) return;
  if (record.kind == RecordKind::kXrcEvent) {
    const std::optional<roce::AsyncEvent> event = record.As<roce::AsyncEvent>();
    if (!event) return;
    // Whoever hears of an error finds the QP in the error state.
    if (*event != roce::AsyncEvent::kCommunicationEstablished) {
      target->qp->Modify({.state = roce::QpState::kError}, roce::kAttrState);
    }
    return Raise(*event, target);
  }
  const std::optional<XrcLease> lease = record.As<XrcLease>();
  if (record.kind != RecordKind::kXrcReturn || !lease || lease->serial != target->serial) return;
  // Without its state the target cannot go on, but it must not stay lent either.
  const bool sound = IsWellFormed(lease->responder);
  if (!sound || lease->attributes.state == roce::QpState::kError) {
    target->qp->Modify({.state = roce::QpState::kError}, roce::kAttrState);
  }
  TakeBack(*target, sound ? lease->responder : target->qp->ExportResponder());
}

void XrcTargets::OnProcessGone(ProcessId id) {
  std::erase_if(srqs_, [id](const auto& srq) { return srq.second.owner == id; });
  for (auto& [qp, target] : targets_) {
    target.borrowers.erase(id);
    if (target.holder != id) continue;
    roce::ResponderState state = target.qp->ExportResponder();
    state.sequence = target.last_answer.value_or(state.sequence);
    state.established = true;
    TakeBack(target, state);
  }
  downlinks_.Publish();
}

void XrcTargets::Tell(ProcessId process, const Target& target, RecordKind kind, roce::Bytes body) {
  downlinks_.Deliver({process}, {kind, NumberOf(target), body});
}

void XrcTargets::Raise(roce::AsyncEvent event, void* owner) {
  const Target& target = *static_cast<Target*>(owner);
  const auto& handles = target.handles;
  for (auto next = handles.begin(); next != handles.end(); next = handles.upper_bound(*next)) {
    if (!last_reason_.empty()) processes_.Find(*next)->Notify(Remark{}, last_reason_);
    processes_.Find(*next)->Notify(XrcTargetEvent{NumberOf(target), event});
  }
  last_reason_.clear();
}

// The event that follows says whose QP it is.
void XrcTargets::Explain(uint32_t qp, const roce::Reason& reason) {
  last_reason_ = Pack(ExplanationOf(qp, reason));
}

void XrcTargets::Commit(size_t bytes, roce::FrameKind /*kind*/, uint32_t source_qp) {
  own_frames_.Send({frame_.data(), bytes}, source_qp);
}

}  // namespace uroce::pmd
