#pragma once

#include <rdma/rdma_cma.h>

#include <memory>

#include "tools/conform/protocol.h"
#include "tools/conform/socket_address.h"

namespace uroce::conform {

inline Reply Outcome(int error, const char* call) {
  return error == 0 ? Reply{} : Refusal(error, call);
}
inline Reply Failed(const char* call) { return Refusal(errno != 0 ? errno : EIO, call); }

// Connects a case's QP, which is in INIT, through rdma_cm. It takes each step only when told to.
class CmBench {
 public:
  CmBench(const SocketAddress& own, const SocketAddress& runner, ibv_qp* qp, const QpSetup& setup);

  Reply Take(uint32_t step, uint16_t port);
  Reply PollEvent();

 private:
  using Id = std::unique_ptr<rdma_cm_id, int (*)(rdma_cm_id*)>;

  bool Create(Id& id);
  bool Awaits(rdma_cm_event_type type);
  Reply Listen();
  Reply Connect(uint16_t port);
  Reply Accept();

  SocketAddress own_;
  SocketAddress runner_;
  ibv_qp* qp_;
  rdma_conn_param parameters_;
  std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)> channel_{
      nullptr, rdma_destroy_event_channel};
  Id listener_{nullptr, rdma_destroy_id};
  Id id_{nullptr, rdma_destroy_id};
};

}  // namespace uroce::conform
