// A capture doesn't show which requests reached the responder, nor in what state they found it.
// So our responder gets them in PSN order, each with AckReq set, and meets a gap, an empty receive
// queue or a bad key just where the recorded one says it did. That yields every reply that it could
// send, and each recorded response must be one of them.

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "tools/replay/roles.h"
#include "tools/replay/virtual_nic.h"

namespace uroce::replay {
namespace {

using absl::StrCat;
using roce::AckKind;
using roce::kFirst;
using roce::Message;
using roce::NakCode;

constexpr char kResponder[] = "responder";
constexpr uint32_t kNoKey = 0;
constexpr uint32_t kFlushPlacement = 0x0F;
constexpr uint32_t kFlushGlobal = 0x01;
constexpr int64_t kUnbounded = int64_t{1} << 40;

bool HasCode(const ReplayFrame* nak, NakCode code) {
  return nak != nullptr && (nak->syndrome & 0x7F) == NakSyndrome(code);
}

bool TakesReceive(const ReplayFrame& request) {
  return request.info().Has(request.Is(Message::kSend) ? kFirst : roce::kImmediate);
}

class ResponderReplay {
 public:
  ResponderReplay(const Stretch& stretch, const Setup& setup, Result& result)
      : stretch_(stretch),
        conversation_(result.conversation),
        result_(result),
        nic_(conversation_, stretch, VirtualNic::Role::kResponder),
        window_key_(keys().Add(roce::KeyKind::kWindowType2, {})) {
    for (const Setup::Region& region : setup.regions) {
      if (region.host != conversation_.envelope.destination) continue;
      regions_[region.rkey] = keys().Add(roce::KeyKind::kRegion, {.access = region.access,
                                                                  .start = region.address,
                                                                  .length = region.length,
                                                                  .host = region.address});
    }
  }

  void Run() {
    for (const Work& work : stretch_.works) Offer(work);
    ProvokeSequenceNak(stretch_.end());
    for (const ReplayFrame* response : stretch_.responses) {
      if (!Judge(*response)) return;
    }
  }

 private:
  struct Reply {
    ReplayFrame frame;
    std::vector<uint8_t> bytes;
  };

  roce::KeyTable& keys() { return nic_.adapter().memory().keys(); }

  // Playing the responder.

  void Offer(const Work& work) {
    const std::span<const ReplayFrame> responses = conversation_.ResponsesIn(work.first, work.end);
    const auto fatal = std::ranges::find_if(responses, &ReplayFrame::IsFatalNak);
    fatal_nak_ = fatal == responses.end() ? nullptr : &*fatal;
    nic_.MapMemory(work.head->address, [this, &work](uint64_t index) {
      return conversation_.DataAt(work.first + index);
    });
    if (const ReplayFrame* data = conversation_.DataAt(work.first)) {
      nic_.SetAtomicWord(data->original);
      result_.assumed.insert("memory contents");
    }
    Position next = work.first;
    for (const ReplayFrame& request : conversation_.RequestsIn(work.first, work.end)) {
      if (request.position == next) {
        ProvokeSequenceNak(next);
        Prepare(work, request);
        next += conversation_.PsnsOf(request);
      }
      Feed(request);
    }
    msns_.push_back(msn_);
  }

  void ProvokeSequenceNak(Position at) {
    if (std::ranges::none_of(conversation_.ResponsesAt(at), &ReplayFrame::IsSequenceNak)) return;
    result_.assumed.insert("which requests were lost");
    const std::span<const ReplayFrame> later = conversation_.RequestsIn(at + 1, INT64_MAX);
    if (!later.empty()) Feed(later.front());
  }

