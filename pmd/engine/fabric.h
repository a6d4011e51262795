#pragma once

#include <functional>

#include "pmd/ipc/control/verbs_messages.h"
#include "roce/wire/packet.h"

namespace uroce::pmd {

// Simulated links and switches, which the frames between a cluster's devices cross in real time.
class Fabric {
 public:
  // A frame that has crossed. It has no ICRC unless a link has damaged it.
  using Arrival = std::function<void(roce::MutableBytes frame, uint32_t source_qp, bool damaged)>;

  virtual ~Fabric() = default;

  virtual FabricPace pace() const = 0;
  // False while the device's link has enough waiting at the packet's priority.
  virtual bool HasRoom(uint32_t from_device, const roce::Packet& packet) const = 0;
  virtual void Send(uint32_t from_device, uint32_t to_device, roce::Bytes frame,
                    const roce::Packet& packet, uint32_t source_qp) = 0;
  // A later Poll() calls back, once all frames sent so far have arrived, or never will.
  virtual void AfterFramesSoFar(std::function<void()> then) = 0;
  // Catches up with the clock. Returns whether anything arrived or was called back.
  virtual bool Poll(const Arrival& arrive) = 0;
  // Call it when there is nothing left to do. Returns when to poll again.
  virtual roce::Time Rest() = 0;
};

}  // namespace uroce::pmd
