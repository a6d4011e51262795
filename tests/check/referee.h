#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "roce/wire/packet.h"

// A second opinion for the mutation test, which shares no rule with the checker. It knows that the
// capture is complete and that the network lost nothing, so it can simply demand the next packet.
namespace uroce::check {

struct Sent : roce::Headers {
  bool from_a = true;
  uint32_t bytes = 0;
};

// Judges the requests of one end and the responses to them, at one path MTU.
class Referee {
 public:
  explicit Referee(uint32_t mtu) : mtu_(mtu) {}

  bool TakeRequest(const Sent& request) {
    const roce::OpcodeInfo& info = request.info();
    if (slots_.empty()) first_ = request.psn;
    if (request.psn != first_ + slots_.size() || !HasRightSize(request) ||
        open_ != (info.Has(roce::kFirst) ? kNone : info.message)) {
      return false;
    }
    open_ = info.Has(roce::kLast) ? kNone : info.message;
    if (info.message == roce::Message::kWrite) {
      left_ = (info.Has(roce::kFirst) ? request.length : left_) - request.bytes;
      if (info.Has(roce::kLast) ? left_ != 0 : left_ <= 0) return false;
    }
    const bool reads = info.message == roce::Message::kRead;
    const uint32_t count = reads ? roce::PacketsFor(request.length, mtu_) : 1;
    if (count > kLongestRead) return false;  // No capture here has that many responses.
    for (uint32_t i = 0; i < count; ++i) {
      const bool last = i + 1 == count;
      messages_ += last && info.Has(roce::kLast) ? 1 : 0;
      slots_.push_back({request, i == 0, last,
                        reads ? std::min(mtu_, request.length - i * mtu_) : 0, messages_});
    }
    return true;
  }

  bool TakeResponse(const Sent& response) {
    const int32_t at = response.psn.Since(first_);
    const roce::OpcodeInfo& info = response.info();
    if (at < 0 || at >= std::ssize(slots_) || !HasRightSize(response) ||
        (info.Has(roce::kAeth) && roce::AckKindOf(response.syndrome) != roce::AckKind::kAck)) {
      return false;
    }
    const bool is_ack = info.message == roce::Message::kAcknowledge;
    if (at < answered_) return is_ack;  // A responder may acknowledge again.
    for (int32_t passed = answered_; passed < at + (is_ack ? 1 : 0); ++passed) {
      if (NeedsData(slots_[passed].request)) return false;
    }
    if (!is_ack && !Answers(response, slots_[at])) return false;
    // It counts what earlier responses covered, and perhaps all that has been sent.
    const int64_t counted = answered_ == 0 ? 0 : slots_[answered_ - 1].messages;
    answered_ = at + 1;
    if (!info.Has(roce::kAeth)) return true;
    if (!first_msn_) first_msn_ = roce::Psn(response.msn);
    const int64_t msn = roce::Psn(response.msn).Since(*first_msn_);
    least_offset_ = std::max(least_offset_, std::min(counted, slots_[at].messages - 1) - msn);
    most_offset_ = std::min(most_offset_, messages_ - msn);
    return msn >= std::exchange(last_msn_, msn) && least_offset_ <= most_offset_;
  }

  // Whether all that asks for an answer has had one.
  bool IsContent() const {
    return std::none_of(slots_.begin() + answered_, slots_.end(), [](const Slot& slot) {
      return slot.request.ack_request || NeedsData(slot.request);
    });
  }

 private:
  static constexpr roce::Message kNone = roce::Message::kUnknown;
  static constexpr uint32_t kLongestRead = 4096;

  // What a PSN stands for.
  struct Slot {
    Sent request;
    bool first;
    bool last;
    uint32_t response_bytes;
    int64_t messages;  // That end here or before.
  };

  static bool NeedsData(const Sent& request) {
    const roce::Message message = request.info().message;
    return message != roce::Message::kSend && message != roce::Message::kWrite;
  }

  static bool Answers(const Sent& response, const Slot& slot) {
    const roce::OpcodeInfo& info = response.info();
    if (slot.request.info().Has(roce::kAtomicEth)) {
      return info.message == roce::Message::kAtomicAcknowledge && slot.request.address % 8 == 0;
    }
    return NeedsData(slot.request) && info.message == roce::Message::kReadResponse &&
           info.Has(roce::kFirst) == slot.first && info.Has(roce::kLast) == slot.last &&
           response.bytes == slot.response_bytes;
  }

  bool HasRightSize(const Sent& packet) const {
    const roce::OpcodeInfo& info = packet.info();
    if (!info.Has(roce::kPayload)) return packet.bytes == 0;
    if (info.message == roce::Message::kAtomicWrite) return packet.bytes == 8 && packet.length == 8;
    if (!info.Has(roce::kLast)) return packet.bytes == mtu_;
    return packet.bytes <= mtu_ && (packet.bytes > 0 || info.Has(roce::kFirst));
  }

  uint32_t mtu_;
  roce::Psn first_;
  std::vector<Slot> slots_;
  roce::Message open_ = kNone;
  int64_t left_ = 0;
  int64_t messages_ = 0;
  int32_t answered_ = 0;
  std::optional<roce::Psn> first_msn_;
  int64_t last_msn_ = 0;
  int64_t least_offset_ = INT32_MIN;
  int64_t most_offset_ = INT32_MAX;
};

// Whether two conforming RC QPs, with some path MTU, could have exchanged exactly these packets.
inline bool IsLegal(const std::vector<Sent>& packets) {
  for (uint32_t mtu = roce::kMinPathMtu; mtu <= roce::kMaxPathMtu; mtu *= 2) {
    Referee ends[] = {Referee(mtu), Referee(mtu)};
    std::map<bool, uint32_t> qps;
    const auto takes = [&](const Sent& packet) {
      if (packet.info().message == roce::Message::kUnknown ||
          roce::ServiceOf(packet.opcode) != roce::Service::kRc ||
          qps.emplace(packet.from_a, packet.destination_qp).first->second !=
              packet.destination_qp) {
        return false;
      }
      return packet.info().Has(roce::kResponse) ? ends[packet.from_a ? 1 : 0].TakeResponse(packet)
                                                : ends[packet.from_a ? 0 : 1].TakeRequest(packet);
    };
    if (std::ranges::all_of(packets, takes) && ends[0].IsContent() && ends[1].IsContent())
      return true;
  }
  return false;
}

}  // namespace uroce::check
