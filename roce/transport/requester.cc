#include "roce/transport/requester.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "roce/invariant.h"

namespace uroce::roce {
namespace {

// A Q_Key with this bit set in a work request means "the QP's own".
constexpr uint32_t kUseOwnQueueKey = 1U << 31;

constexpr uint64_t kMostStretches = 16;

bool IsAtomic(SendOpcode opcode) {
  return opcode == SendOpcode::kCompareSwap || opcode == SendOpcode::kFetchAdd;
}

// The one that is being sent, and those near it that no fence holds back.
uint32_t ReadsThatMayGo(SendQueue& queue, uint64_t sending) {
  uint32_t reads = 0;
  const uint64_t end = std::min(queue.tail(), sending + kMaxReadDepth);
  for (uint64_t index = sending - std::min<uint64_t>(sending - queue.head(), kMaxReadDepth);
       index < end && (index <= sending || (queue[index].flags & kFence) == 0); ++index) {
    reads += queue[index].info->awaits_response;
  }
  return reads;
}

}  // namespace

bool CanSend(QpType type, SendOpcode opcode) {
  const SendOpcodeInfo& info = InfoOf(opcode);
  switch (type) {
    case QpType::kUd:
      return opcode == SendOpcode::kSend || opcode == SendOpcode::kSendImmediate ||
             opcode == SendOpcode::kInvalid;
    case QpType::kUc:
      return info.local || (info.carries_data && opcode != SendOpcode::kSendInvalidate);
    case QpType::kXrcTarget:
      return false;
    default:
      return !info.name.empty();
  }
}

bool Requester::TakesSends() const {
  return core_.attributes.state >= QpState::kRts || core_.environment.quirks.holds_early_sends;
}

int Requester::Validate(const SendRequest& request, std::span<const Sge> list) const {
  const QpType type = core_.config.type;
  const bool sendable = TakesSends() && CanSend(type, request.opcode) &&
                        (type != QpType::kUd || request.path != nullptr);
  const int error = sendable ? queue_.CheckList(request, list) : EINVAL;
  if (error != 0) [[unlikely]] {
    core_.Explain(Reason("send-refused", request.id).Add(CauseOfRefusal(request, list)));
  }
  return error;
}

[[gnu::cold, gnu::noinline]] Reason Requester::CauseOfRefusal(const SendRequest& request,
                                                              std::span<const Sge> list) const {
  const QpType type = core_.config.type;
  const SendQueueConfig& limits = core_.config.send;
  const SendOpcodeInfo& info = InfoOf(request.opcode);
  if (!TakesSends()) return Reason("wrong-state/send", core_.attributes.state);
  if (info.name.empty()) return Reason("unknown-operation", request.opcode);
  if (!CanSend(type, request.opcode)) return Reason("operation-not-for-type", type, request.opcode);
  if (type == QpType::kUd && request.path == nullptr) return Reason("no-address-handle");
  if (list.size() > limits.max_sge)
    return Reason("too-many-sges/send", list.size(), limits.max_sge);
  if (!info.carries_data) return Reason("inline-not-allowed", request.opcode);
  return Reason("inline-too-long", TotalLength(list), limits.max_inline);
}

[[gnu::cold, gnu::noinline]] int Requester::RefuseForRoom(uint64_t first_id, size_t requests) {
  // Programs may try again and again until there is room.
  if (std::exchange(explained_full_queue_, true)) return ENOMEM;
  const uint32_t depth = core_.config.send.depth;
  const uint32_t taken = depth - queue_.room();
  const uint64_t unfinished = queue_.tail() - queue_.head();
  Reason reason = requests > 1 ? Reason("send-refused/batch", first_id, requests - 1)
                               : Reason("send-refused", first_id);
  core_.Explain(reason.Add("send-queue-full", depth, unfinished, taken - unfinished - unreported_,
                           unreported_));
  return ENOMEM;
}

void Requester::StartAt(Psn psn) {
  unacked_ = next_ = sent_ = assigned_ = solicited_ = psn.value();
}

[[gnu::cold, gnu::noinline]] void Requester::Flush() {
  while (!queue_.empty()) {
    core_.diagnostics.OnFlushed(true, queue_[queue_.head()].id);
    CompleteHead(WorkStatus::kFlushed);
  }
  sending_ = unstarted_ = queue_.head();
  unacked_ = next_ = solicited_ = assigned_ = sent_;
  awaited_responses_ = 0;
  retries_used_ = rnr_retries_used_ = gap_retries_ = 0;
  waiting_after_rnr_ = false;
  core_.environment.windows.Leave(share_);
  SetTimer(kNever);
}

void Requester::Reset() {
  if (core_.config.send_cq != nullptr) core_.config.send_cq->Purge(queue_.account());
  queue_.Clear();
  Flush();
  StartAt(Psn());
  unreported_ = 0;
  largest_answered_payload_ = -1;
  rnr_stall_ = {};
}

bool Requester::MayStart(const SendWork& work) const {
  if (core_.attributes.state != QpState::kRts) return false;
  if ((work.flags & kFence) != 0) {
    // 10.6.5.1: a fenced invalidation waits for everything, other requests for reads and atomics.
    if (work.opcode == SendOpcode::kLocalInvalidate ? !Drained() : awaited_responses_ > 0) {
      return false;
    }
  }
  return !work.info->awaits_response || HasReadDepthLeft();
}

// As on hardware, a read depth of 0 behaves as 1.
bool Requester::HasReadDepthLeft() const {
  return awaited_responses_ < std::max<uint32_t>(core_.attributes.read_depth, 1);
}

SendWork* Requester::NextWork() {
  if (sending_ == queue_.tail() || waiting_after_rnr_) return nullptr;
  SendWork& work = queue_[sending_];
  if (sending_ == unstarted_) return MayStart(work) ? &work : nullptr;
  if (work.status != WorkStatus::kSuccess) return nullptr;
  // A read's responses have PSNs too, which must stay within half of the PSN space.
  if (work.info->awaits_response && work.end_packet() - unacked_ > Psn::kSpace / 2) return nullptr;
  if (work.stretch != 0) return MayContinue(work) ? &work : nullptr;
  return work.info->awaits_response || next_ - unacked_ < core_.config.window ? &work : nullptr;
}

// For a request that goes in stretches.
[[gnu::noinline]] bool Requester::MayContinue(const SendWork& work) {
  const bool new_read = work.info->awaits_response && next_ == sent_ && next_ > work.first_packet;
  // A program may claim more depth than its peer serves, and never use it. So no more requests are
  // in flight than its reads would make if each went whole.
  if (new_read && (!HasReadDepthLeft() || awaited_responses_ >= ReadsThatMayGo(queue_, sending_))) {
    return false;
  }
  const uint64_t end = work.EndOfStretch(next_);
  // The rest of the peer's window is left to the other QPs.
  if (end - unacked_ > kMostStretches * work.stretch) return false;
  return end <= share_.end() || WindowsJoined().Ask(share_, next_, end);
}

PeerWindows& Requester::WindowsJoined() {
  PeerWindows& windows = core_.environment.windows;
  if (!share_.joined()) {
    windows.Join(share_, core_.attributes.path.envelope.destination, core_.config.number,
                 core_.attributes.path_mtu);
  }
  return windows;
}

SendResult Requester::SendOne(Link& link) {
  SendWork* work = NextWork();
  if (work == nullptr) return SendResult::kIdle;
  if (work->path != nullptr &&
      &core_.environment.host.LinkTo(*work->path, work->remote_qp) != &link) {
    return SendResult::kIdle;
  }
  if (sending_ == unstarted_) {
    Start(*work);
    if (NextWork() == nullptr) {
      Retire();
      return SendResult::kIdle;
    }
  }
  SendResult result = SendResult::kMore;
  if (next_ < work->end_packet()) result = SendPacket(link, *work);
  if (next_ >= work->end_packet()) {
    queue_.account().Tell(&WorkWatcher::OnSent, sending_);
    ++sending_;
  }
  Retire();
  return result;
}

void Requester::Start(SendWork& work) {
  ++unstarted_;
  if (work.opcode == SendOpcode::kAtomicWrite) work.length = kAtomicBytes;
  if (work.opcode == SendOpcode::kFlush) work.length = work.flush_length;
  work.first_packet = assigned_;
  work.packets = work.stretch = 0;
  CheckLocally(work);
  if (work.status != WorkStatus::kSuccess || work.info->local) return;
  const bool segmented =
      work.path == nullptr && (work.info->carries_data || work.opcode == SendOpcode::kRead);
  work.packets =
      segmented ? PacketsFor(static_cast<uint32_t>(work.length), core_.attributes.path_mtu) : 1;
  assigned_ += work.packets;
  if (core_.environment.windows.enabled() && IsReliable(core_.config.type)) {
    work.stretch = PeerWindows::StretchFor(core_.attributes.path_mtu);
  }
  if (!work.info->awaits_response) return;
  ++awaited_responses_;
  PublishUnanswered();
}

// A local responder tells from this whether the QP has more reads in flight than it serves.
void Requester::PublishUnanswered() const {
  StoreShared(core_.diagnostics.record().first_unanswered, Psn(unacked_).value());
}

[[gnu::cold, gnu::noinline]] void Requester::FailInvalid(SendWork& work) {
  const QpType type = core_.config.type;
  work.opcode = static_cast<SendOpcode>(work.immediate_or_key);
  if (const auto status = static_cast<WorkStatus>(work.rkey); status != WorkStatus::kSuccess) {
    const std::string spec = "status=" + std::string(NameOf(status));
    return MarkFailed(work, status, Reason("fault-struck", std::string_view(spec)));
  }
  MarkFailed(work, WorkStatus::kLocalQpOperation,
             CanSend(type, work.opcode) ? Reason("address-handle-of-other-pd")
                                        : Reason("operation-not-for-type", type, work.opcode));
}

// Carries out a local operation, or checks what can be checked before the first packet.
void Requester::CheckLocally(SendWork& work) {
  Memory& memory = core_.environment.memory;
  if (work.info->local) {
    if (work.opcode == SendOpcode::kInvalid) return FailInvalid(work);
    Reason refusal = work.opcode == SendOpcode::kBindWindow
                         ? memory.keys().Bind(core_.accessor(), work.binding)
                         : memory.keys().Invalidate(core_.accessor(), work.immediate_or_key);
    if (refusal.empty()) return;
    const uint32_t key =
        work.opcode == SendOpcode::kBindWindow ? work.binding.window_key : work.immediate_or_key;
    return MarkFailed(work, WorkStatus::kWindowBind, refusal.Add("window-key", key));
  }
  const uint32_t most = work.path != nullptr ? work.path->datagram_mtu : kMaxMessageBytes;
  if (work.length > most && work.opcode != SendOpcode::kFlush) {
    return MarkFailed(work, WorkStatus::kLocalLength, Reason("message-too-long", most));
  }
  if (IsAtomic(work.opcode) && work.length != kAtomicBytes) {
    return MarkFailed(work, WorkStatus::kLocalLength, Reason("atomic-buffer-size"));
  }
  if (!work.info->carries_data) return;
  // A single packet is checked as it is filled, which is early enough.
  if (work.length <= core_.attributes.path_mtu && memory.watcher() == nullptr) return;
  for (const Sge& sge : queue_.SgesOf(sending_)) {
    if (!memory.Check(core_.accessor(), sge, kLocalRead)) {
      return MarkFailed(work, WorkStatus::kLocalProtection, memory.LastFault());
    }
  }
}

Headers Requester::HeadersFor(const SendWork& work, uint32_t index) const {
  const SendOpcodeInfo& info = *work.info;
  const QpAttributes& attributes = core_.attributes;
  const bool first = index == 0 || info.awaits_response;
  const bool last = index + 1 == work.packets || info.awaits_response;
  // A read that is sent again asks only for what is still missing.
  const uint32_t skipped = index * attributes.path_mtu;
  const uint64_t end = work.EndOfStretch(next_);
  const uint64_t length = info.awaits_response && end < work.end_packet()
                              ? (end - next_) * attributes.path_mtu
                              : work.length - skipped;
  const bool consumes_receive = info.carries_data && work.opcode != SendOpcode::kWrite;
  return {
      .opcode =
          core_.Opcode(first ? (last ? info.only : info.first) : (last ? info.last : info.middle)),
      .solicited = last && consumes_receive && (work.flags & kSolicited) != 0,
      .ack_request =
          IsReliable(core_.config.type) &&
          (last || next_ + 1 == end || index % kAckRequestInterval == kAckRequestInterval - 1),
      .destination_qp = work.path != nullptr ? work.remote_qp : attributes.destination_qp,
      .psn = Psn(next_),
      .queue_key = (work.queue_key & kUseOwnQueueKey) != 0 ? attributes.queue_key : work.queue_key,
      .source_qp = core_.config.number,
      .xrc_srq = work.xrc_srq,
      .flush = work.flush,
      .address = work.remote_address + skipped,
      .rkey = work.rkey,
      .length = static_cast<uint32_t>(length),
      .swap_or_add = work.swap_or_add,
      .compare = work.compare,
      .immediate = work.immediate_or_key,
      .invalidate_key = work.immediate_or_key};
}

FrameKind Requester::KindOf(const SendWork& work) {
  if (work.path != nullptr) return FrameKind::kDatagram;
  const bool one_sided = work.opcode == SendOpcode::kWrite || work.info->awaits_response;
  return one_sided ? FrameKind::kOneSided : FrameKind::kMessage;
}

bool Requester::FetchPayload(uint64_t index, const Accessor& accessor, uint64_t offset,
                             MutableBytes payload) {
  if ((queue_[index].flags & kInline) == 0) {
    return core_.environment.memory.Gather(accessor, queue_.SgesOf(index), offset, payload);
  }
  std::copy_n(queue_.InlineDataOf(index) + offset, payload.size(), payload.data());
  return true;
}

SendResult Requester::SendPacket(Link& link, SendWork& work) {
  UROCE_ASSERT(work.first_packet <= next_ && next_ < work.end_packet());
  const auto index = static_cast<uint32_t>(next_ - work.first_packet);
  const Headers headers = HeadersFor(work, index);
  const uint32_t mtu = work.path != nullptr ? work.path->datagram_mtu : core_.attributes.path_mtu;
  const uint64_t offset = uint64_t{index} * mtu;
  const size_t size =
      headers.info().Has(kPayload) ? std::min<uint64_t>(mtu, work.length - offset) : 0;

  Memory& memory = core_.environment.memory;
  const auto fill = [&](MutableBytes payload) {
    if (work.opcode == SendOpcode::kAtomicWrite) {
      StoreRaw(payload.data(), work.swap_or_add);
    } else if (!FetchPayload(sending_, core_.accessor(), offset, payload)) {
      MarkFailed(work, WorkStatus::kLocalProtection, memory.LastFault());
      return false;
    }
    return true;
  };
  if (work.path != nullptr)
    core_.builder = FrameBuilder(core_.EnvelopeFor(*work.path, work.remote_qp));
  const SendResult result = core_.Emit(link, core_.builder, headers, KindOf(work), size, fill);
  if (result == SendResult::kMore) AfterPacket(work, headers.ack_request);
  return result;
}

void Requester::AfterPacket(const SendWork& work, bool wants_response) {
  if (next_ < sent_) core_.Count(Counter::kRetransmittedPackets);
  // Start() has counted a read's first request.
  if (work.info->awaits_response && next_ == sent_ && next_ > work.first_packet) {
    ++awaited_responses_;
  }
  next_ = work.info->awaits_response ? work.EndOfStretch(next_) : next_ + 1;
  sent_ = std::max(sent_, next_);
  if (!IsReliable(core_.config.type)) {
    unacked_ = next_;
    work.path != nullptr ? core_.diagnostics.OnSentUnreliably(*work.path, work.remote_qp)
                         : core_.diagnostics.OnSentUnreliably(core_.attributes.path,
                                                              core_.attributes.destination_qp);
  }
  if (!wants_response) return;
  const bool was_waiting = AwaitsAcks();
  solicited_ = next_;
  if (!was_waiting) RestartAckTimer();
}

// Completes, in order, the requests that are acknowledged or have failed.
void Requester::Retire() {
  while (!Drained() && core_.failure == QpCore::Failure::kNone) {
    const SendWork& work = queue_[queue_.head()];
    if (work.status != WorkStatus::kSuccess) {
      core_.Fail(IsReliable(core_.config.type) ? QpCore::Failure::kWholeQp
                                               : QpCore::Failure::kSendQueue);
    } else if (unacked_ < work.end_packet()) {
      break;
    } else if (work.info->awaits_response) {
      --awaited_responses_;
      PublishUnanswered();
    }
    CompleteHead(work.status);
  }
  sending_ = std::max(sending_, queue_.head());
}

void Requester::CompleteHead(WorkStatus status) {
  // Only a flush may end a request that has not begun.
  UROCE_ASSERT(status == WorkStatus::kFlushed || !Drained());
  const SendWork& work = queue_[queue_.head()];
  ++unreported_;
  if (status != WorkStatus::kSuccess || (work.flags & kSignaled) != 0 || core_.config.signal_all) {
    core_.Complete(*core_.config.send_cq, {.id = work.id,
                                           .status = status,
                                           .kind = work.info->completion,
                                           .length = static_cast<uint32_t>(work.length),
                                           .freed_slots = std::exchange(unreported_, 0),
                                           .account = &queue_.account()});
  }
  queue_.PopHead();
}

// The request completes with that status once all before it have completed.
[[gnu::cold, gnu::noinline]] void Requester::MarkFailed(SendWork& work, WorkStatus status,
                                                        const Reason& cause) {
  work.status = status;
  QpDiagnostics& diagnostics = core_.diagnostics;
  diagnostics.Count(Detail::kSendErrors);
  if (status == WorkStatus::kRetryExceeded) diagnostics.Count(Detail::kRetriesExceeded);
  if (status == WorkStatus::kRnrRetryExceeded) diagnostics.Count(Detail::kRnrRetriesExceeded);
  if (status == WorkStatus::kRemoteAccess) diagnostics.Count(Detail::kRefusedForAccess);
  if (status == WorkStatus::kRemoteInvalidRequest) diagnostics.Count(Detail::kRefusedAsInvalid);
  Reason reason = work.info->local
                      ? Reason("send-failed/local", status, work.opcode, work.id)
                      : Reason("send-failed", status, work.opcode, work.length, work.id);
  diagnostics.ExplainFailure(reason.Add(cause));
}

[[gnu::cold, gnu::noinline]] void Requester::FailHead(WorkStatus status, const Reason& cause) {
  MarkFailed(queue_[queue_.head()], status, cause);
  Retire();
}

}  // namespace uroce::roce
