#pragma once

#include <deque>

#include "roce/cm/manager.h"
#include "roce/transport/queue_pair.h"
#include "tools/conform/protocol.h"

namespace uroce::conform {

// What rdma_cm is to the agent, for the transport in this process: it connects one QP.
class LocalCm {
 public:
  LocalCm(const roce::Time& now, roce::QueuePair& qp, const roce::QpAttributes& attributes)
      : now_(now), qp_(qp), attributes_(attributes) {}

  Reply Take(uint32_t step, uint16_t port);
  Reply PollEvent();

  void Receive(const roce::Packet& packet);
  // Also fires its timers.
  std::optional<std::vector<uint8_t>> NextFrame();
  roce::Time NextDeadline() const { return manager_.NextDeadline(); }

 private:
  roce::cm::QpOffer Offer() const;
  bool Connect(uint16_t port);
  bool Accept();
  void OnEvent(const roce::cm::Event& event);

  const roce::Time& now_;
  roce::QueuePair& qp_;
  roce::QpAttributes attributes_;
  roce::cm::Manager manager_{{.seed = 1}};
  roce::cm::Handle handle_ = 0;
  bool listens_ = false;
  std::deque<uint32_t> events_;
};

}  // namespace uroce::conform
