#pragma once

#include <algorithm>
#include <deque>

#include "tools/check/findings.h"

namespace uroce::check {

// Claims that frames missing from the capture would explain. The signs of such a hole often come
// later, so each claim waits for a while, and is dropped if one shows.
class Suspicions {
 public:
  // A hole that shows from frame `since` on excuses the claim, if it is in the flow `holed`. With
  // kNoFlow for that, it may be in any.
  void Add(FlowId flow, Place place, Claim claim, FlowId holed, uint64_t since) {
    if (holed == kNoFlow && last_hole_ >= since) return;
    waiting_.push_back({flow, place, std::move(claim), holed, since});
  }

  // `flow` is the one whose requests, or the responses to them, are missing.
  void NoteHole(FlowId flow, uint64_t frame) {
    last_hole_ = std::max(last_hole_, frame);
    std::erase_if(waiting_, [&](const Suspicion& each) {
      return frame >= each.since && (each.holed == kNoFlow || each.holed == flow);
    });
  }

  // Reports those that have waited long enough by this frame.
  void Confirm(uint64_t frame, Findings& findings) {
    for (; !waiting_.empty(); waiting_.pop_front()) {
      Suspicion& oldest = waiting_.front();
      if (NumberOf(frame) < NumberOf(oldest.place.frame) + kFramesToWait) return;
      findings.Add(oldest.flow, oldest.place, std::move(oldest.claim));
    }
  }

 private:
  static constexpr uint64_t kFramesToWait = 1024;

  struct Suspicion {
    FlowId flow;
    Place place;
    Claim claim;
    FlowId holed;
    uint64_t since;
  };

  std::deque<Suspicion> waiting_;
  uint64_t last_hole_ = 0;
};

}  // namespace uroce::check
