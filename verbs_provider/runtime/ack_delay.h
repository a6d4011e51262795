#pragma once

#include <algorithm>
#include <utility>

#include "roce/time.h"

namespace uroce::verbs_provider {

// Decides whether the ACK for a request waits for the program's answer, so that both reach the
// peer together. That halves the trips between the two, and keeps a peer that polls for the ACK at
// hand for the answer, which would otherwise have to wake its thread.
//
// A wrong guess can leave the ACK to the thread's next tick. So ACKs wait only while the program
// has a long record of answering at once, and each such tick costs a thousand answers.
class AckDelay {
 public:
  bool awaits_answer() const { return requested_at_ != roce::kNever; }
  bool in_dialogue() const { return credit_ >= kCreditToHold; }
  bool holds() const { return holds_; }
  bool IsOverdue(roce::Time now) const { return awaits_answer() && now - requested_at_ > kPrompt; }

  // A few requests have come, and their ACKs are staged. Returns whether those should wait.
  bool OnRequests(roce::Time now) {
    if (awaits_answer()) {
      End(now, false);
      return false;
    }
    requested_at_ = now;
    return holds_ = in_dialogue();
  }

  // The program has posted, or has shown that it won't. Returns whether ACKs have been waiting.
  bool End(roce::Time now, bool answered) {
    if (!awaits_answer()) return false;
    if (holds_ && now - requested_at_ > kHarmful) {
      credit_ -= kCostOfHarm;
    } else if (answered && !IsOverdue(now)) {
      credit_ = std::min(credit_ + 1, kMostCredit);
    } else if (credit_ > 0) {
      credit_ = std::max(credit_ - kCostOfMiss, 0);
    }
    requested_at_ = roce::kNever;
    return std::exchange(holds_, false);
  }

 private:
  static constexpr roce::Duration kPrompt = std::chrono::microseconds(50);
  static constexpr roce::Duration kHarmful = std::chrono::microseconds(200);
  static constexpr int kCreditToHold = 64;
  static constexpr int kMostCredit = 4096;
  static constexpr int kCostOfMiss = 8;
  static constexpr int kCostOfHarm = 1024;

  roce::Time requested_at_ = roce::kNever;
  int credit_ = 0;
  bool holds_ = false;
};

}  // namespace uroce::verbs_provider
