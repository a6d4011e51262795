#include "tools/conform/agent/bench.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>

#include <bit>

namespace uroce::conform {
namespace {

// Older headers lack these.
constexpr uint32_t kFlushWork = 14;
constexpr uint32_t kAtomicWriteWork = 15;
constexpr uint64_t kPostsFlush = 1 << 11;
constexpr uint64_t kPostsAtomicWrite = 1 << 12;
constexpr uint64_t kServesFlush = uint64_t{1} << 38;
constexpr uint64_t kServesAtomicWrite = uint64_t{1} << 40;

// Returns false if the headers lack the call.
template <typename ExtendedQp>
bool AddExtended(ExtendedQp* qp, const Work& work) {
  if constexpr (requires { qp->wr_flush; }) {
    if (work.opcode == kFlushWork) {
      qp->wr_flush(qp, work.rkey, work.remote_address, work.length, /*global*/ 1, /*range*/ 0);
      return true;
    }
  }
  if constexpr (requires { qp->wr_atomic_write; }) {
    if (work.opcode == kAtomicWriteWork) {
      qp->wr_atomic_write(qp, work.rkey, work.remote_address, &work.swap_or_add);
      return true;
    }
  }
  return false;
}

ibv_mtu MtuOf(uint32_t bytes) { return static_cast<ibv_mtu>(std::countr_zero(bytes | 4096) - 7); }

// What the step up to `state` requires.
int MaskFor(uint32_t kind, ibv_qp_state state) {
  const auto only = [](bool condition, int mask) { return condition ? mask : 0; };
  switch (state) {
    case IBV_QPS_INIT:
      return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (kind == kUdQp ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    case IBV_QPS_RTR:
      return only(kind != kUdQp, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
             only(kind == kRcQp || kind == kXrcReceiveQp,
                  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    case IBV_QPS_RTS:
      return IBV_QP_SQ_PSN | only(IsReliableQp(kind), IBV_QP_TIMEOUT) |
             only(kind == kRcQp || kind == kXrcSendQp,
                  IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    default:
      return 0;
  }
}

}  // namespace

Reply Bench::Open(const QpSetup& setup) {
  setup_ = setup;
  if (Reply reply = CheckAbilities(); reply.error != 0) return reply;
  Reply opened = Register();
  if (opened.error != 0) return opened;
  cq_.reset(ibv_create_cq(port_.context, 2 * kQueueDepth, nullptr, nullptr, 0));
  if (cq_ == nullptr) return Failed("ibv_create_cq");
  if (Reply reply = CreateSrq(opened.opened); reply.error != 0) return reply;
  if (Reply reply = CreateQp(); reply.error != 0) return reply;
  if (Needs(kNeedsCm)) cm_.emplace(port_.own, port_.runner, qp_.get(), setup);
  if (setup.kind == kUdQp) {
    handle_.reset(ibv_create_ah(domain_.get(), &port_.path));
    if (handle_ == nullptr) return Failed("ibv_create_ah");
  }
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    if (state > setup.state) break;
    if (Reply reply = Modify(state); reply.error != 0) return reply;
  }
  opened.opened.qp = qp_->qp_num;
  return opened;
}

Reply Bench::CreateSrq(Opened& opened) {
  const ibv_srq_attr size{.max_wr = kQueueDepth, .max_sge = 2};
  if (setup_.kind == kXrcReceiveQp) {
    ibv_xrcd_init_attr unnamed{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
    xrc_domain_.reset(ibv_open_xrcd(port_.context, &unnamed));
    if (xrc_domain_ == nullptr) return Failed("ibv_open_xrcd");
    ibv_srq_init_attr_ex wanted{.attr = size,
                                .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                             IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                                .srq_type = IBV_SRQT_XRC,
                                .pd = domain_.get(),
                                .xrcd = xrc_domain_.get(),
                                .cq = cq_.get()};
    srq_.reset(ibv_create_srq_ex(port_.context, &wanted));
    if (srq_ == nullptr) return Failed("ibv_create_srq_ex");
    return Outcome(ibv_get_srq_num(srq_.get(), &opened.srq), "ibv_get_srq_num");
  }
  if (!Needs(kNeedsSrq)) return {};
  ibv_srq_init_attr wanted{.attr = size};
  srq_.reset(ibv_create_srq(domain_.get(), &wanted));
  return srq_ != nullptr ? Reply{} : Failed("ibv_create_srq");
}

Reply Bench::CreateQp() {
  ibv_qp_init_attr_ex wanted{.qp_type = static_cast<ibv_qp_type>(setup_.kind)};
  if (setup_.kind == kXrcReceiveQp) {
    wanted.comp_mask = IBV_QP_INIT_ATTR_XRCD;
    wanted.xrcd = xrc_domain_.get();
  } else {
    const bool receives = setup_.kind != kXrcSendQp;
    wanted.comp_mask = IBV_QP_INIT_ATTR_PD;
    wanted.pd = domain_.get();
    wanted.send_cq = cq_.get();
    wanted.recv_cq = receives ? cq_.get() : nullptr;
    wanted.srq = srq_.get();
    wanted.cap = {kQueueDepth, receives ? kQueueDepth : 0, 2, receives ? 2U : 0, 0};
  }
  wanted.send_ops_flags = (Needs(kPosted * kNeedsFlush) ? kPostsFlush : 0) |
                          (Needs(kPosted * kNeedsAtomicWrite) ? kPostsAtomicWrite : 0);
  if (wanted.send_ops_flags != 0) wanted.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  qp_.reset(ibv_create_qp_ex(port_.context, &wanted));
  return qp_ != nullptr ? Reply{} : Failed("ibv_create_qp_ex");
}

Reply Bench::CheckAbilities() {
  ibv_device_attr_ex extended{};
  const ibv_device_attr& device = extended.orig_attr;
  ibv_port_attr port{};
  if (ibv_query_device_ex(port_.context, nullptr, &extended) != 0)
    return Failed("ibv_query_device");
  if (ibv_query_port(port_.context, port_.path.port_num, &port) != 0) {
    return Failed("ibv_query_port");
  }
  has_atomics_ = device.atomic_cap != IBV_ATOMIC_NONE;
  if (setup_.kind != kXrcSendQp && setup_.kind != kXrcReceiveQp &&
      (setup_.kind < kRcQp || setup_.kind > kUdQp)) {
    return Refusal(EINVAL, "no such QP type");
  }
  const auto either_way = [](uint32_t need) { return need | need * kPosted; };
  const uint64_t flags = extended.device_cap_flags_ex | device.device_cap_flags;
  const std::pair<uint32_t, bool> abilities[] = {
      {either_way(kNeedsAtomic), has_atomics_},
      {either_way(kNeedsFlush), (flags & kServesFlush) != 0},
      {either_way(kNeedsAtomicWrite), (flags & kServesAtomicWrite) != 0},
      {kNeedsXrc, (flags & IBV_DEVICE_XRC) != 0},
      {kNeedsSrq, device.max_srq > 0},
      {kNeedsWindows,
       (flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)) != 0}};
  for (const auto& [need, able] : abilities) {
    if (Needs(need) && !able)
      return Refusal(EOPNOTSUPP, "the device lacks " + NamesOfNeeds(setup_.needs & need));
  }
  if (MtuOf(setup_.mtu) > port.active_mtu) {
    return Refusal(EOPNOTSUPP, "the port's active MTU is below the case's");
  }
  if (int64_t{setup_.read_depth} > device.max_qp_init_rd_atom ||
      int64_t{setup_.responder_depth} > device.max_qp_rd_atom) {
    return Refusal(EOPNOTSUPP, "the device allows fewer reads in flight than the case");
  }
  return {};
}

Reply Bench::Register() {
  domain_.reset(ibv_alloc_pd(port_.context));
  foreign_domain_.reset(ibv_alloc_pd(port_.context));
  if (domain_ == nullptr || foreign_domain_ == nullptr) return Failed("ibv_alloc_pd");
  Reply reply{.opened = {.address = reinterpret_cast<uintptr_t>(buffer())}};
  for (uint32_t region = 0; region < kWindow; ++region) {
    const unsigned access =
        AccessOf(region, setup_.needs) & ~(has_atomics_ ? 0 : IBV_ACCESS_REMOTE_ATOMIC);
    ibv_pd* domain = region == kForeign ? foreign_domain_.get() : domain_.get();
    Owned<ibv_mr> made(ibv_reg_mr(domain, buffer(), kBufferBytes, access), ibv_dereg_mr);
    if (made == nullptr) return Failed("ibv_reg_mr");
    reply.opened.lkeys[region] = made->lkey;
    reply.opened.rkeys[region] = made->rkey;
    if (region != kStale) regions_.push_back(std::move(made));
  }
  if (!Needs(kNeedsWindows)) return reply;
  window_.reset(ibv_alloc_mw(domain_.get(), IBV_MW_TYPE_2));
  if (window_ == nullptr) return Failed("ibv_alloc_mw");
  reply.opened.rkeys[kWindow] = window_key_ = ibv_inc_rkey(window_->rkey);
  return reply;
}

Reply Bench::Modify(ibv_qp_state state) {
  ibv_qp_attr attributes{
      .qp_state = state,
      .path_mtu = MtuOf(setup_.mtu),
      .qkey = setup_.queue_key,
      .rq_psn = setup_.receive_psn,
      .sq_psn = setup_.send_psn,
      .dest_qp_num = setup_.peer_qp,
      .qp_access_flags = setup_.access & ~(has_atomics_ ? 0 : IBV_ACCESS_REMOTE_ATOMIC),
      .ah_attr = port_.path,
      .max_rd_atomic = static_cast<uint8_t>(setup_.read_depth),
      .max_dest_rd_atomic = static_cast<uint8_t>(setup_.responder_depth),
      .min_rnr_timer = static_cast<uint8_t>(setup_.min_rnr_timer),
      .port_num = port_.path.port_num,
      .timeout = static_cast<uint8_t>(setup_.timeout),
      .retry_cnt = static_cast<uint8_t>(setup_.retry_count),
      .rnr_retry = static_cast<uint8_t>(setup_.rnr_retry)};
  if (setup_.kind == kUcQp) attributes.qp_access_flags &= IBV_ACCESS_REMOTE_WRITE;
  const int mask = IBV_QP_STATE | (state > state_ ? MaskFor(setup_.kind, state) : 0);
  const int error = ibv_modify_qp(qp_.get(), &attributes, mask);
  if (error == 0) state_ = state;
  return Outcome(error, "ibv_modify_qp");
}

int Bench::ListOf(const Work& work, ibv_sge* list) {
  const auto base = reinterpret_cast<uintptr_t>(buffer());
  int count = 0;
  if (work.length != 0) list[count++] = {base + work.offset, work.length, work.lkey};
  if (work.second_length != 0) {
    list[count++] = {base + work.second_offset, work.second_length, work.lkey};
  }
  return count;
}

Reply Bench::PostSend(const Work& work) {
  // An inline send would read the list's addresses with no key to check them.
  constexpr unsigned kAllowedFlags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED;
  if (setup_.kind == kXrcReceiveQp) return Refusal(EINVAL, "an XRC target cannot send");
  if (work.opcode == kFlushWork || work.opcode == kAtomicWriteWork) return PostExtended(work);
  if (work.opcode > IBV_WR_SEND_WITH_INV || (work.opcode == IBV_WR_BIND_MW && window_ == nullptr)) {
    return Refusal(EINVAL, "no such opcode");
  }
  ibv_sge list[2];
  ibv_send_wr request{.wr_id = work.id,
                      .sg_list = list,
                      .num_sge = ListOf(work, list),
                      .opcode = static_cast<ibv_wr_opcode>(work.opcode),
                      .send_flags = work.flags & kAllowedFlags};
  request.imm_data = htonl(work.immediate_or_key);
  if (request.opcode >= IBV_WR_LOCAL_INV) request.invalidate_rkey = work.immediate_or_key;
  if (request.opcode == IBV_WR_LOCAL_INV || request.opcode == IBV_WR_BIND_MW) request.num_sge = 0;
  request.qp_type.xrc.remote_srqn = work.srq;
  if (request.opcode == IBV_WR_BIND_MW) {
    const uint64_t address = reinterpret_cast<uintptr_t>(buffer()) + work.offset;
    request.bind_mw = {
        window_.get(), window_key_, {regions_[kAll].get(), address, work.length, work.access}};
  } else if (setup_.kind == kUdQp) {
    request.wr.ud = {handle_.get(), setup_.peer_qp, work.queue_key};
  } else if (request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
    request.wr.atomic = {work.remote_address, work.compare, work.swap_or_add, work.rkey};
  } else if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    request.wr.atomic = {work.remote_address, work.swap_or_add, 0, work.rkey};
  } else {
    request.wr.rdma = {work.remote_address, work.rkey};
  }
  ibv_send_wr* bad = nullptr;
  return Outcome(ibv_post_send(qp_.get(), &request, &bad), "ibv_post_send");
}

Reply Bench::PostExtended(const Work& work) {
  const uint32_t need = work.opcode == kFlushWork ? kNeedsFlush : kNeedsAtomicWrite;
  if (!Needs(kPosted * need)) return Refusal(EINVAL, "the case has not asked for that opcode");
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(qp_.get());
  ibv_wr_start(qp);
  qp->wr_id = work.id;
  qp->wr_flags = work.flags & (IBV_SEND_FENCE | IBV_SEND_SIGNALED);
  if (AddExtended(qp, work)) return Outcome(ibv_wr_complete(qp), "ibv_wr_complete");
  ibv_wr_abort(qp);
  return Refusal(EOPNOTSUPP, "the agent was built with a libibverbs that cannot post it");
}

Reply Bench::Arm(uint32_t limit) {
  if (srq_ == nullptr) return Refusal(EINVAL, "the case has no SRQ");
  ibv_srq_attr attributes{.srq_limit = limit};
  return Outcome(ibv_modify_srq(srq_.get(), &attributes, IBV_SRQ_LIMIT), "ibv_modify_srq");
}

Reply Bench::Manage(uint32_t step, uint16_t port) {
  return cm_ ? cm_->Take(step, port) : Refusal(EINVAL, "the case has not asked for the CM");
}

Reply Bench::PostReceive(const Work& work) {
  ibv_sge list[2];
  ibv_recv_wr request{.wr_id = work.id, .sg_list = list, .num_sge = ListOf(work, list)};
  ibv_recv_wr* bad = nullptr;
  if (srq_ != nullptr)
    return Outcome(ibv_post_srq_recv(srq_.get(), &request, &bad), "ibv_post_srq_recv");
  return Outcome(ibv_post_recv(qp_.get(), &request, &bad), "ibv_post_recv");
}

Reply Bench::PollCompletion() {
  ibv_wc done{};
  const int count = ibv_poll_cq(cq_.get(), 1, &done);
  if (count < 0) return Refusal(EIO, "ibv_poll_cq");
  return {.found = static_cast<uint32_t>(count),
          .completed = {
              done.wr_id, done.status, done.opcode, done.wc_flags, done.byte_len,
              (done.wc_flags & IBV_WC_WITH_INV) != 0 ? done.invalidated_rkey : ntohl(done.imm_data),
              done.src_qp}};
}

// Events of the port, or of other QPs, are passed over.
Reply Bench::PollEvent() {
  pollfd waiter{.fd = port_.context->async_fd, .events = POLLIN};
  ibv_async_event event{};
  if (poll(&waiter, 1, 0) != 1 || ibv_get_async_event(port_.context, &event) != 0) {
    return cm_ ? cm_->PollEvent() : Reply{};
  }
  const bool ours = event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED
                        ? event.element.srq == srq_.get()
                        : event.element.qp == qp_.get();
  Reply reply{.found = ours, .value = event.event_type};
  ibv_ack_async_event(&event);
  return reply;
}

Reply Bench::QueryState() {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  const int error = ibv_query_qp(qp_.get(), &attributes, IBV_QP_STATE, &initial);
  if (error != 0) return Refusal(error, "ibv_query_qp");
  return {.found = 1, .value = attributes.qp_state};
}

}  // namespace uroce::conform