  // Puts the responder in the state in which the recorded one met this request.
  void Prepare(const Work& work, const ReplayFrame& request) {
    if (HasCode(fatal_nak_, NakCode::kInvalidRequest) && fatal_nak_->position == request.position) {
      result_.assumed.insert("the cause of a fatal NAK");
      nic_.qp().Modify({.access = 0}, roce::kAttrAccess);
    }
    if (!TakesReceive(request)) return;
    result_.assumed.insert("posted receives");
    for (const ReplayFrame& response : conversation_.ResponsesAt(request.position)) {
      if (response.ack_kind() != AckKind::kRnrNak) continue;
      result_.assumed.insert("RNR timer");
      const auto timer = static_cast<uint8_t>(response.syndrome & 0x1F);
      if (std::exchange(rnr_offered_, {request.position, timer}) ==
          std::pair(request.position, timer))
        continue;
      nic_.qp().Modify({.min_rnr_timer = timer}, roce::kAttrMinRnrTimer);
      Feed(request);
    }
    roce::Sge buffer = {.length = roce::kMaxMessageBytes, .key = nic_.open_key()};
    if (HasCode(fatal_nak_, NakCode::kInvalidRequest)) {
      buffer.length =
          static_cast<uint32_t>((fatal_nak_->position - work.first) * conversation_.mtu);
    } else if (HasCode(fatal_nak_, NakCode::kRemoteOperation)) {
      result_.assumed.insert("the cause of a fatal NAK");
      buffer.key = kNoKey;
    }
    nic_.receives().Post(0, {&buffer, 1});
  }

  // Our key in the place of a recorded one.
  uint32_t KeyFor(uint32_t rkey) {
    if (!regions_.empty()) {
      result_.compared.insert("access to the MRs of --setup");
      return regions_.contains(rkey) ? regions_[rkey] : kNoKey;
    }
    result_.assumed.insert("memory regions");
    return HasCode(fatal_nak_, NakCode::kRemoteAccess) ? kNoKey : nic_.open_key();
  }

  void Feed(const ReplayFrame& request) {
    roce::Headers headers = request;
    headers.ack_request = true;
    headers.xrc_srq = VirtualNic::kXrcSrq;
    headers.flush = (headers.flush & ~kFlushPlacement) | kFlushGlobal;
    headers.invalidate_key = HasCode(fatal_nak_, NakCode::kRemoteAccess) ? kNoKey : window_key_;
    if (!request.has_headers) {
      const Work& work = stretch_.WorkAt(request.position);
      headers.length = static_cast<uint32_t>(work.length);
      headers.rkey = HasCode(fatal_nak_, NakCode::kRemoteAccess) ? kNoKey : nic_.open_key();
    } else if (request.info().Has(roce::kReth | roce::kAtomicEth)) {
      headers.rkey = KeyFor(request.rkey);
    }
    nic_.Feed(headers, request);
    while (const ReplayFrame* reply = nic_.NextFrame(request.position)) Keep(*reply);
    while (nic_.Poll()) {
    }
  }

  void Keep(const ReplayFrame& reply) {
    if (reply.info().Has(roce::kAeth)) msn_ = reply.msn;
    if (reply.IsFatalNak() && !refusal_) refusal_ = reply;
    if (conversation_.ResponsesAt(reply.position).empty() && !reply.IsFatalNak()) return;
    replies_[reply.position].push_back(
        {reply, result_.sent != nullptr ? nic_.LastFrameBytes() : std::vector<uint8_t>()});
  }

  // Judging the recorded one.

  static bool OfOneKind(const ReplayFrame& one, const ReplayFrame& other) {
    return one.opcode == other.opcode && one.ack_kind() == other.ack_kind() &&
           one.IsSequenceNak() == other.IsSequenceNak();
  }

  // Our reply of the same kind. A repeated response is held against our answer to a repeat.
  const Reply* Counterpart(const ReplayFrame& recorded) {
    // NICs differ in the packet at which they refuse a message.
    const bool refused_alike =
        recorded.IsFatalNak() && refusal_ &&
        &stretch_.WorkAt(refusal_->position) == &stretch_.WorkAt(recorded.position);
    const Reply* found = nullptr;
    for (const Reply& reply : replies_[refused_alike ? refusal_->position : recorded.position]) {
      if (!OfOneKind(reply.frame, recorded)) continue;
      if (recorded.ack_kind() == AckKind::kRnrNak) {
        if (found == nullptr || reply.frame.syndrome == recorded.syndrome) found = &reply;
      } else if (found == nullptr || recorded.steps_back) {
        found = &reply;
      }
    }
    return found;
  }

