#pragma once

#include <memory>
#include <span>

#include "roce/transport/executor.h"
#include "roce/transport/requester.h"
#include "roce/transport/responder.h"

namespace uroce::roce {

class Notifier;

// A QP's state machine, around its requester and responder. An Adapter creates and drives it.
class QueuePair {
 public:
  QueuePair(Environment& environment, Notifier& notifier, const QpConfig& config);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  ~QueuePair();

  const QpConfig& config() const { return core_.config; }
  const QpRecord& record() const { return core_.diagnostics.record(); }
  QpState state() const { return core_.attributes.state; }
  // With the PSNs as they stand now.
  QpAttributes Query() const;
  bool Draining() const { return state() == QpState::kSqd && !requester_.Drained(); }
  // Whether its ACK timer runs, so that a new request will not start it.
  bool AwaitsAcks() const { return requester_.AwaitsAcks(); }
  // What congestion control holds it to, in bits a second on the wire, or 0 if it is not paced.
  double paced_rate() const;

  // These two return why the change is refused, or nothing. `attributes.state` counts only with
  // kAttrState in the mask.
  Reason CheckModify(const QpAttributes& attributes, uint32_t mask) const;
  Reason Modify(const QpAttributes& attributes, uint32_t mask);
  // Takes a QP step by step from RESET to `attributes.state`, which is at most RTS.
  Reason BringUp(QpAttributes attributes);
  // What an internal error of a NIC does: IBV_EVENT_QP_FATAL and the error state.
  void FailFatally(const Reason& cause);

  // These return 0 or an errno. Packets leave at the Adapter's next Transmit().
  int ValidateSend(const SendRequest& request, std::span<const Sge> list) const {
    return requester_.Validate(request, list);
  }
  int PostSend(const SendRequest& request, std::span<const Sge> list);
  int PostReceive(uint64_t id, std::span<const Sge> list);
  SendQueue& send_queue() { return requester_.queue(); }
  ReceiveQueue& receive_queue() { return executor_.own_queue(); }
  uint32_t send_room() { return requester_.queue().room(); }
  int RefuseForRoom(uint64_t first_id, size_t requests) {
    return requester_.RefuseForRoom(first_id, requests);
  }

  // For moving an XRC target between processes.
  bool OwesReplies() const { return responder_.OwesReplies(); }
  ResponderState ExportResponder() const;
  void ImportResponder(const QpAttributes& attributes, const ResponderState& state);

 private:
  friend class Adapter;
  friend class Scheduler;

  struct Pacing;

  void Receive(const Packet& packet);
  bool Accepts(const Packet& packet);
  Link* NextLink();
  SendResult SendOne(Link& link);
  uint32_t SendBatch(Link& link, uint32_t most);
  SendResult SendFromEitherHalf(Link& link);
  bool OnTimer();

  void OnCnp();
  void AdvancePacer();
  bool HeldByPacer();
  SendResult SendPaced(Link& link);
  void OnPacingTimer(const TimerQueue::Entry& due);

  void Connect();
  void Enter(QpState state);
  void Settle();
  void ActOnNotes();

  QpCore core_;
  Requester requester_;
  Executor executor_;
  Responder responder_;
  Notifier& notifier_;
  std::unique_ptr<Pacing> pacing_;  // From a CNP until the rate has recovered.
  Link* waiting_on_ = nullptr;
  bool established_ = false;
  bool responder_goes_first_ = true;
};

}  // namespace uroce::roce
