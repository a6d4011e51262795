#pragma once

#include <mutex>
#include <vector>

#include "verbs_provider/process/mutex.h"
#include "verbs_provider/runtime/datapath.h"

namespace uroce::verbs_provider {

class Lane;

// Lanes that have one lock, because a QP of one uses a CQ or an SRQ of another. Most lanes are
// alone in theirs.
struct alignas(2 * pmd::kCacheLine) LaneGroup {
  Mutex mutex;
  // The mutex is not fair, so a lane's thread in a stream has to stand back for these.
  std::atomic<int> waiters = 0;
  std::vector<Lane*> lanes;
};

// A share of the process's QPs, with a lock, a transport, and rings of its own. A program
// that polls runs it inline. When it doesn't, a LaneThread takes over. LanePolicy says when.
class Lane {
 public:
  Lane(Attachment& attachment, uint32_t index, uint32_t slot, EngineRings rings, LaneGroup& group);
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;

  uint32_t index() const { return index_; }
  bool inherited() const { return attachment_.inherited; }
  const pmd::Doorbell& bell() const { return bell_; }
  // It changes only under its own mutex and the runtime's.
  LaneGroup& group() const { return *group_.load(std::memory_order_acquire); }
  void MoveTo(LaneGroup& group);

  void lock() {
    while (!try_lock() && !WaitForLock()) continue;
  }
  bool try_lock() { return Keep(std::unique_lock(group().mutex, std::try_to_lock)); }
  void unlock() { group().mutex.unlock(); }

  // Whether another thread of the program has polled it a moment ago.
  bool IsPolledByOther(roce::Time now) const;

  // For its LaneThread, which knows the time roughly and gets it back exactly. Returns when to come
  // again, unless the doorbell rings.
  roce::Time TakeTurn(roce::Time& now, bool rung);

  // All that follows needs the lock.

  Datapath& datapath() { return datapath_; }
  roce::Adapter& adapter() { return datapath_.adapter(); }
  LanePolicy& policy() { return policy_; }

  // Runs it for a program that polls. Returns whether anything moved.
  bool Poll();
  // Says that the calling thread polls one of this lane's own CQs.
  void NotePoller();
  // Runs it for a program that waits awake for an event. Nothing wakes the thread until
  // LetProgramBlock().
  void LookForEvent();
  // From here on every frame wakes the thread.
  void LetProgramBlock();
  void CountArmedCqs(int change) { armed_cqs_ += change; }

  // These two surround a post. It can do without the clock while the QP's ACK timer runs.
  void BeforePost(const roce::QueuePair* qp) {
    if (qp == nullptr || !qp->AwaitsAcks() || policy_.awaits_answer() ||
        (datapath_.HasBacklog() && !policy_.holds_requests())) {
      datapath_.ReadClock();
    }
  }
  void AfterPost(bool may_wait, bool read_late);

  // Runs `change(datapath)` once all that has arrived is dealt with, and acts on what it leaves.
  template <typename Change>
  void Update(Change change) {
    const std::lock_guard lock(*this);
    datapath_.CatchUp();
    change(datapath_);
    datapath_.Transmit();
    WakeThreadIfNeeded();
  }
  void CatchUp() {
    Update([](Datapath&) {});
  }
  // Ends a verb that may have left the thread something to do.
  void WakeThreadIfNeeded() {
    if (policy_.MustWakeThread(datapath_.NextDeadline(), datapath_.HasBacklog())) bell_.Kick();
  }

 private:
  // The lane may have changed its group while the caller waited for that lock.
  bool Keep(std::unique_lock<Mutex> lock) const {
    if (!lock.owns_lock() || lock.mutex() != &group().mutex) return false;
    lock.release();
    return true;
  }
  bool WaitForLock();
  bool HasArmedCq() const;

  Attachment& attachment_;
  const uint32_t index_;
  const pmd::Doorbell bell_;
  std::atomic<LaneGroup*> group_;
  // Other threads read these often, so they are written seldom.
  std::atomic<const void*> poller_ = nullptr;
  std::atomic<roce::Time> polled_at_{};

  alignas(2 * pmd::kCacheLine) LanePolicy policy_;
  int armed_cqs_ = 0;
  Datapath datapath_;
};

}  // namespace uroce::verbs_provider
