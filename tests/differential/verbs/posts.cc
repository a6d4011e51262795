// Work requests. One that may fail at its own end is posted alone, to a queue that is empty:
// whether earlier ones complete first is a race on Soft-RoCE.

#include <endian.h>

#include <cstring>

#include "tests/differential/verbs/sequence.h"

namespace uroce::differential {
namespace {

constexpr uint32_t kWindowBytes = 1024;
constexpr uint32_t kLeastMtu = 256;
constexpr uint32_t kLongestMessage = 700;
constexpr size_t kAtomicWords = 1024;  // Where they begin in the arena.
// Changes a key's tag, and so makes it nobody's.
constexpr uint32_t kOtherTag = 0x80;

bool IsAtomic(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

bool IsOneSided(ibv_wr_opcode opcode) {
  return opcode <= IBV_WR_RDMA_WRITE_WITH_IMM || opcode == IBV_WR_RDMA_READ || IsAtomic(opcode);
}

bool TypeHas(ibv_qp_type type, ibv_wr_opcode opcode) {
  if (type == IBV_QPT_UD) return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
  return type == IBV_QPT_RC || opcode <= IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_LOCAL_INV;
}

// Whether a request that is posted now ends at once.
bool Flows(const Qp& qp) {
  const Qp& peer = *qp.peer;
  const bool answers =
      peer.verbs != nullptr && peer.state >= IBV_QPS_RTR && peer.state < IBV_QPS_ERR;
  return qp.state == IBV_QPS_ERR ||
         (qp.state == IBV_QPS_RTS && !qp.stalled && (qp.type != IBV_QPT_RC || answers));
}

template <typename Request>
std::string Chain(std::vector<Request>& requests, const std::deque<Work>& works) {
  std::string text;
  for (size_t i = 0; i < requests.size(); ++i) {
    requests[i].next = i + 1 < requests.size() ? &requests[i + 1] : nullptr;
    text += Join(i == 0 ? "" : "; ", works[requests[i].wr_id].text);
  }
  return text;
}

template <typename Request>
std::string ResultOf(int error, const Request* bad) {
  return error == 0 || bad == nullptr ? ErrnoName(error)
                                      : Join(ErrnoName(error), " at #", bad->wr_id);
}

}  // namespace

// Errors end connections, so this mostly repairs them first.
Qp* Sequence::PickSender() {
  Qp* qp = Pick(qps_);
  if (qp == nullptr || Chance(15)) return qp;
  for (Qp* end : {qp, qp->peer}) {
    if (end->verbs == nullptr || end->state == IBV_QPS_RTS) continue;
    if (end->state != IBV_QPS_SQD || Chance(50)) Advance(*end);
  }
  return qp;
}

// With `any` it may be deregistered or unfit. Otherwise it is null if none is fit.
Mr* Sequence::PickMr(const Pd& pd, unsigned access, bool any) {
  if (any) return &mrs_[Below(mrs_.size())];
  return Pick(mrs_, [&](const Mr& mr) { return mr.pd == &pd && (mr.access & access) == access; });
}

// Returns its wr_id. It has no pieces if it must be sound and no MR is fit.
uint64_t Sequence::AddWork(const Pd& pd, uint32_t length, unsigned access, bool flawed) {
  const uint64_t id = works_.size();
  Work& work = works_.emplace_back();
  const Mr* mr = PickMr(pd, access, flawed);
  if (mr == nullptr || (length == 0 && Chance(50))) return id;
  const bool wrong_key = flawed && Chance(25);
  const bool past_end = flawed && length > 0 && Chance(30);
  work.base = mr->base;
  const uint32_t count = length > 8 ? OneOf({1U, 1U, 2U, kMaxPieces}) : 1;
  for (uint32_t left = length, i = count; i-- > 0;) {
    const uint32_t size = i == 0 ? left : Below(left / 2);
    const size_t offset = past_end && i == 0 ? mr->end - size + 1 : Reserve(size);
    work.pieces.push_back({mr->base + offset, size, mr->lkey ^ (wrong_key ? kOtherTag : 0)});
    work.text += Join(size, i == 0 ? " B in " : "+");
    left -= size;
  }
  work.text += mr->name;
  if (wrong_key) work.text += " !wrong-lkey";
  if (past_end) work.text += " !past-end";
  if (mr->verbs == nullptr) work.text += " !deregistered";
  if (mr->pd != &pd) work.text += " !other-pd";
  if ((mr->access & access) != access) work.text += " !read-only";
  return id;
}

void Sequence::AddTarget(const Qp& qp, ibv_send_wr& request, uint32_t length, bool alone) {
  std::string& text = works_[request.wr_id].text;
  const bool atomic = IsAtomic(request.opcode);
  uint64_t address = 0;
  uint32_t rkey = 0;
  if (alone && !mws_.empty() && Chance(60)) {
    const Mw& mw = mws_[Below(mws_.size())];
    const bool earlier = Chance(10);
    const bool outside = length > 0 && Chance(1);
    address = mw.address + (outside ? kWindowBytes : 8 * Below(32));
    rkey = earlier ? mw.earlier_rkey : mw.rkey;
    text += Join(" at ", mw.name, earlier ? " earlier-rkey" : "", outside ? " outside" : "");
  } else {
    const Mr* mr = PickMr(*qp.peer->pd, kRemoteAccess, Chance(15));
    if (mr == nullptr) mr = &mrs_.back();
    const bool wrong_key = Chance(3);
    const bool past_end = Chance(3);
    const size_t last = atomic ? mr->end / 8 * 8 : mr->end - length + 1;
    address = mr->base + (past_end ? last : atomic ? kAtomicWords + 8 * Below(2) : Reserve(length));
    rkey = mr->rkey ^ (wrong_key ? kOtherTag : 0);
    text += Join(" at ", mr->name, wrong_key ? " wrong-rkey" : "", past_end ? " past-end" : "");
  }
  if (!atomic) {
    request.wr.rdma = {address, rkey};
    return;
  }
  if (alone && Chance(1)) {
    ++address;
    text += " misaligned";
  }
  request.wr.atomic = {address, 0, Below(1000), rkey};
  std::memcpy(&request.wr.atomic.compare_add, device_.arena + kAtomicWords, sizeof(uint64_t));
}

// Invalidating a type 2 window that is not bound crashes Soft-RoCE's kernel.
uint32_t Sequence::PickKeyToInvalidate(const Qp& at, std::string& text) {
  const bool any = Chance(3);
  Mw* mw = Pick(mws_, [&](const Mw& each) {
    return each.type == IBV_MW_TYPE_1 || (each.bound && (any || each.qp == &at));
  });
  if (mw == nullptr) {
    text += " of an MR";
    return mrs_.back().rkey;
  }
  mw->bound = false;
  text += Join(" of ", mw->name, " type ", mw->type, mw->qp != &at ? " elsewhere" : "");
  return mw->rkey;
}

ibv_wr_opcode Sequence::PickOpcode(const Qp& qp, bool alone) {
  const Mw* window = Pick(mws_, [](const Mw& mw) { return mw.bound; });
  if (alone && Chance(window != nullptr ? 25 : 2)) {
    const bool local = window != nullptr ? window->qp == &qp : Chance(50);
    const ibv_wr_opcode opcode = local ? IBV_WR_LOCAL_INV : IBV_WR_SEND_WITH_INV;
    if (qp.type == IBV_QPT_RC || Chance(3)) return opcode;
  }
  while (true) {
    const auto opcode = static_cast<ibv_wr_opcode>(Below(IBV_WR_ATOMIC_FETCH_AND_ADD + 1));
    if (TypeHas(qp.type, opcode) || (alone && Chance(3))) return opcode;
  }
}

ibv_send_wr Sequence::MakeSend(Qp& qp, Ah* ah, bool alone) {
  ibv_send_wr request{.opcode = PickOpcode(qp, alone)};
  const ibv_wr_opcode opcode = request.opcode;
  const bool inbound = opcode == IBV_WR_RDMA_READ || IsAtomic(opcode);
  const bool flawed = alone && Chance(10);
  const bool inlined = !inbound && !flawed && opcode != IBV_WR_LOCAL_INV && Chance(15);
  // How much of a failing message leaves is up to the device. And once Soft-RoCE has dropped the
  // last packet of a UC write, it drops all else.
  const bool short_only = flawed || (qp.type == IBV_QPT_UC && opcode == IBV_WR_RDMA_WRITE_WITH_IMM);
  uint32_t length = OneOf({0U, 1 + Below(16), Below(kLeastMtu), kLeastMtu});
  if (!short_only && Chance(40)) length = kLeastMtu + 1 + Below(kLongestMessage - kLeastMtu);
  if (inlined) length = Below(kMaxInline + 4);
  if (IsAtomic(opcode)) length = sizeof(uint64_t);
  if (opcode == IBV_WR_LOCAL_INV) length = 0;
  if (qp.type == IBV_QPT_UD && alone && !inlined && !flawed && Below(400) == 0) length = 1025;
  request.wr_id = AddWork(*qp.pd, length, inbound ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0, flawed);

  Work& work = works_.back();
  if (work.pieces.empty()) {
    length = 0;
    if (IsAtomic(opcode)) request.opcode = IBV_WR_RDMA_READ;
  }
  for (ibv_sge& piece : work.pieces) {
    if (inlined) piece.addr += reinterpret_cast<uintptr_t>(device_.arena) - work.base;
  }
  if (length > 0 && Chance(1)) {
    work.pieces.resize(kMaxPieces + 1);
    work.text += " too-many-pieces";
  }
  request.sg_list = work.pieces.data();
  request.num_sge = static_cast<int>(work.pieces.size());
  request.send_flags = (Chance(85) ? unsigned{IBV_SEND_SIGNALED} : 0) |
                       (Chance(30) ? unsigned{IBV_SEND_SOLICITED} : 0) |
                       (inlined ? unsigned{IBV_SEND_INLINE} : 0);
  // Soft-RoCE hangs if it has to repeat a fenced request.
  if (Flows(qp) && Chance(10)) request.send_flags |= IBV_SEND_FENCE;
  request.imm_data = htobe32(Below(1000));
  work.text = Join("#", request.wr_id, " ", NameOf(request.opcode), " ",
                   SendFlagNames(request.send_flags), " ", work.text);
  if (!TypeHas(qp.type, opcode)) work.text += " !opcode";
  if (opcode == IBV_WR_LOCAL_INV || opcode == IBV_WR_SEND_WITH_INV) {
    request.invalidate_rkey =
        PickKeyToInvalidate(opcode == IBV_WR_LOCAL_INV ? qp : *qp.peer, work.text);
  }
  if (ah != nullptr) {
    const bool wrong_key = Chance(5);
    request.wr.ud = {ah->verbs, qp.peer->number, kQueueKey + (wrong_key ? 1 : 0)};
    work.text +=
        Join(" by ", ah->name, ah->pd != qp.pd ? " !other-pd" : "", wrong_key ? " wrong-qkey" : "");
  } else if (IsOneSided(opcode)) {
    AddTarget(qp, request, length, alone);
  }
  return request;
}

void Sequence::AfterPost(Qp& qp, bool flowed) {
  qp.last_send = works_.size() - 1;
  qp.stalled |= !flowed;
  if (qp.state >= IBV_QPS_RTS) return PrintOutcomes();
  // Soft-RoCE keeps a request that it has refused for the QP's state, and would send it later.
  if (qp.state == IBV_QPS_RESET) MoveTo(qp, IBV_QPS_INIT);
  MoveTo(qp, IBV_QPS_RESET);
}

// Soft-RoCE goes on after SQD only at the next post, even if it refuses that.
void Sequence::RingDoorbell(const Qp& qp) {
  ibv_sge pieces[kMaxPieces + 1]{};
  ibv_send_wr request{.sg_list = pieces, .num_sge = kMaxPieces + 1, .opcode = IBV_WR_SEND};
  ibv_send_wr* bad = nullptr;
  Print("post_send", qp.name + ", too-many-pieces",
        ErrnoName(ibv_post_send(qp.verbs, &request, &bad)));
}

void Sequence::PostSends() {
  Qp* qp = PickSender();
  if (qp == nullptr || (qp->state < IBV_QPS_RTS && Chance(70))) return;
  if (qp->peer->verbs != nullptr && Chance(60)) PostReceives(*qp->peer);
  const bool flows = Flows(*qp);
  const uint32_t count = Chance(70) ? 1 : 2 + Below(3);
  const bool alone = count == 1 && flows;
  Ah* ah = nullptr;
  if (qp->type == IBV_QPT_UD) {
    const bool any = alone && Chance(20);
    ah = Pick(ahs_, [&](const Ah& each) { return any || each.pd == qp->pd; });
    if (ah == nullptr && (ah = CreateAh(*qp->pd)) == nullptr) return;
  }
  std::vector<ibv_send_wr> requests;
  while (requests.size() < count) requests.push_back(MakeSend(*qp, ah, alone));
  const std::string text = Join(qp->name, " in ", NameOf(qp->state), ", ", Chain(requests, works_));
  ibv_send_wr* bad = nullptr;
  const int error = ibv_post_send(qp->verbs, requests.data(), &bad);
  Print("post_send", text, ResultOf(error, bad));
  AfterPost(*qp, flows);
}

void Sequence::PostReceives(Qp& qp) {
  std::vector<ibv_recv_wr> requests(1 + Below(3));
  for (ibv_recv_wr& request : requests) {
    const uint32_t length = Chance(92) ? kLongestMessage + sizeof(ibv_grh) : Below(kLeastMtu);
    request.wr_id = AddWork(*qp.pd, length, IBV_ACCESS_LOCAL_WRITE, Chance(5));
    Work& work = works_.back();
    work.is_receive = true;
    work.text = Join("#", request.wr_id, " RECV ", work.text);
    if (Chance(1)) {
      work.pieces.resize(kMaxPieces + 1);
      work.text += " too-many-pieces";
    }
    request.sg_list = work.pieces.data();
    request.num_sge = static_cast<int>(work.pieces.size());
  }
  const std::string chain = Chain(requests, works_);
  ibv_recv_wr* bad = nullptr;
  if (qp.srq != nullptr && Chance(98)) {
    const int error = ibv_post_srq_recv(qp.srq->verbs, requests.data(), &bad);
    return Print("post_srq_recv", Join(qp.srq->name, ", ", chain), ResultOf(error, bad));
  }
  const int error = ibv_post_recv(qp.verbs, requests.data(), &bad);
  Print("post_recv", Join(qp.name, " in ", NameOf(qp.state), ", ", chain), ResultOf(error, bad));
  if (qp.state != IBV_QPS_ERR) return;
  // Soft-RoCE flushes them only once something makes it look.
  MoveTo(qp, IBV_QPS_ERR);
  PrintOutcomes();
}

void Sequence::PostAnyReceives() {
  if (Qp* qp = Pick(qps_)) PostReceives(*qp);
}

void Sequence::PostAtomicWrite() {
#ifdef UROCE_VERBS_HAVE_ATOMIC_WRITE
  Qp* qp = Pick(qps_, [](const Qp& each) { return each.extended && Flows(each); });
  if (qp == nullptr) return;
  ibv_send_wr request{.wr_id = works_.size(), .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD};
  works_.push_back({.text = Join("#", request.wr_id, " ATOMIC_WRITE")});
  AddTarget(*qp, request, sizeof(uint64_t), true);
  ibv_qp_ex* batch = ibv_qp_to_qp_ex(qp->verbs);
  ibv_wr_start(batch);
  batch->wr_id = request.wr_id;
  batch->wr_flags = IBV_SEND_SIGNALED;
  ibv_wr_atomic_write(batch, request.wr.atomic.rkey, request.wr.atomic.remote_addr,
                      &request.wr.atomic.swap);
  Print("wr_complete", Join(qp->name, ", ", works_.back().text), ErrnoName(ibv_wr_complete(batch)));
  AfterPost(*qp, true);
#endif
}

void Sequence::Bind() {
  Qp* qp = PickSender();
  if (qp == nullptr || !Flows(*qp) || (qp->type == IBV_QPT_UD && Below(200) != 0)) return;
  Mw* mw = Pick(mws_, [](const Mw& each) { return !each.unsettled; });
  if (mw == nullptr || Chance(30)) mw = AllocMw(*qp->pd);
  Mr* mr = Chance(85) ? PickMr(*qp->pd, IBV_ACCESS_MW_BIND, false) : Pick(mrs_);
  if (mw == nullptr || mr == nullptr) return;
  const bool past_end = Chance(4);
  const bool zero_based = !past_end && Chance(10);
  const size_t offset =
      past_end ? mr->end - kWindowBytes + 1 : (Reserve(kWindowBytes + 8) + 7) / 8 * 8;
  const unsigned access = (Chance(70) ? kRemoteAccess : 2 * Below(8)) |
                          (zero_based ? unsigned{IBV_ACCESS_ZERO_BASED} : 0);
  const ibv_mw_bind_info info{mr->verbs, mr->base + offset, Chance(5) ? 0 : kWindowBytes, access};
  const uint64_t id = works_.size();
  const std::string text =
      Join("#", id, " BIND ", mw->name, " type ", mw->type, " to ", info.length, " B in ", mr->name,
           " ", AccessNames(access), past_end ? " past-end" : "");
  works_.push_back({.text = text, .binds = mw});
  const uint32_t rkey = ibv_inc_rkey(mw->rkey);
  int error = 0;
  if (mw->type == IBV_MW_TYPE_1) {
    ibv_mw_bind bind{id, IBV_SEND_SIGNALED, info};
    error = ibv_bind_mw(qp->verbs, mw->verbs, &bind);
  } else {
    ibv_send_wr request{.wr_id = id, .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED};
    request.bind_mw = {mw->verbs, rkey, info};
    ibv_send_wr* bad = nullptr;
    error = ibv_post_send(qp->verbs, &request, &bad);
  }
  Print(mw->type == IBV_MW_TYPE_1 ? "bind_mw" : "post_send", Join(qp->name, ", ", text),
        ErrnoName(error));
  if (error != 0) return;
  mw->unsettled = true;
  AfterPost(*qp, true);
  if (mw->unsettled) return;
  mw->bound = info.length > 0;
  mw->qp = qp;
  mw->earlier_rkey = std::exchange(mw->rkey, rkey);
  mw->verbs->rkey = rkey;
  mw->address = zero_based ? 0 : info.addr / 8 * 8;
}

}  // namespace uroce::differential