  // Whether something that the capture can't show would account for a response that we never send.
  bool HasHiddenCause(const ReplayFrame& recorded) const {
    const Work& work = stretch_.WorkAt(recorded.position);
    if (refusal_ && refusal_->position <= recorded.position) return false;
    if (recorded.IsSequenceNak()) {
      return conversation_.RequestsIn(recorded.position + 1, INT64_MAX).empty();
    }
    if (recorded.ack_kind() == AckKind::kRnrNak) {  // A page fault under on-demand paging.
      const std::span<const ReplayFrame> requests = conversation_.RequestsAt(recorded.position);
      return requests.empty() || !TakesReceive(requests.front());
    }
    if (HasCode(&recorded, NakCode::kRemoteAccess)) {
      return !work.head->Is(Message::kSend) && (regions_.empty() || work.length == 0);
    }
    if (HasCode(&recorded, NakCode::kInvalidRequest) ||
        HasCode(&recorded, NakCode::kRemoteOperation)) {
      return true;
    }
    if (recorded.Is(
            Message::kAcknowledge)) {  // A duplicate's ACK names the newest PSN of any kind.
      return recorded.ack_kind() == AckKind::kAck && work.AwaitsResponse() &&
             recorded.position + 1 == work.end &&
             (recorded.steps_back || recorded.after_silence ||
              conversation_.DataAt(recorded.position) != nullptr);
    }
    return recorded.Is(Message::kReadResponse) && work.head->Is(Message::kRead) &&
           AnswersMissedRead(recorded, work);
  }

  // Whether a response fits a request that the capture missed: the first one, or one for the rest.
  bool AnswersMissedRead(const ReplayFrame& response, const Work& read) const {
    const uint64_t left = read.length - (response.position - read.first) * conversation_.mtu;
    if (response.payload_bytes != std::min<uint64_t>(left, conversation_.mtu) ||
        response.info().Has(roce::kLast) != (response.position + 1 == read.end)) {
      return false;
    }
    return response.info().Has(kFirst) ? response.steps_back || response.after_silence
                                       : response.number < read.head->number;
  }

  // The MSNs that we might have put in a reply. The responder may have gone on to later requests by
  // the time it answers a read or a repeat, and may count a read only once it has been answered.
  std::pair<int64_t, int64_t> MsnRange(const ReplayFrame& recorded, const ReplayFrame& ours) const {
    const bool is_ack = recorded.Is(Message::kAcknowledge);
    const bool may_lag = recorded.Is(Message::kReadResponse);
    int64_t most = ours.msn;
    const bool repeated =
        recorded.steps_back || conversation_.RequestsAt(recorded.position).size() > 1;
    if (recorded.ack_kind() == AckKind::kAck && (!is_ack || repeated)) {
      const Work& newest = stretch_.WorkAt(recorded.newest_request);
      const bool past_a_gap = recorded.newest_request >= stretch_.end() ||
                              (&newest == &stretch_.works.back() &&
                               !conversation_.ResponsesIn(stretch_.end(), INT64_MAX).empty());
      most =
          past_a_gap ? kUnbounded : std::max<int64_t>(most, msns_[&newest - stretch_.works.data()]);
    }
    return {int64_t{ours.msn} - (may_lag ? 1 : 0), most};
  }

