#include "verbs_provider/strict/ledger.h"

#include <algorithm>
#include <utility>

#include "roce/text.h"

namespace uroce::verbs_provider::strict {

Ledger::Request& Ledger::Add(std::string_view operation, uint64_t id,
                             std::span<const roce::Sge> list, bool inbound) {
  Request& request = requests_.emplace_back();
  request.inbound = inbound;
  const Origin& origin = request.origin = {&name_, operation, id, books_.reporter.Here()};
  for (const roce::Sge& sge : list) {
    // The transport refuses what is skipped here, and explains it.
    const roce::KeyEntry* region = books_.keys.Find(sge.key);
    if (sge.length == 0 || region == nullptr || region->kind != roce::KeyKind::kRegion) continue;
    if (books_.keys.IsOtherKey(*region, sge.key, /*remote=*/false)) {
      books_.reporter.Report(
          Rule::kRkeyAsLkey, origin.Posted(), books_.regions.Registered(region->key), [&] {
            return text::StrCat(origin.Name(), " gives 0x", text::Hex(sge.key),
                                " as its lkey, but that is the MR's rkey. Its lkey is 0x",
                                text::Hex(region->key));
          });
      continue;
    }
    if (!roce::Covers(*region, sge.address, sge.length)) continue;
    const Range range{region->HostOf(sge.address), sge.length};
    // Whatever lies at a stale address now is not lent.
    if (!books_.regions.CheckFresh(*region, range, origin.Posted(), [&] { return origin.Name(); }))
      continue;
    request.loans.push_back(inbound ? books_.buffers.LendInbound(range, sge.key, origin)
                                    : books_.buffers.LendOutbound(range, sge.key));
  }
  return request;
}

void Ledger::Expect(const Request& request) {
  ++signalled_;
  if (cq_ == nullptr || ++cq_->expected <= cq_->queue->capacity()) return;
  if (cq_->queue->ignores_overruns()) return;
  books_.reporter.Report(Rule::kCqTooSmall, request.origin.Posted(), {"created", cq_->created},
                         [&] {
                           return text::StrCat("with ", request.origin.Name(), ", ", cq_->expected,
                                               " completions are due in ", cq_->name,
                                               ", which holds ", cq_->queue->capacity(),
                                               ". It overruns if they come before the next poll");
                         });
}

void Ledger::OnFreed(const Range& range, Witness witness) {
  bool first = true;
  for (size_t position = 0; position < requests_.size(); ++position) {
    Request& request = requests_[position];
    for (Buffers::Loan& loan : request.loans) {
      // Without its key the NIC can no longer reach the memory.
      if (!loan.range().Overlaps(range) || !books_.regions.Has(loan.lkey)) continue;
      Buffers::Excuse(loan);
      if (MayKnowDone(request)) continue;
      if (position < taken_) {
        request.freed = witness;
      } else if (IsServed()) {
        OnFreedEarly(request, loan.range(), witness, std::exchange(first, false));
      }
    }
  }
}

// The NIC happened to have finished, but the program could not know that.
void Ledger::CheckPolled(const Request& request) {
  const auto changed = [&](const Buffers::Loan& loan) {
    return books_.regions.Has(loan.lkey) && Buffers::Changed(loan);
  };
  if (!books_.reporter.Applies(Rule::kCompletionNotAwaited)) return;
  if (request.freed.stack == nullptr &&
      (!request.sent || MayKnowDone(request) || std::ranges::none_of(request.loans, changed))) {
    return;
  }
  books_.reporter.Report(Rule::kCompletionNotAwaited, request.freed, request.origin.Posted(), [&] {
    return text::StrCat("the buffer of ", request.origin.Name(), " was ",
                        request.freed.stack != nullptr ? request.freed.event : "changed",
                        " before its completion was polled");
  });
}

void Ledger::Release(size_t position) {
  const Request& request = requests_[position];
  for (const Buffers::Loan& loan : request.loans) books_.buffers.Return(loan, request.inbound);
  if (request.signalled) {
    --signalled_;
    if (cq_ != nullptr) --cq_->expected;
  }
  if (position < taken_) --taken_;
  if (position == 0) return requests_.pop_front();
  requests_.erase(requests_.begin() + static_cast<ptrdiff_t>(position));
}

void Ledger::ReleaseAll() {
  while (!requests_.empty()) Release(0);
}

void Ledger::ReportOverrun(const CqLoad* cq, uint64_t id, const Request* request) {
  const Witness posted = request != nullptr ? request->origin.Posted() : Witness();
  const Witness created{"created", cq != nullptr ? cq->created : nullptr};
  books_.reporter.Report(Rule::kCqOverrun, posted, created, [&] {
    return text::StrCat(
        "the completion of ", name_, "'s wr_id 0x", text::Hex(id), " overran ",
        cq != nullptr ? text::StrCat(cq->name, ", which holds ", cq->queue->capacity()) : "its CQ");
  });
}

SendLedger::SendLedger(Books& books, std::string name, roce::QueuePair& qp, CqLoad& cq)
    : Ledger(books, std::move(name)), qp_(qp), queue_(qp.send_queue()) {
  cq_ = &cq;
  queue_.account().watcher = this;
}

void SendLedger::OnPosted() {
  const Guard guard;
  cleared_ = false;
  const uint64_t index = queue_.tail() - 1;
  const roce::SendWork& work = queue_[index];
  Request& request = Add(work.info->name, work.id, queue_.SgesOf(index), !work.info->carries_data);
  books_.posted_unread_data |= !request.inbound && !request.loans.empty();
  request.signalled = (work.flags & roce::kSignaled) != 0 || qp_.config().signal_all;
  if (request.signalled) return Expect(request);
  if (qp_.state() > roce::QpState::kSqd || !IsStuck()) return;
  books_.reporter.Report(Rule::kSendQueueUnsignalled, request.origin.Posted(), {}, [&] {
    return text::StrCat(request.origin.Name(), " fills its send queue of ", queue_.config().depth,
                        " with unsignalled requests, so it will take no other");
  });
}

void SendLedger::OnFreedEarly(Request& request, const Range& buffer, Witness witness, bool first) {
  if (!first) return;
  books_.reporter.Report(Rule::kFreedWhileOutstanding, witness, request.origin.Posted(), [&] {
    return text::StrCat("the ", Describe(buffer), " of ", request.origin.Name(), " are ",
                        witness.event, " while it is outstanding. The NIC can still ",
                        request.inbound ? "write" : "read", " them");
  });
}

bool SendLedger::IsStuck() const {
  return queue_.room() == 0 && signalled_ == 0 && !requests_.empty() &&
         queue_.account().queued_completions == 0;
}

bool SendLedger::QpReceives() const {
  if (cleared_) return false;
  // If another thread changes the state just now, either value is right.
  const roce::QpState state = qp_.state();
  return state != roce::QpState::kReset && state != roce::QpState::kError;
}

void SendLedger::OnFull() {
  const Guard guard;
  if (!IsStuck()) return;
  books_.reporter.Report(Rule::kSendQueueStuck, {"refused", books_.reporter.Here()},
                         {"filled", requests_.back().origin.stack}, [&] {
                           return text::StrCat(
                               name_, "'s send queue can never drain: none of its ",
                               queue_.config().depth,
                               " requests is signalled, and a slot is free only once its own "
                               "completion or a later one is polled");
                         });
}

void SendLedger::OnSent(uint64_t index) {
  const Guard guard;
  if (index - first_index_ >= requests_.size()) return;
  Request& request = requests_[index - first_index_];
  // A retransmission may be a duplicate of what the peer has long since answered.
  if (std::exchange(request.sent, true)) return;
  request.arrivals = books_.arrivals;
  for (Buffers::Loan& loan : request.loans) {
    if (!Buffers::Changed(loan)) continue;
    loan.digest.reset();
    books_.reporter.Report(Rule::kSendBufferChanged, request.origin.Posted(), {}, [&] {
      return text::StrCat("the ", Describe(loan.range()), " of ", request.origin.Name(),
                          " changed between the post and the NIC's read. Wait for its completion, "
                          "or post it inline");
    });
  }
}

void SendLedger::OnTaken() {
  const Guard guard;
  // A request whose completion found no room is released just before it leaves the queue.
  if (queue_.head() >= first_index_) ++taken_;
}

void SendLedger::OnNoReceive(uint32_t qp) {
  const Guard guard;
  if (taken_ == requests_.size()) return;
  // The peer has none of these, so what counts is how they are when they are sent again.
  for (size_t position = taken_; position < requests_.size(); ++position) {
    requests_[position].sent = false;
  }
  const Origin& origin = requests_[taken_].origin;
  books_.reporter.Report(Rule::kNoReceivePosted, origin.Posted(), {}, [&] {
    return text::StrCat(origin.Name(), " found no receive posted at QP ", qp,
                        ". It fails or waits, as rnr_retry says");
  });
}

void SendLedger::OnCompletion(const roce::Completion& completion, Fate fate) {
  const Guard guard;
  if (fate == Fate::kOverran) {
    ReportOverrun(cq_, completion.id, taken_ < requests_.size() ? &requests_[taken_] : nullptr);
  }
  for (uint32_t left = completion.freed_slots; left > 0 && !requests_.empty(); --left) {
    if (fate == Fate::kPolled) CheckPolled(requests_.front());
    Release(0);
    ++first_index_;
  }
}

void SendLedger::OnCleared() {
  const Guard guard;
  ReleaseAll();
  first_index_ = queue_.tail();
  cleared_ = true;
}

ReceiveLedger::ReceiveLedger(Books& books, std::string name, roce::ReceiveQueue& queue, CqLoad* cq,
                             const roce::QueuePair* owner)
    : Ledger(books, std::move(name)),
      queue_(queue),
      owner_(owner),
      has_own_cq_(cq != nullptr),
      created_(books.reporter.Here()) {
  cq_ = cq;
  queue_.account().watcher = this;
}

// Receives count against a CQ only while all the SRQ's QPs have been completing there.
void ReceiveLedger::Attach(const SendLedger& qp, CqLoad& cq) {
  CountIn(users_.empty() || cq_ == &cq ? &cq : nullptr);
  users_.insert(&qp);
}

void ReceiveLedger::Detach(const SendLedger& qp) {
  users_.erase(&qp);
  if (users_.empty()) CountIn(nullptr);
}

void ReceiveLedger::CountIn(CqLoad* cq) {
  if (cq_ != nullptr) cq_->expected -= signalled_;
  cq_ = cq;
  if (cq_ != nullptr) cq_->expected += signalled_;
}

// It is only a risk until a message comes, and many programs end this way, when none will.
void ReceiveLedger::OnFreedEarly(Request& request, const Range& buffer, Witness witness,
                                 bool first) {
  request.freed = witness;
  if (!first) return;
  books_.reporter.Report(Rule::kPostedReceiveFreed, witness, request.origin.Posted(), [&] {
    return text::StrCat("the ", Describe(buffer), " of ", request.origin.Name(), " are ",
                        witness.event, " while it is posted. A message would still land there");
  });
}

bool ReceiveLedger::IsServed() const {
  return has_own_cq_ || std::ranges::any_of(users_, &SendLedger::QpReceives);
}

void ReceiveLedger::OnPosted() {
  const Guard guard;
  Expect(Add("receive", queue_.newest_id(), queue_.newest_list(), /*inbound=*/true));
}

void ReceiveLedger::OnTaken() {
  const Guard guard;
  Request& request = requests_[taken_++];
  const Witness freed = std::exchange(request.freed, {});
  const auto reachable = [this](const Buffers::Loan& loan) {
    return books_.regions.Has(loan.lkey);
  };
  const bool flushed = owner_ != nullptr && owner_->state() == roce::QpState::kError;
  if (freed.stack != nullptr && !flushed && std::ranges::any_of(request.loans, reachable)) {
    books_.reporter.Report(Rule::kFreedWhileOutstanding, freed, request.origin.Posted(), [&] {
      return text::StrCat("a message has come for ", request.origin.Name(), ", whose buffer was ",
                          freed.event);
    });
  }
  ++books_.arrivals;
  // A QP that is reset in mid-message takes its receive along, and that never completes.
  if (taken_ > queue_.config().depth) Release(0);
}

void ReceiveLedger::OnNoReceive(uint32_t qp) {
  const Guard guard;
  books_.reporter.Report(Rule::kNoReceivePosted, {"created", created_}, {}, [&] {
    return text::StrCat("a message for QP ", qp, " found no receive posted",
                        owner_ == nullptr ? " in " + name_ : "",
                        ". Post receives before the peer can send: that is legal from INIT on");
  });
}

void ReceiveLedger::OnCompletion(const roce::Completion& completion, Fate fate) {
  const Guard guard;
  size_t position = 0;
  while (position < taken_ && requests_[position].origin.id != completion.id) ++position;
  if (position == taken_) return;
  if (fate == Fate::kOverran) ReportOverrun(cq_, completion.id, &requests_[position]);
  if (fate == Fate::kPolled) CheckPolled(requests_[position]);
  Release(position);
}

void ReceiveLedger::OnCleared() {
  const Guard guard;
  ReleaseAll();
}

}  // namespace uroce::verbs_provider::strict
