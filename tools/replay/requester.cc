// Our requester has windows and timers of its own, so its packets are matched with the recorded
// ones by PSN, whenever they come. Where it waits for a response that the capture lacks, it gets a
// stand-in.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "tools/replay/roles.h"
#include "tools/replay/virtual_nic.h"

namespace uroce::replay {
namespace {

using absl::StrCat;
using roce::AckKind;
using roce::Message;
using roce::Operation;
using roce::SendOpcode;
using roce::WorkStatus;

constexpr char kRequester[] = "requester";

SendOpcode OpcodeFor(const Work& work) {
  const roce::OpcodeInfo& last = work.tail->info();
  switch (last.message) {
    case Message::kWrite:
      return last.Has(roce::kImmediate) ? SendOpcode::kWriteImmediate : SendOpcode::kWrite;
    case Message::kRead:
      return SendOpcode::kRead;
    case Message::kCompareSwap:
      return SendOpcode::kCompareSwap;
    case Message::kFetchAdd:
      return SendOpcode::kFetchAdd;
    case Message::kFlush:
      return SendOpcode::kFlush;
    case Message::kAtomicWrite:
      return SendOpcode::kAtomicWrite;
    default:
      if (last.Has(roce::kIeth)) return SendOpcode::kSendInvalidate;
      return last.Has(roce::kImmediate) ? SendOpcode::kSendImmediate : SendOpcode::kSend;
  }
}

roce::SendRequest RequestFor(const Work& work) {
  const ReplayFrame& head = *work.head;
  const ReplayFrame& tail = *work.tail;
  const bool has_word = head.Is(Message::kAtomicWrite) && head.payload.size() >= sizeof(uint64_t);
  return {.opcode = OpcodeFor(work),
          .flags = static_cast<uint8_t>(tail.solicited ? roce::kSolicited : 0),
          .flush = static_cast<uint8_t>(head.flush),
          .immediate_or_key = tail.info().Has(roce::kIeth) ? tail.invalidate_key : tail.immediate,
          .remote_address = head.address,
          .rkey = head.rkey,
          .flush_length = head.length,
          .swap_or_add = has_word ? roce::LoadRaw<uint64_t>(head.payload.data()) : head.swap_or_add,
          .compare = head.compare,
          .xrc_srq = head.xrc_srq,
          .remote_qp = head.destination_qp,
          .queue_key = head.queue_key};
}

WorkStatus StatusAfter(const ReplayFrame& nak) {
  constexpr WorkStatus kByCode[] = {WorkStatus::kSuccess, WorkStatus::kRemoteInvalidRequest,
                                    WorkStatus::kRemoteAccess, WorkStatus::kRemoteOperation};
  const size_t code = nak.syndrome & 0x1F;
  return code < std::size(kByCode) ? kByCode[code] : WorkStatus::kBadResponse;
}

class RequesterReplay {
 public:
  RequesterReplay(const Stretch& stretch, Result& result)
      : stretch_(stretch),
        conversation_(result.conversation),
        result_(result),
        nic_(conversation_, stretch, VirtualNic::Role::kRequester),
        cause_(stretch.works.front().head),
        sent_(stretch.first()),
        acknowledged_(stretch.first()) {
    nic_.MapMemory(0, [this](uint64_t index) {
      const std::span<const ReplayFrame> requests =
          conversation_.RequestsAt(stretch_.first() + index);
      return requests.empty() ? nullptr : requests.data();
    });
    result.assumed.insert({"first PSN", "work requests"});
  }

  void Run() {
    for (const ReplayFrame* response : stretch_.responses) {
      const Position reach = std::max(response->position, response->newest_request);
      while (released_ < stretch_.works.size() && stretch_.works[released_].first <= reach)
        Release();
      if (!over_) Deliver(*response);
    }
    while (released_ < stretch_.works.size()) Release();
    if (!over_) CatchUp(stretch_.end(), stretch_.end(), UINT64_MAX);
  }

 private:
  void Differ(const ReplayFrame& recorded, const ReplayFrame* ours, const std::string& summary) {
    if (!over_) result_.Report(Contrast(kRequester, recorded, ours, summary));
    over_ = true;
  }

  // Lets the program post its next work request, at the time that the recorded one did.
  void Release() {
    MoveTo(*stretch_.works[released_++].head);
    Pump();
  }

  void MoveTo(const ReplayFrame& cause) {
    cause_ = &cause;
    number_ = std::max(number_, cause.number);
    now_ = std::max(now_, roce::Time(roce::Duration(cause.time_ns)));
    nic_.adapter().SetTime(now_);
  }

