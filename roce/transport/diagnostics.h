#pragma once

#include <memory>
#include <utility>

#include "roce/transport/qp_record.h"

namespace uroce::roce {

// Every Ethernet carries packets of this size.
inline constexpr int32_t kSafePayload = 1024;

// The part of a Host that hears why things fail.
class Observer {
 public:
  virtual ~Observer() = default;

  // Why something of a QP has failed. ExplanationOf() in roce/explain/ makes a line of it.
  virtual void Explain(uint32_t qp, const Reason& reason) = 0;
  // The same for what correct programs cause too, such as the flush at a teardown.
  virtual void ExplainIfVerbose(uint32_t /*qp*/, const Reason& /*reason*/) {}

  // Whether QPs keep their records where their local peers can read them.
  virtual bool SharesRecords() const { return false; }
  // The shared record of a QP on this host, which may have closed. Null if there is none.
  virtual QpRecord* RecordOf(uint32_t /*qp*/) { return nullptr; }
};

// Whether the QP's peer was silent or had no receive. The transport cannot tell if an injected
// fault is behind that, but its Observer may.
bool IsAboutAStalledPeer(const Reason& reason);

// Notices when a wait has lasted too long to be ordinary.
class Stall {
 public:
  static constexpr std::chrono::seconds kPatience{2};

  // True once for each packet that is waited on for that long.
  bool HasJustBecomeLong(Psn packet, Time now) {
    if (since_ == kNever || packet != packet_) {
      packet_ = packet;
      since_ = now;
      told_ = false;
    }
    return now - since_ >= kPatience && !std::exchange(told_, true);
  }

 private:
  Psn packet_;
  Time since_ = kNever;
  bool told_ = false;
};

// Keeps one QP's record, and reports what goes wrong with it. It changes nothing in the protocol.
class QpDiagnostics {
 public:
  // `attributes` are the QP's own, and are read as they change.
  QpDiagnostics(Observer& observer, uint32_t number, QpType type, const QpAttributes& attributes);

  QpRecord& record() const { return *record_; }
  void Count(Detail detail, uint64_t amount = 1) const { record_->details.Add(detail, amount); }
  // Call it once the attributes or the state have changed, and the queues are flushed.
  void Publish();

  void Explain(const Reason& reason) const { observer_.Explain(number_, reason); }
  void ExplainIfVerbose(const Reason& reason) const { observer_.ExplainIfVerbose(number_, reason); }
  // For what puts the QP in an error state. The first such reason is kept in the record,
  // without the aside.
  void ExplainFailure(Reason reason, const Reason& aside = {}) const;

  // Call it after counting the drop. Only a QP's first drop for each cause is explained.
  void ExplainDrop(Counter cause, const Packet& packet) const;
  // No answer will tell an unreliable QP that its packet went to a QP that is not there.
  void OnSentUnreliably(const Path& path, uint32_t destination_qp) {
    if (std::exchange(last_destination_, destination_qp) != destination_qp) {
      CheckDestination(path, destination_qp);
    }
  }
  void OnFlushed(bool is_send, uint64_t id);

  // Why a local peer does not answer, as in "peer QP 18 is still in INIT". Empty if unknown.
  Reason WhyPeerIsSilent() const;
  // Why a local peer has failed, without its own status and work request. Empty if unknown.
  Reason PeersFailure() const;

 private:
  const QpRecord* PeersRecord() const;
  Reason CauseOfDrop(Counter cause, const Packet& packet) const;
  void CheckDestination(const Path& path, uint32_t qp) const;
  void ExplainFlushes();

  Observer& observer_;
  const QpAttributes& attributes_;
  std::unique_ptr<QpRecord> private_record_;
  QpRecord* record_;
  const uint32_t number_;
  const QpType type_;
  uint32_t last_destination_ = kMulticastQp;

  // Since the QP last entered an error state.
  uint32_t flushed_sends_ = 0;
  uint32_t flushed_receives_ = 0;
  uint64_t first_flushed_id_ = 0;
  bool flushes_explained_ = false;
};

}  // namespace uroce::roce