  // A capture may start at any MSN, so what must hold is that one offset from ours fits them all.
  // Returns the nearest MSN that would fit.
  uint32_t FitMsn(const ReplayFrame& recorded, const ReplayFrame& ours) {
    const auto [least, most] = MsnRange(recorded, ours);
    const uint32_t ahead = recorded.msn - ours.msn;
    if (!first_offset_) first_offset_ = ahead;
    result_.assumed.insert("first MSN");
    result_.compared.insert("MSN");
    // MSNs wrap as PSNs do.
    const int64_t msn =
        ours.msn + *first_offset_ + roce::Psn(ahead).Since(roce::Psn(*first_offset_));
    auto& [low, high] = msn_offset_;
    const int64_t nearest = std::clamp(msn, least + low, most + high);
    low = std::max(low, nearest - most);
    high = std::min(high, nearest - least);
    return static_cast<uint32_t>(nearest) & roce::kLow24Bits;
  }

  // What to show beside a response that we never send: our last word on its request.
  const ReplayFrame* Instead(const ReplayFrame& recorded) {
    if (refusal_ && refusal_->position <= recorded.position) return &*refusal_;
    const std::vector<Reply>& replies = replies_[recorded.position];
    return replies.empty() ? nullptr : &replies.back().frame;
  }

  // False at a difference.
  bool Judge(const ReplayFrame& recorded) {
    const Reply* reply = Counterpart(recorded);
    if (reply == nullptr && HasHiddenCause(recorded)) return true;
    ++result_.responses_compared;
    const ReplayFrame* sent = reply != nullptr ? &reply->frame : Instead(recorded);
    if (sent == nullptr) {
      result_.Report(
          Contrast(kResponder, recorded, nullptr, "our responder sends nothing at this PSN"));
      return false;
    }
    ReplayFrame ours = *sent;
    if (reply != nullptr && recorded.IsFatalNak()) ours.psn = recorded.psn;
    // A NIC may count the request that it refuses.
    const bool has_msn = recorded.info().Has(roce::kAeth) && !recorded.IsFatalNak();
    ours.msn = has_msn && reply != nullptr ? FitMsn(recorded, ours) : recorded.msn;
    const bool first_reading = conversation_.DataAt(recorded.position) == &recorded;
    if (!first_reading) ours.payload.clear();
    if (reply != nullptr && result_.sent != nullptr) {
      result_.sent->push_back({recorded.number, recorded.time_ns, reply->bytes});
    }
    if (Agree(recorded, ours, first_reading, result_) && ours.msn == recorded.msn) return true;
    Difference difference = Contrast(kResponder, recorded, &ours, "");
    if (ours.IsFatalNak()) {
      const bool as_recorded =
          std::ranges::any_of(conversation_.ResponsesAt(ours.position), &ReplayFrame::IsFatalNak);
      difference.summary =
          as_recorded && reply == nullptr
              ? StrCat("our responder sends nothing more after its NAK of PSN ", sent->psn.value())
              : StrCat("our responder refuses the request with PSN ", sent->psn.value(),
                       nic_.explanation());
    }
    result_.Report(difference);
    return false;
  }

  const Stretch& stretch_;
  const Conversation& conversation_;
  Result& result_;
  VirtualNic nic_;
  uint32_t window_key_;
  std::map<uint32_t, uint32_t> regions_;    // Our key for each rkey of --setup.
  const ReplayFrame* fatal_nak_ = nullptr;  // Recorded for the work on offer.
  std::pair<Position, uint8_t> rnr_offered_ = {INT64_MIN, 0};

  std::map<Position, std::vector<Reply>> replies_;
  std::optional<ReplayFrame> refusal_;  // Our fatal NAK.
  uint32_t msn_ = 0;
  std::vector<uint32_t> msns_;  // Ours after each work.
  std::optional<int64_t> first_offset_;
  std::pair<int64_t, int64_t> msn_offset_ = {-kUnbounded, kUnbounded};
};

}  // namespace

void ReplayResponder(const Stretch& stretch, const Setup& setup, Result& result) {
  if (!stretch.responses.empty()) ResponderReplay(stretch, setup, result).Run();
}

}  // namespace uroce::replay