  void Post() {
    for (; posted_ < released_ && nic_.qp().send_room() > 0; ++posted_) {
      const Work& work = stretch_.works[posted_];
      roce::SendRequest request = RequestFor(work);
      if (conversation_.service == roce::Service::kUd) {
        request.path = std::make_shared<roce::Path>(nic_.path());
      }
      const roce::Sge data = {
          static_cast<uint64_t>(work.first - stretch_.first()) * conversation_.mtu,
          static_cast<uint32_t>(work.length), nic_.open_key()};
      if (nic_.qp().PostSend(request, {&data, 1}) != 0) {
        return Differ(*work.head, nullptr, "our requester refuses such a work request");
      }
    }
  }

  // Lets our requester do all that it can. Returns the position of the first packet that it sends.
  std::optional<Position> Pump() {
    std::optional<Position> first;
    while (!over_) {
      Post();
      const ReplayFrame* ours = nic_.NextFrame(sent_);
      if (ours != nullptr) {
        first = first.value_or(ours->position);
        // The rest of a message that the capture lacks has nothing to be compared with.
        if (ours->position >= stretch_.end() && !conversation_.reliable()) break;
        if (ours->position < stretch_.end()) Compare(*ours);
      }
      if (!Reap() && ours == nullptr) break;
    }
    return first;
  }

  // Whether any work completed.
  bool Reap() {
    const size_t before = completed_;
    while (const std::optional<roce::Completion> completion = nic_.Poll()) {
      if (over_) break;
      const Work& work = stretch_.works[completed_++];
      const bool refused = cause_->IsFatalNak() && work.end > cause_->position;
      const WorkStatus due = refused ? StatusAfter(*cause_) : WorkStatus::kSuccess;
      if (completion->status != due) {
        Differ(*cause_, nullptr,
               StrCat("our requester completes the work of frame ", work.head->number, " with ",
                      std::string(NameOf(completion->status)), nic_.explanation()));
      } else if (refused) {
        over_ = true;
      } else if (conversation_.reliable() && work.end > acknowledged_) {
        Differ(*cause_, nullptr,
               StrCat("our requester completes the work of frame ", work.head->number,
                      ", which is not acknowledged yet"));
      }
    }
    return completed_ > before;
  }

  // A read request as it would be if it asked for all from `position` on.
  ReplayFrame MovedTo(ReplayFrame read, Position position) const {
    const int64_t skipped = (position - read.position) * conversation_.mtu;
    read.psn = roce::Psn(position);
    read.address += skipped;
    read.length = static_cast<uint32_t>(read.length - skipped);
    return read;
  }

  void Compare(const ReplayFrame& sent) {
    if (result_.sent != nullptr) {
      result_.sent->push_back({number_, now_.time_since_epoch().count(), nic_.LastFrameBytes()});
    }
    const Work& work = stretch_.WorkAt(sent.position);
    const Position first = work.AwaitsResponse() ? work.first : sent.position;
    const Position end = work.AwaitsResponse() ? work.end : sent.position + 1;
    std::span<const ReplayFrame> copies = conversation_.RequestsIn(first, end);
    if (sent.position > sent_ || copies.empty()) {
      return Differ(*stretch_.WorkAt(sent_).head, &sent, "");
    }
    // Our first packet at a PSN answers for all that were recorded, and our repeats to the first.
    const bool again = sent.position < sent_;
    sent_ = std::max(sent_, end);
    for (const ReplayFrame& recorded : again ? copies.first(1) : copies) {
      const bool original = &recorded == copies.data();
      if (recorded.position != first && conversation_.mtu_guessed) continue;
      ReplayFrame ours = sent.Is(Message::kRead) ? MovedTo(sent, recorded.position) : sent;
      // A repeated read may ask for less, and a repeated payload is read from memory anew.
      if (!original && sent.Is(Message::kRead))
        ours.length = std::min(ours.length, recorded.length);
      if (!original) ours.payload.clear();
      if (conversation_.service == roce::Service::kUd) ours.psn = recorded.psn;
      // A Q_Key with its top bit set comes from the QP, and a fetch-and-add ignores its comparand.
      if (recorded.queue_key >> 31 != 0) ours.queue_key = recorded.queue_key;
      if (recorded.Is(Message::kFetchAdd)) ours.compare = recorded.compare;
      if (!again) ++result_.requests_compared;
      if (Agree(recorded, ours, original, result_)) continue;
      if (recorded.position == sent.position) return Differ(recorded, &ours, "");
      return Differ(recorded, &sent,
                    "this request and our requester's cover one PSN with different bytes");
    }
  }

  // The response that a responder owes at `position`.
  ReplayFrame StandIn(Position position) const {
    const Work& work = stretch_.WorkAt(position);
    ReplayFrame response;
    Operation operation = Operation::kAcknowledge;
    if (work.head->info().Has(roce::kAtomicEth)) {
      operation = Operation::kAtomicAcknowledge;
    } else if (work.AwaitsResponse()) {
      using enum Operation;
      const bool last = position + 1 == work.end;
      operation = last ? kReadResponseOnly : kReadResponseFirst;
      if (position != work.first) operation = last ? kReadResponseLast : kReadResponseMiddle;
    }
    if (work.head->Is(Message::kRead)) {
      const uint64_t left = work.length - (position - work.first) * conversation_.mtu;
      response.payload_bytes = static_cast<uint32_t>(std::min<uint64_t>(left, conversation_.mtu));
    }
    response.opcode = MakeOpcode(conversation_.service, operation);
    response.psn = roce::Psn(position);
    return response;
  }

