#pragma once

#include <functional>
#include <memory>

#include "absl/container/flat_hash_map.h"
#include "sim/fabric/nic.h"
#include "sim/fabric/sampler.h"

namespace uroce::sim::fabric {

// A scenario's links and switches, for the frames of real programs instead of its workloads. The
// caller stands for the NICs, and says what time it is.
class Carrier {
 public:
  using Arrival = std::function<void(roce::MutableBytes frame, uint32_t source_qp, bool damaged)>;

  // Validate() must have accepted the scenario, which must outlive this. A host's link takes frames
  // until it would need `supply` to send those that wait.
  Carrier(const Scenario& scenario, Picos supply);

  bool empty() const { return network_.pool().AllReturned(); }
  bool HasRoom(uint32_t host, const roce::Packet& packet) const;
  // Whether its switch has kept the host's link paused for so long, at the packet's priority.
  bool HasBeenPausedFor(Picos time, uint32_t host, const roce::Packet& packet) const;
  std::optional<Deadlock> LookForDeadlock() const;
  // At the time that it has advanced to.
  void Send(uint32_t from, uint32_t to, roce::Bytes bytes, const roce::Packet& packet,
            uint32_t source_qp);
  // Returns whether any frame arrived.
  bool AdvanceTo(Picos time, const Arrival& arrive);

  // Frames belong to numbered batches. This returns the number of the one that it ends.
  uint32_t EndBatch() { return batch_++; }
  // The first that has a frame on its way, or has not ended.
  uint32_t OldestBatch() const;

  // Up to the time that it has advanced to. A flow is all the payload from one host to another.
  Result ResultSoFar() const;

  // For Dispatch().
  void OnArrival(uint32_t host, Frame* frame);
  void OnHostTimer(uint32_t /*host*/) {}
  void Pump(uint32_t host) { network_.Serve(plan_.graph.Uplink(host)); }

 private:
  static constexpr int kSlotBits = 17;

  uint8_t TrafficClassOf(const roce::Packet& packet) const;

  const Scenario& scenario_;
  const Picos supply_;
  const Plan plan_;
  EventQueue events_{kSlotBits};
  Network network_;
  Site site_;
  std::vector<FlowResult> flows_;
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, uint32_t> flow_between_;
  uint64_t delivered_ = 0;
  Sampler sampler_;
  uint32_t batch_ = 0;
  const Arrival* arrive_ = nullptr;
  bool arrived_ = false;
};

}  // namespace uroce::sim::fabric
