// Making, changing and destroying objects, in any order.

#include <cerrno>

#include "tests/differential/verbs/sequence.h"

namespace uroce::differential {
namespace {

// Soft-RoCE rounds each size up to one less than a power of two.
constexpr int kCqEntries = 255;
constexpr ibv_gid kGroup{.raw = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF, 239, 1, 2, 3}};

template <typename T, typename Verbs>
T* Keep(std::deque<T>& all, const char* kind, Verbs* made, std::string_view call,
        std::string_view arguments) {
  const int error = errno;
  const std::string name = Join(kind, all.size());
  Print(call, arguments, made != nullptr ? name : ErrnoName(error));
  if (made == nullptr) return nullptr;
  T& object = all.emplace_back();
  object.name = name;
  object.verbs = made;
  return &object;
}

template <typename T, typename Verbs>
void DestroyOne(T* object, std::string_view call, int (*destroy)(Verbs*)) {
  if (object == nullptr) return;
  const int error = destroy(object->verbs);
  Print(call, object->name, ErrnoName(error));
  if (error == 0) object->verbs = nullptr;
}

template <typename T, typename Verbs>
void DestroyEach(std::deque<T>& all, std::string_view call, int (*destroy)(Verbs*)) {
  for (T& object : all) {
    if (object.verbs != nullptr) DestroyOne(&object, call, destroy);
  }
}

}  // namespace

void Sequence::AllocPd() { Keep(pds_, "pd", ibv_alloc_pd(device_.context), "alloc_pd", ""); }

void Sequence::CreateCq() {
  Keep(cqs_, "cq", ibv_create_cq(device_.context, kCqEntries, nullptr, device_.channel, 0),
       "create_cq", "");
}

void Sequence::CreateSrq() {
  Pd* pd = Pick(pds_);
  if (pd == nullptr) return;
  ibv_srq_init_attr attributes{.attr = {OneOf({3U, 15U}), kMaxPieces}};
  const std::string text = Join(pd->name, ", ", attributes.attr.max_wr, " deep");
  if (Srq* srq = Keep(srqs_, "srq", ibv_create_srq(pd->verbs, &attributes), "create_srq", text)) {
    srq->pd = pd;
  }
}

void Sequence::RegMr(bool plain) {
  Pd* pd = Pick(pds_);
  if (pd == nullptr) return;
  const unsigned access = plain ? 31 : Below(32);
  const size_t begin = 512 + Below(64);
  const size_t end = kArenaBytes - 512 - Below(64);
  const bool has_iova = !plain && Chance(30);
  const uint64_t base = has_iova ? 0x10000000 : reinterpret_cast<uintptr_t>(device_.arena);
  const std::string text = Join(pd->name, ", ", AccessNames(access), has_iova ? ", iova" : "");
  ibv_mr* made =
      ibv_reg_mr_iova2(pd->verbs, device_.arena + begin, end - begin, base + begin, access);
  if (Mr* mr = Keep(mrs_, "mr", made, "reg_mr", text)) {
    *mr = {{mr->name, made}, pd, access, base, end, made->lkey, made->rkey};
  }
}

Mw* Sequence::AllocMw(Pd& pd) {
  const ibv_mw_type type = OneOf({IBV_MW_TYPE_1, IBV_MW_TYPE_2});
  const std::string text = Join(pd.name, ", type ", type);
  Mw* mw = Keep(mws_, "mw", ibv_alloc_mw(pd.verbs, type), "alloc_mw", text);
  if (mw == nullptr) return nullptr;
  mw->type = type;
  mw->rkey = mw->earlier_rkey = mw->verbs->rkey;
  return mw;
}

Ah* Sequence::CreateAh(Pd& pd) {
  ibv_ah_attr vector = device_.self;
  Ah* ah = Keep(ahs_, "ah", ibv_create_ah(pd.verbs, &vector), "create_ah", pd.name);
  if (ah != nullptr) ah->pd = &pd;
  return ah;
}

Qp* Sequence::CreateQp(ibv_qp_type type) {
  Srq* srq = Chance(70) ? Pick(srqs_) : nullptr;
  // Soft-RoCE checks an SRQ's keys in the QP's domain.
  Pd* pd = srq != nullptr ? srq->pd : Pick(pds_);
  Cq* send_cq = Pick(cqs_);
  Cq* receive_cq = Pick(cqs_);
  if (pd == nullptr || send_cq == nullptr) return nullptr;
  const uint32_t depth = Chance(15) ? 3 : 63;
  const bool extended = type == IBV_QPT_RC && Chance(40);
  // Soft-RoCE frees an unsignalled request's slot early, which would show in a small queue.
  const bool signals_all = depth == 3 || Chance(20);
  ibv_qp_init_attr_ex attributes{
      .send_cq = send_cq->verbs,
      .recv_cq = receive_cq->verbs,
      .srq = srq != nullptr ? srq->verbs : nullptr,
      .cap = {depth, depth, kMaxPieces, kMaxPieces, kMaxInline},
      .qp_type = type,
      .sq_sig_all = signals_all ? 1 : 0,
      .comp_mask = IBV_QP_INIT_ATTR_PD | (extended ? unsigned{IBV_QP_INIT_ATTR_SEND_OPS_FLAGS} : 0),
      .pd = pd->verbs,
      .send_ops_flags = 1 << 12};  // IBV_QP_EX_WITH_ATOMIC_WRITE, which rdma-core 39 lacks.
  const std::string text = Join(NameOf(type), ", ", pd->name, ", ", send_cq->name, ", ",
                                receive_cq->name, srq != nullptr ? ", " + srq->name : "", ", ",
                                depth, " deep", signals_all ? ", sq_sig_all" : "");
  Qp* qp = Keep(qps_, "qp", ibv_create_qp_ex(device_.context, &attributes), "create_qp", text);
  if (qp == nullptr) return nullptr;
  qp->name += Join(" ", NameOf(type), srq != nullptr ? "+SRQ" : "");
  qp->type = type;
  qp->number = qp->verbs->qp_num;
  qp->depth = depth;
  qp->pd = pd;
  qp->srq = srq;
  qp->peer = qp;
  qp->extended = extended;
  return qp;
}

