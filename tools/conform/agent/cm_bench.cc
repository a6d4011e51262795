#include "tools/conform/agent/cm_bench.h"

#include <poll.h>

namespace uroce::conform {
namespace {

constexpr int kResolveMs = 5000;

}  // namespace

CmBench::CmBench(const SocketAddress& own, const SocketAddress& runner, ibv_qp* qp,
                 const QpSetup& setup)
    : own_(own),
      runner_(runner),
      qp_(qp),
      parameters_{.responder_resources = static_cast<uint8_t>(setup.responder_depth),
                  .initiator_depth = static_cast<uint8_t>(setup.read_depth),
                  .retry_count = static_cast<uint8_t>(setup.retry_count),
                  .rnr_retry_count = static_cast<uint8_t>(setup.rnr_retry),
                  .qp_num = qp->qp_num} {
  own_.SetPort(0);
}

bool CmBench::Create(Id& id) {
  if (channel_ == nullptr) channel_.reset(rdma_create_event_channel());
  rdma_cm_id* made = nullptr;
  if (channel_ == nullptr || rdma_create_id(channel_.get(), &made, nullptr, RDMA_PS_TCP) != 0)
    return false;
  id.reset(made);
  return true;
}

bool CmBench::Awaits(rdma_cm_event_type type) {
  rdma_cm_event* event = nullptr;
  if (rdma_get_cm_event(channel_.get(), &event) != 0) return false;
  const bool came = event->event == type;
  rdma_ack_cm_event(event);
  errno = EHOSTUNREACH;
  return came;
}

Reply CmBench::Listen() {
  if (!Create(listener_) || rdma_bind_addr(listener_.get(), own_.get()) != 0 ||
      rdma_listen(listener_.get(), 1) != 0) {
    return Failed("rdma_listen");
  }
  return {.value = ntohs(rdma_get_src_port(listener_.get()))};
}

Reply CmBench::Connect(uint16_t port) {
  runner_.SetPort(port);
  if (!Create(id_) || rdma_resolve_addr(id_.get(), own_.get(), runner_.get(), kResolveMs) != 0 ||
      !Awaits(RDMA_CM_EVENT_ADDR_RESOLVED) || rdma_resolve_route(id_.get(), kResolveMs) != 0 ||
      !Awaits(RDMA_CM_EVENT_ROUTE_RESOLVED)) {
    return Failed("resolving the runner's address");
  }
  return rdma_connect(id_.get(), &parameters_) == 0 ? Reply{} : Failed("rdma_connect");
}

Reply CmBench::Accept() {
  for (const ibv_qp_state state : {IBV_QPS_RTR, IBV_QPS_RTS}) {
    ibv_qp_attr attributes{.qp_state = state};
    int mask = 0;
    if (rdma_init_qp_attr(id_.get(), &attributes, &mask) != 0) return Failed("rdma_init_qp_attr");
    if (const int error = ibv_modify_qp(qp_, &attributes, mask))
      return Outcome(error, "ibv_modify_qp");
  }
  const int result =
      listener_ != nullptr ? rdma_accept(id_.get(), &parameters_) : rdma_establish(id_.get());
  return result == 0 ? Reply{} : Failed("rdma_accept");
}

Reply CmBench::Take(uint32_t step, uint16_t port) {
  if (step == kListen) return Listen();
  if (step == kConnect) return Connect(port);
  if (id_ == nullptr) return Refusal(EINVAL, "there is no connection");
  if (step == kAccept) return Accept();
  if (step == kReject)
    return rdma_reject(id_.get(), nullptr, 0) == 0 ? Reply{} : Failed("rdma_reject");
  return rdma_disconnect(id_.get()) == 0 ? Reply{} : Failed("rdma_disconnect");
}

Reply CmBench::PollEvent() {
  if (channel_ == nullptr) return {};
  pollfd waiter{.fd = channel_->fd, .events = POLLIN};
  rdma_cm_event* event = nullptr;
  if (poll(&waiter, 1, 0) != 1 || rdma_get_cm_event(channel_.get(), &event) != 0) return {};
  const rdma_cm_event seen = *event;
  rdma_ack_cm_event(event);
  if (seen.event == RDMA_CM_EVENT_CONNECT_REQUEST) id_.reset(seen.id);
  return {.found = 1, .value = kCmEvents + seen.event};
}

}  // namespace uroce::conform
