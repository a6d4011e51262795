#pragma once

#include "roce/ring_queue.h"
#include "roce/transport/link.h"

namespace uroce::roce {

// Shares each link among its QPs, in turns.
class Scheduler {
 public:
  // Queues a QP that may have something to send.
  void Wake(QueuePair& qp);
  void Remove(QueuePair& qp);
  // Forgets a link whose QPs have all been removed.
  void Remove(Link& link);

  // Sends up to `packets_per_link` on each link. Returns false if all were idle or full.
  bool Run(uint32_t packets_per_link);
  bool HasWaitingQps() const { return !links_.empty(); }

 private:
  bool Serve(Link& link, uint32_t packets);

  RingQueue<Link*> links_;
};

}  // namespace uroce::roce
