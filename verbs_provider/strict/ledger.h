#pragma once

#include <deque>
#include <set>
#include <span>

#include "roce/transport/queue_pair.h"
#include "verbs_provider/strict/buffers.h"

namespace uroce::verbs_provider::strict {

// What the ledgers of one process share.
struct Books {
  Books(const roce::KeyTable& key_table, const std::vector<std::string>& suppressed)
      : keys(key_table), reporter(suppressed) {}

  const roce::KeyTable& keys;
  Reporter reporter;
  Regions regions{reporter};
  Buffers buffers{reporter};
  // Counts what has come from peers. Any of it may have told the program that a send has arrived.
  uint64_t arrivals = 0;
  bool posted_unread_data = false;
};

// A CQ, and how many completions it holds or has yet to get.
struct CqLoad {
  std::string name;
  const roce::CompletionQueue* queue = nullptr;
  const Stack* created = nullptr;
  uint64_t expected = 0;
};

// The requests of one work queue, from posting until their completions are polled.
class Ledger : public roce::WorkWatcher {
 public:
  Ledger(Books& books, std::string name) : books_(books), name_(std::move(name)) {}
  ~Ledger() override { ReleaseAll(); }

  // The program gives `range` back, as `witness` says. This alone runs without the lane's lock.
  void OnFreed(const Range& range, Witness witness);

 protected:
  struct Request {
    Origin origin;
    bool inbound = false;
    bool signalled = true;
    bool sent = false;
    uint64_t arrivals = 0;  // As they stood when it was sent.
    Witness freed;
    std::vector<Buffers::Loan> loans;
  };

  Request& Add(std::string_view operation, uint64_t id, std::span<const roce::Sge> list,
               bool inbound);
  void Expect(const Request& request);
  void CheckPolled(const Request& request);
  void Release(size_t position);
  void ReleaseAll();
  void ReportOverrun(const CqLoad* cq, uint64_t id, const Request* request);
  // Whether the program may have learnt from a peer that the NIC has done with the buffer.
  bool MayKnowDone(const Request& request) const {
    return request.sent && !request.inbound && request.arrivals != books_.arrivals;
  }
  // The program has given back a buffer of a request that the NIC can still carry out.
  virtual void OnFreedEarly(Request& request, const Range& buffer, Witness witness, bool first) = 0;
  // Whether any QP can still use a request.
  virtual bool IsServed() const { return true; }

  Books& books_;
  const std::string name_;
  CqLoad* cq_ = nullptr;
  std::deque<Request> requests_;
  size_t taken_ = 0;      // How many of them, from the front, have left the work queue.
  size_t signalled_ = 0;  // How many of them will complete.
};

class SendLedger : public Ledger {
 public:
  SendLedger(Books& books, std::string name, roce::QueuePair& qp, CqLoad& cq);

  // A post is refused for want of room.
  void OnFull();
  // Whether its QP takes receives from an SRQ. It needs only a Guard.
  bool QpReceives() const;

 private:
  void OnPosted() override;
  void OnSent(uint64_t index) override;
  void OnTaken() override;
  void OnNoReceive(uint32_t qp) override;
  void OnCompletion(const roce::Completion& completion, Fate fate) override;
  void OnCleared() override;
  void OnFreedEarly(Request& request, const Range& buffer, Witness witness, bool first) override;

  bool IsStuck() const;

  roce::QueuePair& qp_;
  roce::SendQueue& queue_;
  uint64_t first_index_ = 0;
  bool cleared_ = false;  // The QP has been reset or destroyed since its last post.
};

// Of a QP's own receive queue, or of a shared one.
class ReceiveLedger : public Ledger {
 public:
  // `cq` is null for an SRQ whose QPs bring their own, and `owner` for any SRQ.
  ReceiveLedger(Books& books, std::string name, roce::ReceiveQueue& queue, CqLoad* cq,
                const roce::QueuePair* owner = nullptr);

  // These two are for the QPs of such an SRQ.
  void Attach(const SendLedger& qp, CqLoad& cq);
  void Detach(const SendLedger& qp);

 private:
  void OnPosted() override;
  void OnTaken() override;
  void OnNoReceive(uint32_t qp) override;
  void OnCompletion(const roce::Completion& completion, Fate fate) override;
  void OnCleared() override;
  void OnFreedEarly(Request& request, const Range& buffer, Witness witness, bool first) override;
  bool IsServed() const override;

  void CountIn(CqLoad* cq);

  roce::ReceiveQueue& queue_;
  const roce::QueuePair* const owner_;
  const bool has_own_cq_;
  const Stack* const created_;
  std::set<const SendLedger*> users_;
};

}  // namespace uroce::verbs_provider::strict
