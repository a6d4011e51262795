#pragma once

#include <cstdint>
#include <optional>

#include "tools/check/findings.h"

namespace uroce::check {

// Follows a responder's count of messages. A responder may acknowledge a message before it counts
// it, and may have counted later ones by the time that a response leaves. So each MSN only narrows
// down a range.
class MsnTracker {
 public:
  // What the requests say about the MSN of a response.
  struct Leeway {
    int64_t lag = 0;   // Messages that it acknowledges and need not count yet.
    int64_t lead = 0;  // Later ones that it may count already.
    bool after_more_messages = false;
    // The request may be a repeat of one from before the capture, along with reads or atomics.
    bool maybe_repeated = false;
  };

  struct Fault {
    Claim claim;
    bool too_high;
  };

  // Takes in that so many more messages are answered, and perhaps `doubtful` others.
  void Count(int64_t messages, int64_t doubtful);
  std::optional<Fault> Judge(const Seen& response, const Leeway& leeway);

 private:
  struct Range {
    int64_t least;
    int64_t most;
    int64_t last_reported;
    uint64_t frame;
  };

  static std::pair<int64_t, int64_t> Bounds(const Range& range, const Leeway& leeway);
  static bool Narrow(Range& range, const Seen& response, const Leeway& leeway);
  bool FitsRepeats(const Seen& response) const;

  std::optional<Range> range_;
  std::optional<Range> after_fault_;  // The count, if the last wrong MSN has come to stay.
  std::optional<roce::Psn> in_last_ack_;
  std::optional<roce::Psn> in_last_data_;
  bool acks_have_risen_ = false;
};

}  // namespace uroce::check
