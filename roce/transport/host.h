#pragma once

#include <cstdint>

#include "roce/transport/diagnostics.h"
#include "roce/transport/link.h"
#include "roce/wire/path.h"

namespace uroce::roce {

// The values are those of verbs.
enum class AsyncEvent : uint8_t {
  kCqError = 0,
  kQpFatal = 1,
  kQpRequestError = 2,
  kQpAccessError = 3,
  kCommunicationEstablished = 4,
  kSendQueueDrained = 5,
  kSrqLimitReached = 15,
  kLastWqeReached = 16,
};

// A stretch of time in which pause frames kept frames from leaving the port.
struct PausePeriod {
  Time since{};
  Time until{};  // kNever while it lasts.
};

// What an Adapter needs from whatever runs it. None of these may call back into the Adapter.
class Host : public Observer {
 public:
  // Asked when a QP connects, and for each datagram.
  virtual Link& LinkTo(const Path& path, uint32_t destination_qp) = 0;

  // `owner` is that of the QP, CQ or SRQ concerned.
  virtual void Raise(AsyncEvent event, void* owner) = 0;
  virtual void NotifyCompletion(void* cq_owner) = 0;

  // Only a port that queues frames behind its links has any.
  virtual PausePeriod LastPause(uint8_t /*priority*/) { return {}; }
};

}  // namespace uroce::roce