  bool ComesAfter(Position position, uint64_t order) const {
    return std::ranges::any_of(conversation_.ResponsesAt(position),
                               [order](const ReplayFrame& later) {
                                 return later.order > order && !later.Is(Message::kAcknowledge);
                               });
  }

  // Readies our requester for frame `order`, which acknowledges all before `end` and needs all
  // before `needed` to have been sent. False if a response is missing that the capture holds later.
  bool CatchUp(Position end, Position needed, uint64_t order) {
    while (acknowledged_ < end && !over_) {
      const Work& work = stretch_.WorkAt(acknowledged_);
      if (sent_ <= acknowledged_) break;
      if (work.AwaitsResponse() && ComesAfter(acknowledged_, order)) return false;
      acknowledged_ = work.AwaitsResponse() ? acknowledged_ + 1 : std::min({end, work.end, sent_});
      if (!conversation_.reliable() || (!work.AwaitsResponse() && sent_ >= needed)) continue;
      result_.assumed.insert("responses that the capture lacks");
      const ReplayFrame response = StandIn(acknowledged_ - 1);
      nic_.Feed(response, response);
      recovering_ = false;
      Pump();
    }
    if (sent_ < needed) {
      Differ(*stretch_.WorkAt(sent_).head, nullptr,
             StrCat("our requester sends nothing at PSN ", roce::Psn(sent_).value(),
                    nic_.explanation()));
    }
    return true;
  }

  void Deliver(const ReplayFrame& response) {
    const Position at = response.position;
    const bool is_data = !response.Is(Message::kAcknowledge);
    const bool is_nak = response.ack_kind() != AckKind::kAck;
    if (response.ack_kind() == AckKind::kReserved) return;
    const Position before = acknowledged_;
    const bool in_order =
        CatchUp(is_data || is_nak ? at : at + 1, std::min(at + 1, stretch_.end()), response.order);
    // A response past the stretch would concern a packet that our requester hasn't sent.
    if (over_ || at == stretch_.end()) return;
    const bool news = in_order && at >= before;
    if (is_data && news) acknowledged_ = at + 1;
    if (acknowledged_ > before) recovering_ = false;
    MoveTo(response);
    nic_.Feed(response, response);
    EndRnrWait();
    const std::optional<Position> resent = Pump();
    if (news) CheckReaction(response, resent);
    recovering_ |= !in_order || (is_nak && news);
  }

  void EndRnrWait() {
    if (nic_.adapter().NextDeadline() == roce::kNever) return;
    now_ = std::max(now_, nic_.adapter().NextDeadline());
    nic_.adapter().SetTime(now_);
    nic_.adapter().FireTimers();
  }

  void CheckReaction(const ReplayFrame& response, std::optional<Position> resent) {
    result_.compared.insert("completions");
    const bool goes_back =
        response.ack_kind() == AckKind::kRnrNak || (response.IsSequenceNak() && !recovering_);
    if (goes_back) result_.compared.insert("the PSN that ours resends after a NAK");
    if (goes_back && resent.value_or(INT64_MAX) > response.position) {
      Differ(response, nullptr, "our requester doesn't send the packet with this PSN again");
    } else if (response.IsFatalNak()) {
      Differ(response, nullptr, "our requester doesn't fail the work that this NAK refuses");
    } else if (completed_ < stretch_.works.size()) {
      const Work& oldest = stretch_.works[completed_];
      if (oldest.end > acknowledged_ || !oldest.tail->info().Has(roce::kLast)) return;
      Differ(response, nullptr,
             StrCat("our requester doesn't complete the work of frame ", oldest.head->number));
    }
  }

  const Stretch& stretch_;
  const Conversation& conversation_;
  Result& result_;
  VirtualNic nic_;

  const ReplayFrame* cause_;  // The recorded frame that our requester is acting on.
  uint64_t number_ = 0;       // How far the capture has come.
  roce::Time now_{};
  size_t released_ = 0;  // These three count works.
  size_t posted_ = 0;
  size_t completed_ = 0;
  Position sent_;  // These two are the first positions that are not so.
  Position acknowledged_;
  bool recovering_ = false;  // It has gone back, and may ignore a NAK until it makes progress.
  bool over_ = false;        // After a difference or a fatal NAK.
};

}  // namespace

void ReplayRequester(const Stretch& stretch, Result& result) {
  RequesterReplay(stretch, result).Run();
}

}  // namespace uroce::replay