void Sequence::CreateAny() {
  const uint32_t drawn = Below(10);
  Pd* pd = Pick(pds_);
  if (drawn < 2 || pd == nullptr) return AllocPd();
  if (drawn < 7) return RegMr(Chance(30));
  if (drawn == 7) return Chance(50) ? CreateCq() : CreateSrq();
  if (drawn == 8) {
    CreateAh(*pd);
  } else if (qps_.size() < 4) {
    CreatePair();
  }
}

void Sequence::ChangeCq() {
  Cq* cq = Pick(cqs_);
  if (cq == nullptr) return;
  if (Chance(20)) {
    const int entries = OneOf({0, -1, kCqEntries, 2 * kCqEntries + 1, device_.limits.max_cqe + 1});
    return Print("resize_cq", Join(cq->name, ", ", entries),
                 ErrnoName(ibv_resize_cq(cq->verbs, entries)));
  }
  const bool solicited_only = Chance(50);
  Print("req_notify_cq", Join(cq->name, solicited_only ? ", solicited" : ""),
        ErrnoName(ibv_req_notify_cq(cq->verbs, solicited_only ? 1 : 0)));
  cq->awaits_solicited |= solicited_only;
}

void Sequence::ChangeSrq() {
  Srq* srq = Pick(srqs_);
  if (srq == nullptr) return;
  const bool resizes = Chance(30);
  ibv_srq_attr attributes{.max_wr = OneOf({0U, 1U, 7U, 31U}),
                          .srq_limit = OneOf({0U, 1U, 2U, 3U, 32U})};
  const std::string text = resizes ? Join(srq->name, ", max_wr ", attributes.max_wr)
                                   : Join(srq->name, ", srq_limit ", attributes.srq_limit);
  Print(
      "modify_srq", text,
      ErrnoName(ibv_modify_srq(srq->verbs, &attributes, resizes ? IBV_SRQ_MAX_WR : IBV_SRQ_LIMIT)));
  const int error = ibv_query_srq(srq->verbs, &attributes);
  Print("query_srq", srq->name,
        error != 0 ? ErrnoName(error)
                   : Join("max_wr ", attributes.max_wr, ", max_sge ", attributes.max_sge,
                          ", srq_limit ", attributes.srq_limit));
}

void Sequence::ChangeMembership() {
  Qp* qp = Pick(qps_);
  if (qp == nullptr) return;
  const bool joins = Chance(60);
  const bool unicast = Chance(15);
  const ibv_gid* group = unicast ? &device_.self.grh.dgid : &kGroup;
  const int error = (joins ? ibv_attach_mcast : ibv_detach_mcast)(qp->verbs, group, 0);
  Print(joins ? "attach_mcast" : "detach_mcast", Join(qp->name, unicast ? ", unicast" : ""),
        ErrnoName(error));
  if (error == 0) qp->in_group = joins;
}

void Sequence::DestroyAny() {
  // When a waiting request misses what it names is up to the device.
  const uint32_t kinds = AnyStalled() ? 4 : 8;
  switch (Below(kinds)) {
    case 0:
      return DestroyOne(Pick(pds_), "dealloc_pd", ibv_dealloc_pd);
    case 1:
      return DestroyOne(Pick(cqs_), "destroy_cq", ibv_destroy_cq);
    case 2:
      return DestroyOne(Pick(srqs_), "destroy_srq", ibv_destroy_srq);
    case 3:
      return DestroyOne(Chance(50) ? Pick(qps_) : nullptr, "destroy_qp", ibv_destroy_qp);
    case 4:
      return DestroyOne(Pick(mws_), "dealloc_mw", ibv_dealloc_mw);
    case 5:
      return DestroyOne(Pick(ahs_), "destroy_ah", ibv_destroy_ah);
    default:
      DestroyOne(Pick(mrs_), "dereg_mr", ibv_dereg_mr);
      if (Pick(mrs_) == nullptr) RegMr(true);
  }
}

void Sequence::DestroyAll() {
  for (Qp& qp : qps_) {
    if (!qp.in_group) continue;
    Print("detach_mcast", qp.name, ErrnoName(ibv_detach_mcast(qp.verbs, &kGroup, 0)));
  }
  DestroyEach(mws_, "dealloc_mw", ibv_dealloc_mw);
  DestroyEach(qps_, "destroy_qp", ibv_destroy_qp);
  DestroyEach(ahs_, "destroy_ah", ibv_destroy_ah);
  DestroyEach(srqs_, "destroy_srq", ibv_destroy_srq);
  DestroyEach(mrs_, "dereg_mr", ibv_dereg_mr);
  DestroyEach(cqs_, "destroy_cq", ibv_destroy_cq);
  DestroyEach(pds_, "dealloc_pd", ibv_dealloc_pd);
}

}  // namespace uroce::differential
