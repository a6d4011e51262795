#include "tools/check/stream.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "roce/units.h"

namespace uroce::check {
namespace {

using absl::StrCat;
using roce::Message;

// Answered requests may come again. No responder keeps the results of more atomics than this.
constexpr Position kAnsweredRequestsKept = 256;
constexpr size_t kMaxRequestsPerStream = 16384;
// Past this many in all, each stream keeps only a few.
constexpr size_t kMaxRequestsInAll = 1 << 18;
constexpr size_t kRequestsKeptWhenFull = 8;

// Every Ethernet carries a payload of this size.
constexpr uint32_t kSafePayload = 1024;
constexpr uint32_t kSendsIntoBlackHole = 3;
// A capture may well end between one retransmission and its answer.
constexpr uint32_t kTriesOfStall = 2;
constexpr Duration kLongestReaction = std::chrono::milliseconds(100);  // To a sequence NAK.
constexpr Duration kLongestAnswer = std::chrono::seconds(1);           // More than any RNR wait.

}  // namespace

bool Stream::IsReliable() const {
  return flow().service == roce::Service::kRc || flow().service == roce::Service::kXrc;
}

bool Stream::MayJudgeResponses() const {
  return flow().SurelyPaired() && !was_reset_ && !now_.mtus_differ;
}

Position Stream::PositionOf(roce::Psn psn) const {
  return now_.newest + psn.Since(roce::Psn(PsnAt(now_.newest)));
}

uint32_t Stream::PsnAt(Position position) const {
  return (*now_.origin + static_cast<uint64_t>(position)).value();
}

std::string Stream::PsnRange(Position first, int64_t count) const {
  return count == 1 ? StrCat("PSN ", PsnAt(first)) : StrCat(count, " PSNs from ", PsnAt(first));
}

// A read takes a PSN for each packet of its response, which depends on the path MTU.
int64_t Stream::LeastSpan(const Request& request) const {
  if (!request.Is(Message::kRead) || request.length == kUnknownBytes) return 1;
  const uint32_t mtu = ReadMtu() != 0 ? ReadMtu() : flow().cm_mtu;
  return roce::PacketsFor(static_cast<uint32_t>(request.length),
                          mtu != 0 ? mtu : roce::kMaxPathMtu);
}

int64_t Stream::MostSpan(const Request& request) const {
  if (!request.Is(Message::kRead)) return 1;
  if (request.length == kUnknownBytes) return roce::Psn::kSpace / 2;
  return roce::PacketsFor(static_cast<uint32_t>(request.length),
                          ReadMtu() != 0 ? ReadMtu() : roce::kMinPathMtu);
}

Stream::Tally Stream::TallyOf(Position first, Position last) const {
  Tally tally;
  Position surely_until = first;
  Position maybe_until = first;
  const auto pass_hole_before = [&](Position next) {
    tally.doubtful += std::max<int64_t>(next - surely_until, 0);
    if (next <= maybe_until) return;
    if (tally.missing == 0) tally.first_missing = maybe_until;
    tally.missing += next - maybe_until;
  };
  const History::Requests& requests = now_.history.requests();
  for (size_t i = std::max<size_t>(now_.history.IndexAfter(first), 1) - 1;
       i < requests.size() && requests[i].position <= last; ++i) {
    const Request& request = requests[i];
    pass_hole_before(request.position);
    const Position end = request.position + LeastSpan(request);
    if (request.position >= first && request.info().Has(roce::kLast)) {
      ++(request.maybe_partial ? tally.doubtful : tally.messages);
    }
    if (end > first && request.NeedsOwnResponse() && !tally.first_awaited) {
      tally.first_awaited = std::max(first, request.position);
    }
    surely_until = std::max(surely_until, end);
    maybe_until = std::max(surely_until, request.position + MostSpan(request));
  }
  pass_hole_before(last + 1);
  return tally;
}

void Stream::Plot(const Seen& seen, Position position, Sample::Kind kind) {
  if (sampler_ != nullptr)
    sampler_->Add({seen.time, position, seen.frame, kind, seen, seen.payload_bytes});
}

void Stream::CountMessage(const Seen& seen) {
  const Message message = seen.info().message;
  traffic_.bytes += message == Message::kRead ? seen.length : seen.payload_bytes;
  if (!seen.info().Has(roce::kLast)) return;
  switch (message) {
    case Message::kSend:
      ++traffic_.sends;
      break;
    case Message::kWrite:
    case Message::kAtomicWrite:
      ++traffic_.writes;
      break;
    case Message::kRead:
      ++traffic_.reads;
      break;
    case Message::kFlush:
      ++traffic_.flushes;
      break;
    default:
      ++traffic_.atomics;
  }
}

void Stream::NoteMarks(const Seen& seen, Position position) {
  if (seen.held_back) {
    now_.reordered_until = std::max({now_.reordered_until, now_.newest, position});
  }
  if (!seen.dropped) return;
  now_.dropped_until = std::max(now_.dropped_until, position);
  if (seen.info().Has(roce::kResponse) &&
      seen.syndrome != roce::NakSyndrome(roce::NakCode::kSequence)) {
    now_.answers_dropped_until = std::max(now_.answers_dropped_until, position);
  }
}

// A frame that is held back is recorded only after the trouble that it causes, so this looks ahead.
bool Stream::FaultExplains(Position position) {
  if (all_.held_back.contains({flow_, PsnAt(position)}) ||
      (flow().peer != kNoFlow && all_.held_back.contains({flow().peer, PsnAt(position)}))) {
    now_.reordered_until = std::max({now_.reordered_until, now_.newest, position});
  }
  return position <= std::max(now_.dropped_until, now_.reordered_until);
}

void Stream::Forget() {
  History::Requests& requests = now_.history.requests();
  const size_t most =
      all_.remembered_requests > kMaxRequestsInAll ? kRequestsKeptWhenFull : kMaxRequestsPerStream;
  const auto has_enough_answered = [&] {
    return requests.size() > kAnsweredRequestsKept &&
           (!IsReliable() || requests[kAnsweredRequestsKept].position < now_.answered);
  };
  while (requests.size() > most || has_enough_answered()) {
    const Position next = requests[1].position;
    if (next > now_.answered) {
      ReportMissingRequests(requests[1].place(), TallyOf(now_.answered, next - 1));
      now_.answered = next;
      now_.msn = {};
    }
    now_.forgotten = next - 1;
    requests.pop_front();
    --all_.remembered_requests;
  }
}

void Stream::Restart(const Seen& seen) {
  Report(Place::Of(seen), {Rule::kPsnRestart,
                           StrCat("PSN ", seen.psn.value(),
                                  " is used again for other requests, as after a reset. From here "
                                  "on, responses are not compared with them")});
  all_.remembered_requests -= now_.history.requests().size();
  now_ = {};
  was_reset_ = true;
}

void Stream::NoteHole(Place place) {
  capture_has_holes_ = true;
  all_.suspicions.NoteHole(flow_, place.frame);
}

void Stream::ReportMissingRequests(Place place, const Tally& tally, const Seen* answer) {
  if (tally.missing == 0) return;
  NoteHole(place);
  std::string text =
      StrCat("no request was seen for ", PsnRange(tally.first_missing, tally.missing));
  if (answer != nullptr) {
    text = StrCat("PSN ", answer->psn.value(), " is answered, and ", text,
                  ": the capture lacks that, or it was never sent");
  }
  Report(place, {Rule::kRequestMissing, std::move(text)});
}

void Stream::ReportMtuMismatch(Place place, std::string seen) {
  if (std::exchange(now_.mtus_differ, true)) return;
  Report(place, {Rule::kMtuMismatch, std::move(seen), "the same path MTU at both ends"});
}

// Returns whether there is one.
bool Stream::ReportStall() {
  const bool unanswered = now_.answered <= now_.newest &&
                          (flow().peer != kNoFlow || now_.answered <= now_.dropped_until);
  // Without a sure lack of answers, the last try may have been the one that succeeded.
  if (now_.tries &&
      (unanswered ? now_.tries->count >= kTriesOfStall
                  : now_.tries->count >= 2 * kTriesOfStall && now_.tries->newest == now_.newest)) {
    Report(
        now_.tries->first.place,
        {Rule::kStall, StrCat("PSN ", PsnAt(now_.tries->first.position), " is sent again ",
                              now_.tries->count, " times, and the capture ends with no progress")});
  } else if (now_.prompt && !now_.prompt->rnr_wait &&
             last_request_ - now_.prompt->place.time >= kLongestReaction) {
    Report(now_.prompt->place,
           {Rule::kStall, StrCat("the responder waits for PSN ", PsnAt(now_.prompt->position),
                                 " until the capture ends, while the requester sends later ones")});
  } else {
    return false;
  }
  return true;
}

void Stream::ReportOpenEnd() {
  // With one direction alone, a requester that goes on without going back has lost nothing.
  SettleLate(Rule::kReordering, [this](const Late& late) {
    return flow().peer == kNoFlow && now_.previous > late.overtaker;
  });
  SettleLate(Rule::kLoss, [](const Late&) { return true; });
  if (now_.headless)
    all_.findings.Add(flow().peer, now_.headless->mark.place, now_.headless->claim);
  for (const Mark& skipped : now_.skipped_responses) ReportSkippedResponse(skipped);
  const Request& newest = now_.history.requests().back();
  const Tally open = TallyOf(now_.answered, now_.newest);
  if (open.missing > 0)
    ReportMissingRequests(now_.history.After(open.first_missing)->place(), open);
  if (!IsReliable() || responses_unreadable_ || now_.fatal_nak) return;
  const bool stalls = ReportStall();

  const Request* stuck = now_.history.After(now_.answered - 1);
  if (stuck != nullptr && stuck->times_seen >= kSendsIntoBlackHole && !now_.prompt &&
      stuck->payload_bytes > std::max(kSafePayload, now_.largest_answered) &&
      traffic_.lost_to_rnr == Duration{} && stuck->position > now_.answers_dropped_until) {
    Report(stuck->place(),
           {Rule::kMtuBlackHole,
            StrCat("PSN ", PsnAt(stuck->position), " carries ", stuck->payload_bytes,
                   " B and was sent ", stuck->times_seen, " times without an answer"),
            "a path that carries jumbo frames, or a lower path MTU"});
  } else if (flow().peer != kNoFlow && now_.answered < newest.position + LeastSpan(newest) &&
             now_.answered > now_.dropped_until &&
             (newest.ack_request || newest.NeedsOwnResponse())) {
    const int64_t count = newest.position + LeastSpan(newest) - now_.answered;
    Report(newest.place(), {Rule::kResponseMissing, StrCat("the capture ends with no answer to ",
                                                           PsnRange(now_.answered, count))});
    const Duration silence = all_.last_time - traffic_.end;
    if (stalls || silence < kLongestAnswer || capture_has_holes_ || !MayJudgeResponses()) return;
    Report(newest.place(), {Rule::kStall, StrCat("neither an answer to PSN ", PsnAt(now_.answered),
                                                 " nor another try is seen in the capture's last ",
                                                 roce::FormatDuration(silence))});
  }
}

Traffic Stream::Finish() {
  if (now_.origin) ReportOpenEnd();
  traffic_.path_mtu = ReadMtu();
  if (sampler_ != nullptr) traffic_.samples = sampler_->InFrameOrder();
  return std::move(traffic_);
}

}  // namespace uroce::check
