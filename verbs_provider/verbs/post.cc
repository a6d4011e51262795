#include "verbs_provider/verbs/post.h"

#include <endian.h>

#include "roce/explain/describe.h"
#include "verbs_provider/verbs/address.h"
#include "verbs_provider/verbs/operations.h"
#include "verbs_provider/verbs/post_quirks.h"
#include "verbs_provider/verbs/qp.h"

namespace uroce::verbs_provider {

static_assert(+roce::kFence == IBV_SEND_FENCE && +roce::kSignaled == IBV_SEND_SIGNALED &&
              +roce::kSolicited == IBV_SEND_SOLICITED && +roce::kInline == IBV_SEND_INLINE);
static_assert(static_cast<int>(roce::SendOpcode::kSendInvalidate) == IBV_WR_SEND_WITH_INV);

uint8_t SendFlagsOf(unsigned flags) { return flags & (roce::kInline * 2 - 1); }

roce::WindowBinding BindingOf(roce::KeyKind kind, const ibv_mw& window, uint32_t new_key,
                              const ibv_mw_bind_info& info) {
  return {.kind = kind,
          .window_key = window.rkey,
          .new_key = new_key,
          .region_key = info.mr != nullptr ? info.mr->lkey : 0,
          .access = info.mw_access_flags,
          .address = info.addr,
          .length = info.length};
}

bool IsOfContext(const Qp& qp, const ibv_mw& window, const ibv_mw_bind_info& info) {
  const ibv_context* context = qp.owner().verbs();
  return window.context == context && (info.mr == nullptr || info.mr->context == context);
}

int RefuseSend(Qp& qp, const roce::SendRequest& request, std::span<const roce::Sge> list,
               int error) {
  const pmd::Profile& profile = qp.owner().profile();
  const int list_error = qp.transport()->send_queue().CheckList(request, list);
  if (list.size() > qp.creation().cap.max_send_sge) {
    error = profile.sge_errno;
  } else if (error == ENOMEM && list_error == ENOMEM) {
    error = profile.inline_errno;
  } else if (Watcher* watcher = qp.owner().watcher(); watcher != nullptr && error == ENOMEM) {
    watcher->OnSendQueueFull(qp);
  }
  return Probe(error, "the send queue did not take wr_id 0x", text::Hex(request.id));
}

namespace {

// Whether the request that was posted last is small, and others are on their way before it.
bool CanWait(roce::QueuePair* qp) {
  if (qp == nullptr || !qp->AwaitsAcks()) return false;
  roce::SendQueue& queue = qp->send_queue();
  return queue[queue.tail() - 1].length <= roce::kMinPathMtu;
}

}  // namespace

void RingSendDoorbell(const Qp& qp) {
  Watcher* watcher = qp.owner().watcher();
  qp.lane().AfterPost(CanWait(qp.transport()), watcher != nullptr && watcher->ReadsLate());
}

int RefusePosts(const Qp& qp) {
  if (qp.lane().inherited()) return Refuse(EIO);
  if (qp.creation().qp_type == IBV_QPT_XRC_RECV) {
    return Refuse(EINVAL, "an XRC_RECV QP has no work queues");
  }
  // ofi_rxm posts the buffers of a connection's last receives again as it closes that.
  return Probe(EINVAL, "the QP is being destroyed");
}

namespace {

// Returns false for a request that lacks what its opcode needs, or names what the QP may not use.
bool FromVerbs(const ibv_send_wr& wr, const Qp& qp, roce::SendRequest& request) {
  const ibv_qp_type type = qp.verbs.qp_base.qp_type;
  request.id = wr.wr_id;
  request.opcode = static_cast<roce::SendOpcode>(wr.opcode);
  request.flags = SendFlagsOf(wr.send_flags);
  if (type == IBV_QPT_XRC_SEND) request.xrc_srq = wr.qp_type.xrc.remote_srqn;
  if (type == IBV_QPT_UD && wr.wr.ud.ah != nullptr &&
      (wr.opcode == IBV_WR_SEND || wr.opcode == IBV_WR_SEND_WITH_IMM)) {
    const Ah& ah = Unwrap<Ah>(wr.wr.ud.ah);
    if (ah.domain() != qp.domain()) return false;
    request.path = ah.path();
    request.remote_qp = wr.wr.ud.remote_qpn & roce::kLow24Bits;
    request.queue_key = wr.wr.ud.remote_qkey;
  }
  switch (wr.opcode) {
    case IBV_WR_SEND:
      return true;
    case IBV_WR_SEND_WITH_IMM:
      request.immediate_or_key = be32toh(wr.imm_data);
      return true;
    case IBV_WR_SEND_WITH_INV:
    case IBV_WR_LOCAL_INV:
      request.immediate_or_key = wr.invalidate_rkey;
      return true;
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      request.immediate_or_key = be32toh(wr.imm_data);
      [[fallthrough]];
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_READ:
      request.remote_address = wr.wr.rdma.remote_addr;
      request.rkey = wr.wr.rdma.rkey;
      return true;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      request.compare = wr.wr.atomic.compare_add;
      [[fallthrough]];
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      request.swap_or_add =
          wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? wr.wr.atomic.swap : wr.wr.atomic.compare_add;
      request.remote_address = wr.wr.atomic.remote_addr;
      request.rkey = wr.wr.atomic.rkey;
      return true;
    case IBV_WR_BIND_MW:
      if (wr.bind_mw.mw == nullptr || !IsOfContext(qp, *wr.bind_mw.mw, wr.bind_mw.bind_info)) {
        return false;
      }
      request.binding = BindingOf(roce::KeyKind::kWindowType2, *wr.bind_mw.mw, wr.bind_mw.rkey,
                                  wr.bind_mw.bind_info);
      return true;
    default:
      // Atomic write and flush exist only in the extended interface.
      return false;
  }
}

template <typename... Pieces>
int RefuseRequest(int error, uint64_t id, const Pieces&... reason) {
  return Refuse(error, "wr_id 0x", text::Hex(id), ": ", reason...);
}

int PostAsItIs(Qp& qp, const roce::SendRequest& request, std::span<const roce::Sge> list) {
  const int error = qp.transport()->PostSend(request, list);
  if (error == 0) [[likely]] {
    return 0;
  }
  const bool early = qp.transport()->state() < roce::QpState::kRts;
  const bool as_full = early && qp.owner().profile().early_post == pmd::EarlyPost::kEnomem;
  const int refusal = RefuseSend(qp, request, list, error);
  return as_full ? Probe(ENOMEM, "the QP is not in RTS") : refusal;
}

// The request is taken if its list fits the queue, and completes with LOC_QP_OP_ERR in its turn.
[[gnu::cold, gnu::noinline]] int PostToFail(Qp& qp, const roce::SendRequest& request,
                                            std::span<const roce::Sge> list) {
  if (qp.transport()->send_queue().CheckList(request, list) != 0) {
    return PostAsItIs(qp, request, list);
  }
  return PostAsItIs(qp, FailingRequest(qp, request), {});
}

// For what FromVerbs() does not take.
[[gnu::cold, gnu::noinline]] int PostMalformed(Qp& qp, const ibv_send_wr& wr,
                                               roce::SendRequest& request) {
  if (wr.opcode == IBV_WR_BIND_MW) {
    return RefuseRequest(EINVAL, wr.wr_id,
                         "its window is missing, or that or its MR is of another context");
  }
  if (wr.opcode != IBV_WR_SEND && wr.opcode != IBV_WR_SEND_WITH_IMM) {
    return RefuseRequest(EINVAL, wr.wr_id, "this verb has no opcode ", static_cast<int>(wr.opcode));
  }
  const Ah& ah = Unwrap<Ah>(wr.wr.ud.ah);
  if (&ah.owner() != &qp.owner()) {
    return RefuseRequest(EINVAL, wr.wr_id, "its address handle is of another context");
  }
  request.path = ah.path();
  return PostToFail(qp, request, ListOf(wr.sg_list, wr.num_sge));
}

[[gnu::noinline]] std::vector<roce::Sge> Reinterpreted(const Object& queue, uint64_t id,
                                                       std::span<const roce::Sge> list) {
  // One more than any queue takes is enough to be refused.
  list = list.first(std::min<size_t>(list.size(), roce::kMaxSge + 1));
  std::vector<roce::Sge> copy(list.begin(), list.end());
  ReinterpretLengths(queue, id, copy);
  return copy;
}

[[gnu::noinline]] int PostSendWithQuirks(Qp& qp, const roce::SendRequest& request,
                                         std::span<const roce::Sge> list) {
  const pmd::Profile& profile = qp.owner().profile();
  if (LosesEarlyPost(qp, request.id, roce::QpState::kRts)) return 0;
  std::vector<roce::Sge> reinterpreted;
  if (profile.empty_sge_is_2gib && (request.flags & roce::kInline) == 0) {
    list = reinterpreted = Reinterpreted(qp, request.id, list);
  }
  if (const int error = CheckAgainstProfile(qp, request, list); error != 0) return error;
  const bool fails =
      profile.bad_opcode_completes && !roce::CanSend(qp.transport()->config().type, request.opcode);
  return fails ? PostToFail(qp, request, list) : PostAsItIs(qp, request, list);
}

[[gnu::noinline]] int PostReceiveWithQuirks(Qp& qp, const ibv_recv_wr& wr) {
  if (LosesEarlyPost(qp, wr.wr_id, roce::QpState::kInit)) return 0;
  const std::span<const roce::Sge> list = ListOf(wr.sg_list, wr.num_sge);
  return qp.owner().profile().empty_sge_is_2gib
             ? qp.transport()->PostReceive(wr.wr_id, Reinterpreted(qp, wr.wr_id, list))
             : qp.transport()->PostReceive(wr.wr_id, list);
}

int PostOne(Qp& qp, const roce::SendRequest& request, std::span<const roce::Sge> list) {
  if (qp.doomed_send != roce::WorkStatus::kSuccess) [[unlikely]] {
    return PostDoomedSend(qp, request);
  }
  if (qp.has_post_quirks) [[unlikely]] {
    return PostSendWithQuirks(qp, request, list);
  }
  return PostAsItIs(qp, request, list);
}

// Posts a chain of requests, and stops at the first that `post` gives an errno for.
template <typename WorkRequest, typename Post>
int PostChain(WorkRequest* wr, WorkRequest** bad, Post post) {
  for (; wr != nullptr; wr = wr->next) {
    const int error = wr->num_sge < 0
                          ? RefuseRequest(EINVAL, wr->wr_id, "its num_sge is ", wr->num_sge)
                          : post(*wr);
    if (error == 0) continue;
    if (bad != nullptr) *bad = wr;
    return Refuse(error);
  }
  return 0;
}

[[gnu::flatten]] int PostSend(ibv_qp* verbs, ibv_send_wr* first, ibv_send_wr** bad) {
  Qp& qp = Unwrap<Qp>(verbs);
  const std::lock_guard lock(qp.lane());
  qp.lane().BeforePost(qp.transport());
  const int error = PostChain(first, bad, [&](const ibv_send_wr& wr) {
    // Copied, because GCC clears a new one with a slow string instruction.
    static const roce::SendRequest kBlank;
    roce::SendRequest request = kBlank;
    if (!qp.TakesPosts()) return RefusePosts(qp);
    if (!FromVerbs(wr, qp, request)) return PostMalformed(qp, wr, request);
    // The list of a local operation is ignored, and may be uninitialised.
    const bool has_list = !roce::InfoOf(request.opcode).local;
    return PostOne(qp, request, ListOf(wr.sg_list, has_list ? wr.num_sge : 0));
  });
  RingSendDoorbell(qp);
  return error;
}

int PostReceive(ibv_qp* verbs, ibv_recv_wr* first, ibv_recv_wr** bad) {
  Qp& qp = Unwrap<Qp>(verbs);
  const std::lock_guard lock(qp.lane());
  return PostChain(first, bad, [&](const ibv_recv_wr& wr) {
    if (!qp.TakesPosts()) return RefusePosts(qp);
    if (qp.doomed_receive != roce::WorkStatus::kSuccess) return PostDoomedReceive(qp, wr);
    const int error = qp.has_post_quirks
                          ? PostReceiveWithQuirks(qp, wr)
                          : qp.transport()->PostReceive(wr.wr_id, ListOf(wr.sg_list, wr.num_sge));
    if (error == 0) return 0;
    const uint32_t max_sge = qp.creation().cap.max_recv_sge;
    const bool too_many =
        error == EINVAL && max_sge > 0 && static_cast<uint32_t>(wr.num_sge) > max_sge;
    // The transport has said why.
    return Probe(too_many ? qp.owner().profile().ReceiveSgeErrno() : error,
                 "the receive queue did not take wr_id 0x", text::Hex(wr.wr_id));
  });
}

int PostSrqReceive(ibv_srq* verbs, ibv_recv_wr* first, ibv_recv_wr** bad) {
  Srq& srq = Unwrap<Srq>(verbs);
  const pmd::Profile& profile = srq.owner().profile();
  const auto lock = srq.lane_use().Lock();
  return PostChain(first, bad, [&](const ibv_recv_wr& wr) {
    if (lock.mutex()->inherited()) return Refuse(EIO);
    const std::span<const roce::Sge> list = ListOf(wr.sg_list, wr.num_sge);
    const int error = profile.empty_sge_is_2gib
                          ? srq.queue().Post(wr.wr_id, Reinterpreted(srq, wr.wr_id, list))
                          : srq.queue().Post(wr.wr_id, list);
    if (error == 0) return 0;
    return RefuseRequest(
        error == EINVAL ? profile.ReceiveSgeErrno() : error, wr.wr_id,
        roce::Describe(roce::CauseOfRefusedReceive(srq.queue(), wr.num_sge, error)));
  });
}

int BindWindow(ibv_qp* verbs, ibv_mw* window, ibv_mw_bind* bind) {
  Qp& qp = Unwrap<Qp>(verbs);
  const std::lock_guard lock(qp.lane());
  if (!qp.TakesPosts()) return RefusePosts(qp);
  if (!IsOfContext(qp, *window, bind->bind_info)) return RefuseUnknown("window or MR", EINVAL);
  if ((bind->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED) != 0) {
    return Refuse(EINVAL, roce::Reason("window-zero-based"));
  }
  qp.lane().BeforePost(nullptr);
  const uint32_t new_key = ibv_inc_rkey(window->rkey);
  const int error = PostOne(
      qp,
      {.id = bind->wr_id,
       .opcode = roce::SendOpcode::kBindWindow,
       .flags = SendFlagsOf(bind->send_flags),
       .binding = BindingOf(roce::KeyKind::kWindowType1, *window, new_key, bind->bind_info)},
      {});
  if (error == 0) window->rkey = new_key;
  RingSendDoorbell(qp);
  return Refuse(error);
}

}  // namespace

void ProvidePostVerbs(Library& library) {
  library.Provide<"post_send", PostSend>();
  library.Provide<"post_recv", PostReceive>();
  library.Provide<"post_srq_recv", PostSrqReceive>();
  library.Provide<"bind_mw", BindWindow>();
}

}  // namespace uroce::verbs_provider
