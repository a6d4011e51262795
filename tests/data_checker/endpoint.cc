#include "tests/data_checker/endpoint.h"

#include <bit>
#include <cinttypes>
#include <ctime>

#include "tests/data_checker/failure.h"

namespace uroce::tests {

Endpoint::Endpoint(const Options& options, Bytes memory, int xrc_file)
    : options_(options), context_(OpenDevice(options.device)) {
  if (context_ == nullptr) Fail("cannot open an RDMA device: check --device, or use `uroce run`");
  if (ibv_query_gid(context_.get(), kPort, options.gid_index, &card_.gid) != 0 ||
      card_.gid.global.interface_id == 0) {
    Fail("the device has no GID %u: choose another --gid-index", options.gid_index);
  }
  pd_.reset(Check(ibv_alloc_pd(context_.get()), "allocate a protection domain"));
  const int access = kFullAccess | (options.workload.windows ? IBV_ACCESS_MW_BIND : 0);
  mr_.reset(Check(ibv_reg_mr(pd_.get(), memory.data(), memory.size(), access), "register memory"));
  cq_.reset(
      Check(ibv_create_cq(context_.get(), 2 * kQueueDepth, nullptr, nullptr, 0), "make a CQ"));
  CreateQueues(xrc_file);
  card_.requester = qp_->qp_num;
  card_.responder = xrc_target_ ? xrc_target_->qp_num : qp_->qp_num;
  card_.rkey = mr_->rkey;
  card_.address = AddressOf(memory.data());
}

void Endpoint::CreateQueues(int xrc_file) {
  const Workload& workload = options_.workload;
  ibv_srq_init_attr srq{.attr = {.max_wr = kQueueDepth, .max_sge = kMaxPieces}};
  ibv_qp_init_attr qp{.send_cq = cq_.get(),
                      .cap = {.max_send_wr = kQueueDepth,
                              .max_send_sge = kMaxPieces,
                              .max_inline_data = kMaxInline},
                      .qp_type = workload.transport};
  if (workload.transport == IBV_QPT_XRC_SEND) {
    xrcd_.reset(Check(OpenXrcDomain(context_.get(), xrc_file), "open an XRC domain"));
    srq_.reset(Check(CreateXrcSrq(xrcd_.get(), pd_.get(), cq_.get(), srq.attr), "make an XRC SRQ"));
    Check(ibv_get_srq_num(srq_.get(), &card_.srq_number), "get the SRQ's number");
    xrc_target_.reset(Check(CreateXrcTarget(context_.get(), xrcd_.get()), "make an XRC target"));
  } else if (workload.srq) {
    srq_.reset(Check(ibv_create_srq(pd_.get(), &srq), "make an SRQ"));
    qp.recv_cq = cq_.get();
    qp.srq = srq_.get();
  } else {
    qp.recv_cq = cq_.get();
    qp.cap.max_recv_wr = kQueueDepth;
    qp.cap.max_recv_sge = kMaxPieces;
  }
  qp_.reset(Check(ibv_create_qp(pd_.get(), &qp), "make a QP"));
}

void Endpoint::Connect(const ControlSocket& control) {
  const Workload& workload = options_.workload;
  peer_ = control.Exchange(card_);
  const QpOptions settings{
      .mtu = static_cast<ibv_mtu>(std::countr_zero(workload.mtu / 128)),
      .timeout = workload.ack_timeout,
      .rnr_timer = 8,
      .access = workload.reliable() ? kRemoteAccess : int{IBV_ACCESS_REMOTE_WRITE}};
  const Destination responder{options_.gid_index, peer_.gid, peer_.responder};
  Check(BringUp(qp_.get(), responder, settings), "connect the QP");
  if (xrc_target_) {
    const Destination requester{options_.gid_index, peer_.gid, peer_.requester};
    Check(BringUp(xrc_target_.get(), requester, settings), "connect the XRC target");
  }
  if (workload.transport == IBV_QPT_UD) {
    ibv_ah_attr address = responder.AddressVector();
    ah_.reset(Check(ibv_create_ah(pd_.get(), &address), "make an address handle"));
  }
  control.Barrier();
}

void Endpoint::ShareXrcTarget(uint32_t qp_number) {
  xrc_target_.reset(
      Check(OpenXrcTarget(context_.get(), xrcd_.get(), qp_number), "open the XRC target"));
  card_.responder = qp_number;
}

ibv_sge Endpoint::Piece(size_t offset, size_t length) const {
  return {card_.address + offset, static_cast<uint32_t>(length), mr_->lkey};
}

ibv_send_wr Endpoint::Request(ibv_wr_opcode opcode, std::span<ibv_sge> pieces, size_t remote_offset,
                              const Card& peer) const {
  ibv_send_wr request{.sg_list = pieces.data(),
                      .num_sge = static_cast<int>(pieces.size()),
                      .opcode = opcode,
                      .send_flags = IBV_SEND_SIGNALED};
  request.qp_type.xrc.remote_srqn = peer.srq_number;
  if (ah_) {
    request.wr.ud = {.ah = ah_.get(), .remote_qpn = peer.responder, .remote_qkey = kQkey};
  } else {
    SetRemote(request, peer.address + remote_offset, peer.rkey);
  }
  return request;
}

void Endpoint::Post(ibv_send_wr request) const {
  ibv_send_wr* refused = nullptr;
  Check(ibv_post_send(qp_.get(), &request, &refused), "post a request");
}

void Endpoint::PostReceive(uint64_t id, std::span<ibv_sge> pieces) const {
  ibv_recv_wr receive{
      .wr_id = id, .sg_list = pieces.data(), .num_sge = static_cast<int>(pieces.size())};
  ibv_recv_wr* refused = nullptr;
  Check(srq_ ? ibv_post_srq_recv(srq_.get(), &receive, &refused)
             : ibv_post_recv(qp_.get(), &receive, &refused),
        "post a receive");
}

ibv_wc Endpoint::Await(const ControlSocket& control) const {
  const time_t start = time(nullptr);
  time_t checked = start;
  ibv_wc completion{};
  for (int polled = 0; (polled = ibv_poll_cq(cq_.get(), 1, &completion)) != 1;) {
    if (polled < 0) Fail("cannot poll the CQ");
    const time_t now = time(nullptr);
    if (std::exchange(checked, now) == now) continue;
    control.CheckPeerIsAlive();
    if (now - start > options_.patience_seconds) Fail("nothing completed within --patience");
  }
  if (completion.status != IBV_WC_SUCCESS) {
    Fail("work request %" PRIu64 " failed: %s", completion.wr_id,
         ibv_wc_status_str(completion.status));
  }
  return completion;
}

void CheckPattern(Bytes bytes, uint64_t seed, const char* what) {
  if (const std::optional<size_t> offset = FindPatternMismatch(bytes, seed)) {
    Fail("wrong byte at offset %zu of %s", *offset, what);
  }
}

}  // namespace uroce::tests
