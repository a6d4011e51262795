#include "verbs_provider/verbs/qp.h"

#include <algorithm>

#include "verbs_provider/verbs/operations.h"
#include "verbs_provider/verbs/post_quirks.h"

namespace uroce::verbs_provider {
namespace {

std::optional<roce::QpType> TypeOf(ibv_qp_type type) {
  switch (type) {
    case IBV_QPT_RC:
      return roce::QpType::kRc;
    case IBV_QPT_UC:
      return roce::QpType::kUc;
    case IBV_QPT_UD:
      return roce::QpType::kUd;
    case IBV_QPT_XRC_SEND:
      return roce::QpType::kXrcInitiator;
    case IBV_QPT_XRC_RECV:
      return roce::QpType::kXrcTarget;
    default:
      return std::nullopt;
  }
}

template <typename T>
auto* QueueOf(const Use<T>& use) {
  return use.get() != nullptr ? &use->queue() : nullptr;
}

}  // namespace

Qp::Qp(Context& context, uint32_t number, Lane& lane, QpParts parts,
       const ibv_qp_init_attr& creation)
    : VerbsObject(context),
      number_(number),
      lane_(lane),
      parts_(std::move(parts)),
      creation_(creation) {
  base() = {.context = context.verbs(),
            .qp_context = creation.qp_context,
            .pd = parts_.pd.get() != nullptr ? &parts_.pd->verbs : nullptr,
            .send_cq = creation.send_cq,
            .recv_cq = creation.recv_cq,
            .srq = creation.srq,
            .handle = id(),
            .qp_num = number,
            .state = IBV_QPS_RESET,
            .qp_type = creation.qp_type};
  pthread_mutex_init(&base().mutex, nullptr);
  pthread_cond_init(&base().cond, nullptr);
  if (creation.qp_type == IBV_QPT_XRC_RECV) {
    context.xrc_target_handles().emplace(number, this);
    return;
  }
  const ibv_qp_cap& cap = creation.cap;
  has_post_quirks = HasPostQuirks(context.profile(), cap);
  domain_ = parts_.pd->domain();
  for (Cq* cq : {parts_.send_cq.get(), parts_.receive_cq.get()}) {
    if (cq != nullptr) cq->ShareWith(lane);
  }
  if (parts_.srq.get() != nullptr) parts_.srq->lane_use().ShareWith(lane);
  const std::lock_guard lock(lane);
  transport_ =
      &lane.adapter().CreateQp({.number = number,
                                .type = *TypeOf(creation.qp_type),
                                .domain = domain_,
                                .send_cq = QueueOf(parts_.send_cq),
                                .receive_cq = QueueOf(parts_.receive_cq),
                                .srq = QueueOf(parts_.srq),
                                .send = {cap.max_send_wr, cap.max_send_sge, cap.max_inline_data},
                                .receive_depth = cap.max_recv_wr,
                                .receive_sge = cap.max_recv_sge,
                                .signal_all = creation.sq_sig_all != 0,
                                .owner = static_cast<EventSource*>(this)});
}

bool Qp::OnClose() {
  Context& context = owner();
  if (transport_ == nullptr) {
    auto& handles = context.xrc_target_handles();
    handles.erase(std::find_if(handles.lower_bound(number_), handles.end(),
                               [this](const auto& handle) { return handle.second == this; }));
    context.engine().Call(pmd::CloseXrcTarget{number_});
    return true;
  }
  context.last_qp_was_unused = base().state == IBV_QPS_RESET;
  while (!groups_.empty()) Detach(roce::Gid(*groups_.begin()));
  context.Update(lane_, [this](Datapath& path) {
    path.adapter().DestroyQp(number_);
    transport_ = nullptr;
  });
  context.engine().Call(pmd::ReleaseQp{number_});
  return true;
}

bool Qp::Uses(const Object& other) const {
  return parts_.pd.Is(other) || parts_.send_cq.Is(other) || parts_.receive_cq.Is(other) ||
         parts_.srq.Is(other) || parts_.xrc_domain.Is(other);
}

int Qp::CheckClose() const {
  if (groups_.empty()) return 0;
  return Refuse(EBUSY, "it is still attached to the group ", groups_.begin()->ToString());
}

int Qp::Attach(const roce::Gid& group) {
  const pmd::Profile& profile = owner().profile();
  if (profile.max_mcast_grp == 0) return RefuseForProfile("multicast");
  if (creation_.qp_type != IBV_QPT_UD) return Refuse(EINVAL, "only a UD QP can join a group");
  if (!group.IsMulticast()) return Refuse(EINVAL, group.ToString(), " is no multicast address");
  if (groups_.contains(group)) return 0;
  size_t members = 0;
  for (const auto& lane : owner().lanes().all()) members += lane->adapter().MembersOf(group);
  if (members >= profile.max_mcast_qp_attach) {
    return Refuse(ENOMEM, "another QP in ", group.ToString(),
                  " would pass the device's max_mcast_qp_attach of ", profile.max_mcast_qp_attach);
  }
  const int error = owner().engine().Call(pmd::SetMembership{group, lane_.index(), 1}).error;
  if (error == ENOMEM) {
    return Refuse(error, "another group would pass the device's max_mcast_grp of ",
                  profile.max_mcast_grp);
  }
  if (error != 0) return error;
  groups_.insert(group);
  const std::lock_guard lock(lane_);
  lane_.adapter().Attach(group, *transport_);
  return 0;
}

int Qp::Detach(const roce::Gid& group) {
  if (groups_.erase(group) == 0) return Refuse(EINVAL, "it is not attached to ", group.ToString());
  owner().Update(lane_, [&](Datapath& path) { path.adapter().Detach(group, *transport_); });
  if (lane_.adapter().MembersOf(group) == 0) {
    owner().engine().Call(pmd::SetMembership{group, lane_.index(), 0});
  }
  return 0;
}

namespace {

// No verb reports this limit, so libraries find it by making and destroying QPs until one fails.
int CheckInlineSize(const Context& context, uint32_t bytes) {
  const uint32_t limit = context.profile().max_inline_data;
  if (bytes <= limit) return 0;
  const std::string reason =
      text::StrCat("max_inline_data is ", bytes, ", above the device's limit of ", limit);
  return context.last_qp_was_unused ? Probe(EINVAL, reason) : Refuse(EINVAL, reason);
}

// Drops what the type of QP has no use for, and checks the rest. Sets errno if it returns false.
bool FitCapacities(const Context& context, ibv_qp_init_attr& creation) {
  const pmd::Profile& profile = context.profile();
  ibv_qp_cap& cap = creation.cap;
  cap.max_send_sge = std::max(cap.max_send_sge, 1U);
  cap.max_recv_sge = std::max(cap.max_recv_sge, 1U);
  // Every device takes inline data in the room of the gather list, and programs count on it.
  const uint32_t list_bytes = cap.max_send_sge * uint32_t{sizeof(ibv_sge)};
  cap.max_inline_data =
      std::max(cap.max_inline_data, std::min(list_bytes, profile.max_inline_data));
  if (creation.qp_type == IBV_QPT_XRC_RECV) {
    creation = {.qp_context = creation.qp_context, .qp_type = creation.qp_type};
  } else if (creation.qp_type == IBV_QPT_XRC_SEND) {
    creation.recv_cq = nullptr;
    creation.srq = nullptr;
  }
  if (creation.recv_cq == nullptr || creation.srq != nullptr)
    cap.max_recv_wr = cap.max_recv_sge = 0;
  return CheckLimit("max_send_wr", cap.max_send_wr, "max_qp_wr", profile.max_qp_wr) == 0 &&
         CheckLimit("max_recv_wr", cap.max_recv_wr, "max_qp_wr", profile.max_qp_wr) == 0 &&
         CheckLimit("max_send_sge", cap.max_send_sge, "max_sge", profile.max_sge) == 0 &&
         CheckLimit("max_recv_sge", cap.max_recv_sge, "max_sge", profile.max_sge) == 0 &&
         CheckInlineSize(context, cap.max_inline_data) == 0;
}

// Returns an errno if one that the type of QP needs is missing or unknown.
int FindParts(const Context& context, const ibv_qp_init_attr_ex& attributes,
              const ibv_qp_init_attr& creation, QpParts& parts) {
  if (creation.qp_type == IBV_QPT_XRC_RECV) {
    if ((attributes.comp_mask & IBV_QP_INIT_ATTR_XRCD) == 0) {
      return Refuse(EINVAL, "comp_mask lacks IBV_QP_INIT_ATTR_XRCD");
    }
    const bool has_pd =
        (attributes.comp_mask & IBV_QP_INIT_ATTR_PD) != 0 && attributes.pd != nullptr;
    if (has_pd && context.Find<Pd>(attributes.pd) == nullptr) return RefuseUnknown("PD", EINVAL);
    parts.xrc_domain = Use(context.Find<XrcDomain>(attributes.xrcd));
    return parts.xrc_domain.get() != nullptr ? 0 : RefuseUnknown("XRC domain", EINVAL);
  }
  if ((attributes.comp_mask & IBV_QP_INIT_ATTR_PD) == 0) {
    return Refuse(EINVAL, "comp_mask lacks IBV_QP_INIT_ATTR_PD");
  }
  parts = {Use(context.Find<Pd>(attributes.pd)), Use(context.Find<Cq>(creation.send_cq)),
           Use(context.Find<Cq>(creation.recv_cq)), Use(context.Find<Srq>(creation.srq))};
  if (parts.pd.get() == nullptr) return RefuseUnknown("PD", EINVAL);
  if (parts.send_cq.get() == nullptr) return RefuseUnknown("send_cq", EINVAL);
  if (parts.receive_cq.get() == nullptr && creation.qp_type != IBV_QPT_XRC_SEND) {
    return RefuseUnknown("recv_cq", EINVAL);
  }
  if (creation.srq == nullptr) return 0;
  if (parts.srq.get() == nullptr) return RefuseUnknown("SRQ", EINVAL);
  return parts.srq->is_xrc() ? Refuse(EINVAL, parts.srq->Name(), " is an XRC SRQ") : 0;
}

int CheckType(const pmd::Profile& profile, ibv_qp_type type) {
  if (type == IBV_QPT_RAW_PACKET || type == IBV_QPT_DRIVER) {
    return Refuse(EOPNOTSUPP, "the device has no raw packet or vendor QPs");
  }
  if (!TypeOf(type)) return Refuse(EINVAL, "qp_type ", type, " is no type of QP");
  if (type == IBV_QPT_UC && !profile.uc) return RefuseForProfile("UC");
  const bool xrc = type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV;
  return xrc && !profile.xrc ? RefuseForProfile("XRC") : 0;
}

int CheckSendOperations(const Context& context, roce::QpType type, uint64_t flags) {
  const pmd::Profile& profile = context.profile();
  constexpr uint64_t kAtomics =
      IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
  if (!profile.extended_qp) return RefuseForProfile("send_ops_flags and ibv_wr_*");
  if (!profile.atomics && (flags & kAtomics) != 0) return RefuseForProfile("atomics");
  if (!profile.atomic_write && (flags & kQpWithAtomicWrite) != 0) {
    return RefuseForProfile("atomic writes");
  }
  if (!profile.flush && (flags & kQpWithFlush) != 0) return RefuseForProfile("flushes");
  if (WorkBatch::Supports(context.library(), type, flags)) return 0;
  return Refuse(EOPNOTSUPP, "send_ops_flags 0x", text::Hex(flags),
                " has an operation that this type of QP lacks");
}

// That of a queue which other QPs use too, or else one of its own.
Lane& LaneFor(Lanes& lanes, ibv_qp_type type, const QpParts& parts) {
  // An XRC connection is two QPs at each end, and programs expect an ACK before the answer.
  if (type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV) return lanes.first();
  if (parts.srq.get() != nullptr && parts.srq->lane_use().placed()) {
    return parts.srq->lane_use().lane();
  }
  for (Cq* cq : {parts.receive_cq.get(), parts.send_cq.get()}) {
    if (cq != nullptr && cq->lane_use().placed()) return cq->lane_use().lane();
  }
  return lanes.Choose();
}

// A `target` other than 0 is the number of an XRC target to open.
Qp* AddQp(Context& context, QpParts parts, const ibv_qp_init_attr& creation, uint32_t target = 0) {
  if (context.CheckRoomFor(Kind::kQp) != 0) return nullptr;
  if (context.attachment().dead()) return Fail(EIO);
  Lane& lane = LaneFor(context.lanes(), creation.qp_type, parts);
  const pmd::Answer<uint32_t> number =
      creation.qp_type == IBV_QPT_XRC_RECV
          ? context.engine().Call(pmd::OpenXrcTarget{parts.xrc_domain->number, target})
          : context.engine().Call(pmd::AllocateQp{context.device(), lane.index()});
  if (number.error == ENOMEM) {
    return Fail(ENOMEM,
                "with those of other processes, another QP would pass the device's max_qp "
                "of ",
                context.profile().max_qp);
  }
  if (number.error != 0 && number.error != EIO && target != 0) {
    return Fail(number.error, "the XRC domain has no target QP ", target);
  }
  if (number.error != 0) return Fail(number.error);
  context.last_qp_was_unused = false;
  try {
    return context.Create<Qp>(number.reply, lane, std::move(parts), creation);
  } catch (const std::bad_alloc&) {
    context.engine().Call(pmd::ReleaseQp{number.reply});
    throw;
  }
}

ibv_qp* CreateQpEx(ibv_context* verbs, ibv_qp_init_attr_ex* attributes) {
  constexpr uint32_t kKnown = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD |
                              IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  const uint32_t mask = attributes->comp_mask;
  const bool extended = (mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0;
  const uint32_t create_flags =
      (mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) != 0 ? attributes->create_flags : 0;
  Context& context = Context::Of(verbs);
  if (CheckType(context.profile(), attributes->qp_type) != 0 ||
      CheckFlags(EOPNOTSUPP, "comp_mask", mask, kKnown) != 0 ||
      CheckFlags(EOPNOTSUPP, "create_flags", create_flags, 0) != 0 ||
      (extended && CheckSendOperations(context, *TypeOf(attributes->qp_type),
                                       attributes->send_ops_flags) != 0)) {
    return nullptr;
  }
  ibv_qp_init_attr creation{attributes->qp_context, attributes->send_cq, attributes->recv_cq,
                            attributes->srq,        attributes->cap,     attributes->qp_type,
                            attributes->sq_sig_all};

  const auto lock = context.Lock();
  QpParts parts;
  if (!FitCapacities(context, creation) || FindParts(context, *attributes, creation, parts) != 0) {
    return nullptr;
  }
  Qp* qp = AddQp(context, std::move(parts), creation);
  if (qp == nullptr) return nullptr;
  if (extended && qp->transport() != nullptr) WorkBatch::Enable(*qp, attributes->send_ops_flags);
  // An XRC target has no use for a PD, but librdmacm reads back the one that it passed.
  if ((mask & IBV_QP_INIT_ATTR_PD) != 0) qp->base().pd = attributes->pd;
  attributes->cap = creation.cap;
  return &qp->base();
}

ibv_qp* CreateQp(ibv_pd* pd, ibv_qp_init_attr* attributes) {
  ibv_qp_init_attr_ex extended{attributes->qp_context, attributes->send_cq, attributes->recv_cq,
                               attributes->srq,        attributes->cap,     attributes->qp_type,
                               attributes->sq_sig_all, IBV_QP_INIT_ATTR_PD, pd};
  ibv_qp* qp = CreateQpEx(pd->context, &extended);
  attributes->cap = extended.cap;
  return qp;
}

ibv_qp* OpenQp(ibv_context* verbs, ibv_qp_open_attr* attributes) {
  constexpr uint32_t kRequired =
      IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
  const uint32_t mask = attributes->comp_mask;
  if (CheckFlags(EOPNOTSUPP, "comp_mask", mask, IBV_QP_OPEN_ATTR_RESERVED - 1) != 0) return nullptr;
  if ((mask & kRequired) != kRequired) {
    return Fail(EINVAL, "comp_mask needs IBV_QP_OPEN_ATTR_NUM, _XRCD and _TYPE");
  }
  if (attributes->qp_type != IBV_QPT_XRC_RECV)
    return Fail(EINVAL, "qp_type is not IBV_QPT_XRC_RECV");
  if (attributes->qp_num == 0) return Fail(EINVAL, "qp_num is 0");
  Context& context = Context::Of(verbs);
  const auto lock = context.Lock();
  QpParts parts{.xrc_domain = Use(context.Find<XrcDomain>(attributes->xrcd))};
  if (parts.xrc_domain.get() == nullptr) return Fail(RefuseUnknown("XRC domain", EINVAL));
  const ibv_qp_init_attr creation{
      .qp_context = (mask & IBV_QP_OPEN_ATTR_CONTEXT) != 0 ? attributes->qp_context : nullptr,
      .qp_type = IBV_QPT_XRC_RECV};
  Qp* qp = AddQp(context, std::move(parts), creation, attributes->qp_num);
  return qp != nullptr ? &qp->base() : nullptr;
}

template <int (Qp::*kChange)(const roce::Gid&)>
int ChangeMembership(ibv_qp* verbs, const ibv_gid* group, uint16_t /*lid*/) {
  const Context& context = Context::Of(verbs->context);
  const auto lock = context.Lock();
  Qp* qp = context.Find<Qp>(verbs);
  if (qp == nullptr) return RefuseUnknown("QP", EINVAL);
  return Refuse((qp->*kChange)(roce::Gid::FromBytes(group->raw)));
}

}  // namespace

void ProvideQpVerbs(Library& library) {
  library.Provide<"create_qp", CreateQp>();
  library.Provide<"create_qp_ex", CreateQpEx>();
  library.Provide<"open_qp", OpenQp>();
  library.Provide<"destroy_qp", Context::Destroy<Qp, ibv_qp>>();
  library.Provide<"attach_mcast", ChangeMembership<&Qp::Attach>>();
  library.Provide<"detach_mcast", ChangeMembership<&Qp::Detach>>();
}

}  // namespace uroce::verbs_provider
