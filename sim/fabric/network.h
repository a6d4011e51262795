#pragma once

#include <map>
#include <vector>

#include "sim/fabric/event_queue.h"
#include "sim/fabric/link_faults.h"
#include "sim/fabric/plan.h"
#include "sim/fabric/port.h"
#include "sim/fabric/random.h"
#include "sim/fabric/simulate.h"

namespace uroce::sim::fabric {

// The links and switches. network.cc queues and forwards, and network_pfc.cc pauses.
// A frame that finds its port free costs one event for the hop, and one that waits costs two.
class Network {
 public:
  Network(const Scenario& scenario, const Plan& plan, EventQueue& events);

  void AddTap(uint32_t edge, const Tap& tap);

  FrameStore& pool() { return pool_; }
  const FrameStore& pool() const { return pool_; }
  LinkFaults& faults() { return faults_; }
  std::vector<Port>& ports() { return ports_; }
  const std::vector<Port>& ports() const { return ports_; }
  const FrameQueue& queue(uint32_t edge, uint32_t priority) const {
    return queues_[Index(edge, priority)];
  }
  const Intake& intake(uint32_t edge, uint32_t priority) const {
    return intakes_[Index(edge, priority)];
  }
  uint64_t pauses() const { return pauses_; }

  // For a host. A frame goes at once if it can, and otherwise waits for Serve().
  void Offer(uint32_t edge, Frame* frame);
  // Starts the port's next frame, if it is idle and has one.
  void Serve(uint32_t edge);
  void WakeWhenIdle(uint32_t edge, Frame* next = nullptr) {
    Port& port = ports_[edge];
    if (std::exchange(port.awaits_idle, true)) return;
    events_.Push(port.busy_until, port.from_host ? EventKind::kHostIdle : EventKind::kPortIdle,
                 port.from_host ? port.from : edge, next);
  }

  // At the switch that the edge starts from.
  void OnArrival(uint32_t edge, Frame* frame);
  void OnPauseFrame(uint32_t edge, uint32_t priority, bool pause);
  // Returns whether the pause goes on.
  bool OnRenewPause(uint32_t edge, uint32_t priority);

  // How long a pause frame of the most quanta holds an edge.
  Picos PauseTime(uint32_t edge) const;
  // Whether a switch that holds `used` bytes would end the pause of an intake.
  bool MayResume(const Port& ingress, const Intake& intake, uint64_t used) const;

 private:
  struct Flowlet {
    Picos ends_at{};
    uint64_t choice = 0;
  };

  struct Switch {
    uint64_t used_bytes = 0;  // Of the shared buffer.
    uint64_t salt = 0;
    std::vector<Flowlet> flowlets;
  };

  // Few priorities are in use, and so their entries lie close together.
  size_t Index(uint32_t edge, uint32_t priority) const { return priority * edges_ + edge; }
  Switch& SwitchAt(uint32_t node) { return switches_[node - hosts_]; }
  bool IsLossless(uint32_t priority) const { return (lossless_ & BitOf(priority)) != 0; }

  uint64_t PauseThreshold(uint64_t used) const {
    if (config_.pfc_threshold) return *config_.pfc_threshold;
    const auto free = static_cast<int64_t>(config_.buffer - used);
    return static_cast<int64_t>(config_.pfc_alpha * static_cast<double>(free));
  }
  void Occupy(Port& port, uint32_t bytes) const {
    const uint64_t wire_bytes = bytes + roce::kWireOverheadBytes;
    const Picos time = port.serializer.TimeFor(wire_bytes);
    port.busy_until = events_.now() + time;
    port.busy += time;
    port.wire_bytes += wire_bytes;
  }

  uint32_t Route(uint32_t node, const Frame& frame, Picos arrival);
  uint64_t FlowletChoice(Switch& at, uint64_t hash, Picos arrival);
  bool DropIfOversize(Port& port, Frame* frame);
  bool Admit(uint32_t edge, const Frame& frame);
  void Release(Port& egress, const Frame& frame);
  void Append(uint32_t edge, Frame* frame);
  void ChangeQueuedBytes(Port& port, int64_t change);
  uint32_t NextPriority(Port& port) const;
  Frame* SendFromQueue(uint32_t edge);
  void MarkIfCongested(Port& port, uint64_t queued, Frame& frame);
  void Transmit(uint32_t edge, Frame* frame);
  void TransmitWatched(uint32_t edge, Frame* frame);
  void Launch(uint32_t edge, Frame* frame, Picos arrival);
  void Record(uint32_t edge, roce::Bytes frame);

  // In network_pfc.cc.
  uint64_t HeadroomFor(const Edge& edge) const;
  bool AdmitToHeadroom(Port& egress, const Frame& frame);
  void ResumeIfDrained(uint32_t edge, uint32_t priority);
  void Announce(uint32_t edge, uint32_t priority);
  void SendPauseFrame(uint32_t edge);

  const SwitchConfig& config_;
  const Routing& routing_;
  EventQueue& events_;
  uint32_t hosts_;
  size_t edges_;
  uint8_t lossless_ = 0;
  uint8_t strict_ = 0;
  Random random_;
  uint64_t pauses_ = 0;
  FrameStore pool_;
  LinkFaults faults_;
  std::vector<Port> ports_;
  std::vector<FrameQueue> queues_;
  std::vector<Intake> intakes_;
  std::vector<Switch> switches_;
  std::multimap<uint32_t, const Tap*> taps_;  // By cable.
  FrameBuffer frame_{};
};

}  // namespace uroce::sim::fabric
