#pragma once

#include <vector>

#include "verbs_provider/memory/guarded_dma.h"
#include "verbs_provider/runtime/borrowed_targets.h"
#include "verbs_provider/runtime/outbound.h"
#include "verbs_provider/runtime/transport_host.h"
#include "verbs_provider/runtime/wake_policy.h"

namespace uroce::verbs_provider {

// The rings between a lane and the engine.
struct EngineRings {
  pmd::RingWriter uplink;
  pmd::RingReader downlink;
};

// Moves frames between a lane's transport and its rings. Each call needs the lane's lock.
class Datapath {
 public:
  Datapath(Attachment& attachment, uint32_t index, roce::Counters& counters, EngineRings rings,
           LanePolicy& policy);

  roce::Adapter& adapter() { return adapter_; }
  const roce::Counters& counters() const { return port_.counters; }
  const Outbound& outbound() const { return outbound_; }
  roce::Time now() const { return port_.now; }
  void ReadClock();
  // The real time at which the transport's next timer may be due.
  roce::Time NextDeadline() const {
    return port_.attachment.board->clock.RealTimeOf(adapter_.NextDeadline());
  }
  bool woke_reader() const { return port_.woke_reader; }

  // These return whether anything moved. Each does a bounded amount of work.
  bool Transmit();
  bool Run();
  // Deals with all that has arrived so far, as hardware would have by now.
  void CatchUp();
  // Lets ACKs go that have waited for the program's answer.
  void ReleaseAcks(bool answered = false) {
    if (policy_.awaits_answer() && policy_.EndWaitForAnswer(port_.now, answered) && !dead()) {
      outbound_.Flush();
    }
  }
  // Whether something waits for room in a ring.
  bool HasBacklog() const {
    return adapter_.HasBacklog() || port_.control_records_owed || borrowed_.HasWork();
  }

  // From here on it bounds what is in flight.
  void ExpectLoss();

  void AddInlet(pmd::LaneId writer, uint32_t writer_slot, pmd::RingReader ring);
  void RemoveInlet(pmd::LaneId writer);
  void OnLinkRefused(pmd::LaneId peer) { outbound_.OnLinkRefused(peer, adapter_); }
  void OnPeerGone(pmd::ProcessId peer);

 private:
  struct Inlet {
    pmd::RingReader ring;
    pmd::Doorbell writer_bell;
    pmd::LaneId writer;
  };

  bool dead() const { return port_.attachment.dead(); }
  bool Receive(size_t records_per_ring);
  bool Receive(Inlet& inlet, size_t most);
  void Release(Inlet& inlet, bool holds_acks);
  // Returns whether it was a write.
  bool OnFrame(roce::Bytes frame, roce::Packet& packet);
  void OnOtherRecord(const pmd::Record& record, roce::Packet& packet);

  LanePolicy& policy_;
  PortState port_;
  roce::Time wire_time_{};
  Outbound outbound_;
  TransportHost host_{port_, outbound_};
  std::vector<Inlet> inlets_;
  GuardedDma dma_;
  roce::Adapter adapter_;
  BorrowedTargets borrowed_{adapter_, outbound_.uplink().outlet()};
};

}  // namespace uroce::verbs_provider
