#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "pmd/ipc/settings/settings.h"
#include "verbs_provider/runtime/ack_delay.h"
#include "verbs_provider/runtime/borrowed_targets.h"
#include "verbs_provider/runtime/guarded_dma.h"
#include "verbs_provider/runtime/outbound.h"
#include "verbs_provider/runtime/qp_records.h"

namespace uroce::verbs_provider {

// What the engine hands a process that attaches.
struct Attachment {
  pmd::Channel control;
  pmd::Channel notices;
  pmd::Attach::Reply terms{};
  pmd::Settings settings;
  pmd::SharedMemory board;
  pmd::Descriptor own_bell;
  pmd::Descriptor engine_bell;
  pmd::RingWriter uplink;
  pmd::RingReader downlink;
  std::vector<pmd::DeviceState> devices;
};

// This process's share of the NIC, for all its devices: the transport, and the rings that feed it.
// Only mutex(), engine(), bell() and notice_fd() may be used without holding the mutex.
class Node : private roce::Host {
 public:
  explicit Node(Attachment attachment);

  std::mutex& mutex() { return mutex_; }
  EngineClient& engine() { return engine_; }
  const pmd::Doorbell& bell() const { return bell_; }
  int notice_fd() const { return notices_->fd(); }

  roce::Adapter& adapter() { return adapter_; }
  const pmd::Attach::Reply& terms() const { return terms_; }
  // The engine's, as they were when this process attached.
  const pmd::Settings& settings() const { return settings_; }
  const roce::Counters& counters() const { return port_.counters; }
  const pmd::DeviceState& device_state(uint32_t device) const { return devices_[device]; }
  std::set<DeviceListener*>& listeners() { return listeners_; }
  // The engine has died, or this is a forked child of the process that attached.
  bool dead() const { return dead_; }
  bool SendsThroughEngine() const { return !terms_.bypasses_engine; }
  roce::Time now() const { return port_.now; }

  // How many records it has ever taken from its rings.
  uint64_t records_taken() const { return records_taken_; }

  void ReadClock();
  // The same before a post, which can do without while the QP's ACK timer runs.
  void ReadClockFor(const roce::QueuePair* qp) {
    if (qp == nullptr || !qp->AwaitsAcks() || ack_delay_.awaits_answer() || HasBacklog()) {
      ReadClock();
    }
  }
  // Lets ACKs go that have waited for the program's answer. See AckDelay.
  void ReleaseAcks(bool answered = false) {
    if (ack_delay_.End(port_.now, answered) && !dead_) outbound_.Flush();
  }
  bool InDialogue() const { return ack_delay_.in_dialogue(); }
  bool HoldsAcks() const { return ack_delay_.holds(); }
  // These return whether anything moved. Each does a bounded amount of work.
  bool Transmit();
  bool Progress();
  // Deals with all that has arrived so far, as hardware would have by now.
  void CatchUp();
  void ReadNotices();

  // Whether something waits for room in a ring.
  bool HasBacklog() const {
    return adapter_.HasBacklog() || port_.control_records_owed || borrowed_.HasWork();
  }
  void RequestWakes() const { outbound_.RequestWakes(); }

  void OnForkedChild();

 private:
  struct Inlet {
    pmd::RingReader ring;
    pmd::Doorbell writer_bell;
    pmd::ProcessId writer;
  };

  bool Receive(size_t records_per_ring);
  bool Receive(Inlet& inlet, size_t most);
  void OnRecord(const pmd::Record& record);
  void OnNotice(pmd::Message& notice);
  void OnPeerGone(pmd::ProcessId peer);
  void OnFaultRecord(const pmd::Record& record);
  void OnFaultNotice(const pmd::Message& notice);
  void FailDevices(const std::string& reason);
  void RemoveDevices(const std::string& reason);

  roce::Link& LinkTo(const roce::Path& path, uint32_t destination_qp) override;
  void Raise(roce::AsyncEvent event, void* owner) override;
  void NotifyCompletion(void* cq_owner) override;
  void Explain(uint32_t qp, const roce::Reason& reason) override;
  void ExplainIfVerbose(uint32_t qp, const roce::Reason& reason) override;
  bool SharesRecords() const override { return qp_records_.valid(); }
  roce::QpRecord* RecordOf(uint32_t qp) override { return qp_records_.Find(qp); }
  roce::PauseSpell LastPause(uint8_t priority) override;

  std::mutex mutex_;
  EngineClient engine_;
  GuardedChannel notices_;
  pmd::Attach::Reply terms_;
  const pmd::Settings settings_;
  pmd::SharedMemory board_memory_;
  pmd::Board& board_;
  pmd::Doorbell bell_;
  std::vector<pmd::DeviceState> devices_;
  PortState port_;
  Outbound outbound_;
  DeadEnd dead_end_{port_};
  std::vector<Inlet> inlets_;
  QpRecords qp_records_{engine_};
  GuardedDma dma_;
  roce::Adapter adapter_;
  BorrowedTargets borrowed_;
  std::set<DeviceListener*> listeners_;
  AckDelay ack_delay_;
  uint64_t records_taken_ = 0;
  roce::Packet packet_;
  bool dead_ = false;
};

}  // namespace uroce::verbs_provider
