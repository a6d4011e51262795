#pragma once

#include "roce/invariant.h"
#include "roce/transport/qp_core.h"

namespace uroce::roce {

bool CanSend(QpType type, SendOpcode opcode);

// The sending half of a QP. requester.cc turns work into packets and completes it;
// requester_batches.cc does the first for many small requests at once; requester_recovery.cc deals
// with responses, and with their absence.
//
// Packets are numbered by a 64-bit position whose low 24 bits are the PSN, so nothing here wraps.
class Requester {
 public:
  explicit Requester(QpCore& core) : core_(core), queue_(core.config.send) {}

  SendQueue& queue() { return queue_; }
  Timer& timer() { return timer_; }
  Psn next_psn() const { return Psn(assigned_); }
  // Whether every request that has begun has also completed.
  bool Drained() const { return queue_.head() == unstarted_; }
  bool AwaitsAcks() const { return solicited_ > unacked_; }

  // Returns 0 or an errno. It does not look at the room in the queue.
  int Validate(const SendRequest& request, std::span<const Sge> list) const;
  // Explains that the queue lacks room for so many requests, and returns the errno.
  int RefuseForRoom(uint64_t first_id, size_t requests = 1);

  void StartAt(Psn psn);
  void Flush();
  void Reset();

  // The request that the next packet belongs to, or null if none can be sent now.
  SendWork* NextWork();
  SendResult SendOne(Link& link);
  bool MayBatch();
  // Sends up to `most` requests, if MayBatch(). Returns how many.
  uint32_t SendBatch(Link& link, uint32_t most);

  void Receive(const Packet& response);
  // Returns false if the timer has to be held for a local peer.
  bool OnTimer();

  // These hold between calls.
  void AssertInvariants() const {
    UROCE_ASSERT(queue_.head() <= sending_ && sending_ <= unstarted_ &&
                 unstarted_ <= queue_.tail());
    UROCE_ASSERT(unacked_ <= next_ && next_ <= sent_ && sent_ <= assigned_);
    UROCE_ASSERT(solicited_ <= next_);
    UROCE_ASSERT(awaited_responses_ <= assigned_ - unacked_);
    // Or a response's PSN could name two packets.
    UROCE_ASSERT(sent_ - unacked_ <= Psn::kSpace / 2);
    // Or a lost packet would never be sent again.
    UROCE_ASSERT(!AwaitsAcks() || core_.attributes.timeout == 0 || timer_.deadline != kNever);
  }

 private:
  bool MayStart(const SendWork& work) const;
  bool HasReadDepthLeft() const;
  bool MayContinue(const SendWork& work);
  void Start(SendWork& work);
  PeerWindows& WindowsJoined();
  void CheckLocally(SendWork& work);
  void FailInvalid(SendWork& work);
  bool TakesSends() const;
  void PublishUnanswered() const;
  Headers HeadersFor(const SendWork& work, uint32_t index) const;
  static FrameKind KindOf(const SendWork& work);
  bool FetchPayload(uint64_t index, const Accessor& accessor, uint64_t offset,
                    MutableBytes payload);
  SendResult SendPacket(Link& link, SendWork& work);
  void AfterPacket(const SendWork& work, bool wants_response);
  void Retire();
  void CompleteHead(WorkStatus status);
  void MarkFailed(SendWork& work, WorkStatus status, const Reason& cause);
  void FailHead(WorkStatus status, const Reason& cause);

  bool AcknowledgeBefore(uint64_t end);
  void Advance(uint64_t end);
  void OnAdvanced();
  void OnNak(const Packet& response);
  void OnRnrNak(const Packet& response);
  void OnMissingResponse(uint64_t seen, bool is_data);
  void OnResponseData(const Packet& response);
  void Retry();
  void Rewind();
  void RestartAckTimer();
  void SetTimer(Time deadline);
  Reason CauseOfSilence();
  Reason CauseOfRefusal(const SendRequest& request, std::span<const Sge> list) const;

  QpCore& core_;
  SendQueue queue_;
  Timer timer_;
  PeerWindows::Share share_;

  uint64_t sending_ = 0;            // The request that owns `next_`.
  uint64_t unstarted_ = 0;          // The first request that has no positions yet.
  uint32_t unreported_ = 0;         // Unsignalled requests since the last completion.
  uint32_t awaited_responses_ = 0;  // Read and atomic requests that the peer has yet to answer.

  uint64_t unacked_ = 0;    // The oldest packet not acknowledged.
  uint64_t next_ = 0;       // The next packet to send, again if it is below `sent_`.
  uint64_t sent_ = 0;       // The end of all that was ever sent.
  uint64_t assigned_ = 0;   // The end of the requests that have begun.
  uint64_t solicited_ = 0;  // The end of the packets that the peer must answer.

  Time timer_started_{};
  uint8_t retries_used_ = 0;
  uint8_t rnr_retries_used_ = 0;
  bool waiting_after_rnr_ = false;
  uint8_t gap_retries_ = 0;  // Since the last progress or timeout.
  uint64_t last_seen_past_gap_ = 0;
  int32_t largest_answered_payload_ = -1;
  Stall rnr_stall_;
  bool explained_full_queue_ = false;
};

}  // namespace uroce::roce
