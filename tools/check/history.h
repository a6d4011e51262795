#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>

#include "tools/check/findings.h"

namespace uroce::check {

// A PSN counted from the first of its stream, so that it does not wrap.
using Position = int64_t;

inline constexpr int64_t kUnknownBytes = -1;

// What is remembered of a request packet.
struct Request {
  Position position = 0;
  uint64_t frame = 0;  // Where it was first seen.
  Duration sent{};     // When it was last seen.
  Duration sent_before{};
  uint64_t address = 0;
  uint64_t operands = 0;           // A hash of the fields that have no member here.
  int64_t length = kUnknownBytes;  // What a read asks for, or what a write has left after this.
  uint64_t original = 0;           // An atomic's result,
  uint64_t answer_frame = 0;       // and the frame that first gave it.
  int64_t unfinished_so_far = 0;   // At most the packets up to here that end no message.
  uint32_t rkey = 0;
  uint32_t payload_bytes = 0;
  uint32_t times_seen = 1;
  uint8_t opcode = 0;
  bool has_headers = true;
  bool ack_request = false;
  bool maybe_partial = false;  // A read that may be the repeat of a part of one that was not seen.

  const roce::OpcodeInfo& info() const { return roce::kOpcodes[opcode]; }
  bool Is(roce::Message message) const { return info().message == message; }
  bool IsAtomic() const { return Is(roce::Message::kCompareSwap) || Is(roce::Message::kFetchAdd); }
  // Whether an ACK is not enough to complete it.
  bool NeedsOwnResponse() const { return !Is(roce::Message::kSend) && !Is(roce::Message::kWrite); }
  Place place() const { return {frame, sent}; }
};

// The recent requests of one stream, in PSN order.
class History {
 public:
  using Requests = std::deque<Request>;

  Requests& requests() { return requests_; }
  const Requests& requests() const { return requests_; }

  // The index of the first request after `position`.
  size_t IndexAfter(Position position) const {
    if (requests_.empty() || position >= requests_.back().position) return requests_.size();
    // Where there are neither reads nor holes, the distance from the end gives it.
    const auto distance = static_cast<size_t>(requests_.back().position - position);
    if (distance < requests_.size() &&
        requests_[requests_.size() - 1 - distance].position == position) {
      return requests_.size() - distance;
    }
    return std::ranges::upper_bound(requests_, position, {}, &Request::position) -
           requests_.begin();
  }

  Request* AtOrBefore(Position position) {
    const size_t after = IndexAfter(position);
    return after == 0 ? nullptr : &requests_[after - 1];
  }

  Request* After(Position position) {
    const size_t after = IndexAfter(position);
    return after == requests_.size() ? nullptr : &requests_[after];
  }

  void Insert(const Request& request) {
    const size_t after = IndexAfter(request.position);
    if (after == requests_.size()) return requests_.push_back(request);
    requests_.insert(requests_.begin() + static_cast<ptrdiff_t>(after), request);
  }

 private:
  Requests requests_;
};

}  // namespace uroce::check
