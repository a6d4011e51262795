#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <optional>
#include <vector>

#include "tools/conform/agent/cm_bench.h"

namespace uroce::conform {

// The port under test, and the way from it to the runner.
struct Port {
  ibv_context* context = nullptr;
  ibv_ah_attr path{};
  SocketAddress own;
  SocketAddress runner;
};

// The verbs objects of one case. Open() comes first, and the rest only if it succeeded.
class Bench {
 public:
  explicit Bench(const Port& port) : port_(port) {}

  Reply Open(const QpSetup& setup);
  Reply Modify(ibv_qp_state state);
  Reply PostSend(const Work& work);
  Reply PostReceive(const Work& work);
  Reply PollCompletion();
  Reply PollEvent();
  Reply QueryState();
  Reply Arm(uint32_t limit);
  Reply Manage(uint32_t step, uint16_t port);
  uint8_t* buffer() { return buffer_.data(); }

 private:
  template <typename T>
  using Owned = std::unique_ptr<T, int (*)(T*)>;

  Reply CheckAbilities();
  bool Needs(uint32_t any_of) const { return (setup_.needs & any_of) != 0; }
  Reply Register();
  Reply CreateSrq(Opened& opened);
  Reply CreateQp();
  Reply PostExtended(const Work& work);
  int ListOf(const Work& work, ibv_sge* list);

  Port port_;
  QpSetup setup_;
  ibv_qp_state state_ = IBV_QPS_RESET;
  bool has_atomics_ = false;
  uint32_t window_key_ = 0;  // That it has once it is bound.
  // They are destroyed from the last to the first. The buffer's second half is not registered: it
  // takes what a broken bounds check lets through.
  std::vector<uint8_t> buffer_ = std::vector<uint8_t>(size_t{2} * kBufferBytes);
  Owned<ibv_pd> domain_{nullptr, ibv_dealloc_pd};
  Owned<ibv_pd> foreign_domain_{nullptr, ibv_dealloc_pd};
  std::vector<Owned<ibv_mr>> regions_;
  Owned<ibv_mw> window_{nullptr, ibv_dealloc_mw};
  Owned<ibv_xrcd> xrc_domain_{nullptr, ibv_close_xrcd};
  Owned<ibv_ah> handle_{nullptr, ibv_destroy_ah};
  Owned<ibv_cq> cq_{nullptr, ibv_destroy_cq};
  Owned<ibv_srq> srq_{nullptr, ibv_destroy_srq};
  Owned<ibv_qp> qp_{nullptr, ibv_destroy_qp};
  std::optional<CmBench> cm_;
};

}  // namespace uroce::conform
