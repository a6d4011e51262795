#pragma once

#include <cstdint>
#include <memory>

#include "roce/invariant.h"
#include "roce/queues/completion.h"

namespace uroce::roce {

class CompletionQueue {
 public:
  // `owner` comes back in the CQ's events.
  explicit CompletionQueue(uint32_t capacity, void* owner = nullptr);

  uint32_t capacity() const { return capacity_; }
  bool empty() const { return size_ == 0; }
  bool overrun() const { return overrun_; }
  bool ignores_overruns() const { return ignores_overruns_; }
  bool armed() const { return arming_ != Arming::kOff; }
  void* owner() const { return owner_; }

  enum class PushResult : uint8_t { kQueued, kQueuedAndNotify, kOverrun, kUnusable };
  PushResult Push(const Completion& completion, bool solicited);

  // Takes the oldest completion, which frees its work queue's slots. The CQ must not be empty.
  Completion Pop(WorkWatcher::Fate fate = WorkWatcher::Fate::kPolled) {
    UROCE_ASSERT(!empty());
    const Completion oldest = entries_[head_];
    // Starting over when empty keeps a large CQ within a few cache lines.
    head_ = --size_ == 0 ? 0 : Wrap(head_ + 1);
    Release(oldest, fate);
    return oldest;
  }

  // Asks for one notification.
  void Arm(bool solicited_only);
  // Returns false if the completions that are queued would not fit.
  bool Resize(uint32_t capacity);
  void IgnoreOverruns() { ignores_overruns_ = true; }

  // Removes the completions that a work queue has here: those of one QP, or all if `qp` is 0.
  void Purge(const SlotAccount& account, uint32_t qp = 0);

 private:
  enum class Arming : uint8_t { kOff, kSolicited, kAny };

  uint32_t Wrap(uint32_t index) const { return index >= capacity_ ? index - capacity_ : index; }
  static void Release(const Completion& completion, WorkWatcher::Fate fate) {
    UROCE_ASSERT(completion.account->in_use >= completion.freed_slots);
    UROCE_ASSERT(completion.account->queued_completions > 0);
    completion.account->in_use -= completion.freed_slots;
    --completion.account->queued_completions;
    completion.account->Tell(&WorkWatcher::OnCompletion, completion, fate);
  }

  std::unique_ptr<Completion[]> entries_;
  uint32_t capacity_;
  uint32_t head_ = 0;
  uint32_t size_ = 0;
  Arming arming_ = Arming::kOff;
  bool overrun_ = false;
  bool ignores_overruns_ = false;
  void* owner_;
};

}  // namespace uroce::roce
