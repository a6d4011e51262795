#include <utility>

#include "absl/strings/str_cat.h"
#include "roce/limits.h"
#include "roce/transport/qp_attributes.h"
#include "roce/units.h"
#include "tools/check/frame_rules.h"
#include "tools/check/stream.h"

namespace uroce::check {
namespace {

using absl::StrCat;
using roce::AckKind;
using roce::kAtomicBytes;
using roce::kFirst;
using roce::kLast;
using roce::Message;
using roce::OpcodeName;

constexpr size_t kMaxSkippedResponses = 64;
// Fewer packets than this that were not sent again may just be missing from the capture.
constexpr int64_t kPacketsThatProveSelectiveRepeat = 3;

void Record(Latency& latency, Duration taken) {
  if (taken < Duration{}) return;
  ++latency.count;
  latency.total += taken;
  latency.least = std::min(latency.least, taken);
  latency.most = std::max(latency.most, taken);
}

const char* RefusalOf(uint8_t syndrome) {
  switch (static_cast<roce::NakCode>(syndrome & 0x1F)) {
    case roce::NakCode::kInvalidRequest:
      return "an invalid request, such as one too long for its receive or for the path MTU";
    case roce::NakCode::kRemoteAccess:
      return "a remote access error: a wrong rkey, range or right";
    case roce::NakCode::kRemoteOperation:
      return "a remote operation error";
    default:
      return "an error of another kind";
  }
}

std::optional<Claim> CheckAtomicResult(const Seen& seen, Request& atomic) {
  if (atomic.address % kAtomicBytes != 0) {
    return Claim{Rule::kAtomicAlignment,
                 StrCat("the atomic at address 0x", absl::Hex(atomic.address), " succeeds"),
                 "a NAK, since the address is no multiple of 8", atomic.frame};
  }
  if (!seen.has_headers) return std::nullopt;
  if (atomic.answer_frame == 0) {
    atomic.answer_frame = seen.frame;
    atomic.original = seen.original;
  }
  if (seen.original == atomic.original) return std::nullopt;
  return Claim{
      Rule::kAtomicReplay,
      StrCat("PSN ", seen.psn.value(), " now returns 0x", absl::Hex(seen.original)),
      StrCat("0x", absl::Hex(atomic.original), ", the saved result of its first execution"),
      atomic.answer_frame};
}

}  // namespace

void Stream::OnResponse(const Seen& seen) {
  ++traffic_.responses;
  const bool is_ack = seen.info().message == Message::kAcknowledge;
  responses_unreadable_ |= is_ack && !seen.has_headers;
  if (is_ack && !seen.has_headers) return;
  if (now_.origin) NoteMarks(seen, PositionOf(seen.psn));
  if (seen.dropped) return;  // The requester goes on as if it had not been sent.
  if (!now_.origin) {
    if (std::exchange(responses_came_first_, true)) return;
    return Report(Place::Of(seen), {Rule::kRequestMissing,
                                    StrCat("no request was seen for PSN ", seen.psn.value())});
  }
  const bool rested = seen.time - traffic_.end >= kShortestReset;
  traffic_.end = std::max(traffic_.end, seen.time);
  const Position position = PositionOf(seen.psn);
  const Request& newest = now_.history.requests().back();
  if (position > newest.position + MostSpan(newest) + kMaxPsnJump) {
    return ReportMissingRequests(Place::Of(seen), {.missing = 1, .first_missing = position}, &seen);
  }
  if (position < now_.history.requests().front().position && position > now_.forgotten) {
    OnResponseBeforeStart(seen, position);
  }
  if (is_ack && roce::AckKindOf(seen.syndrome) != AckKind::kAck) return OnNak(seen, position);
  Plot(seen, position, Sample::Kind::kResponse);
  if (seen.info().message == Message::kReadResponse) {
    LearnResponseMtu(seen, position);
    if (now_.headless && now_.headless->mark.position == position && seen.info().Has(kFirst)) {
      now_.headless.reset();
    }
  }

  Request* request = now_.history.AtOrBefore(position);
  if (request != nullptr && position >= request->position + LeastSpan(*request)) request = nullptr;
  WeighEarlyAck(seen, position, request);
  const bool fresh = position >= now_.answered;
  // A stale response that nothing asked for may be meant for the next user of the QP number.
  if (!is_ack && request != nullptr && MayJudgeResponses() &&
      (fresh || !rested || request->times_seen > 1 || flow().paired_by == PairedBy::kCm)) {
    if (std::optional<Claim> claim = CheckAnswer(seen, position, *request)) {
      all_.findings.Add(seen.flow, Place::Of(seen), *std::move(claim));
    }
  }
  if (fresh) {
    if (request != nullptr && request->position == position && request->times_seen == 1) {
      Record(traffic_.ack_latency, seen.time - request->sent);
    }
    return Advance(seen, position, request);
  }
  if (!is_ack)
    now_.msn = {};  // It may answer a repeat that the capture lacks, and more may follow.
  if (!is_ack &&
      std::erase_if(now_.skipped_responses,
                    [position](const Mark& mark) { return mark.position == position; }) > 0 &&
      !seen.held_back) {
    // It may answer a repeat that came before the hole was noticed.
    const bool repeated = request == nullptr || request->times_seen > 1 || request->maybe_partial;
    Report(Place::Of(seen),
           {repeated ? Rule::kLoss : Rule::kReordering,
            StrCat("the response with PSN ", seen.psn.value(),
                   repeated ? " is first seen after a retransmission" : " comes late")});
  }
}

void Stream::OnResponseBeforeStart(const Seen& seen, Position position) {
  // Before its first message, a responder announces its credits in an ACK of the PSN before.
  const bool announces_credits = position == now_.first - 1 && seen.msn == 0 &&
                                 seen.info().message == Message::kAcknowledge &&
                                 roce::AckKindOf(seen.syndrome) == AckKind::kAck;
  if (announces_credits) return;
  if (HasItsStart() && MayJudgeResponses()) {
    all_.findings.Add(seen.flow, Place::Of(seen),
                      {Rule::kAckUnsent, StrCat("PSN ", seen.psn.value(), " is answered"),
                       StrCat("a PSN from ", PsnAt(now_.first),
                              " on, which the CM agreed on and the first request has")});
  } else if (now_.answered > now_.first || position < now_.first - kMaxPsnJump) {
    ReportMissingRequests(Place::Of(seen), {.missing = 1, .first_missing = position}, &seen);
  }
}

// An ACK past the newest request may mean that the capture lacks requests. But then the responder
// has counted them, and does not count them again when they come after it.
void Stream::WeighEarlyAck(const Seen& seen, Position position, const Request* request) {
  const Request& newest = now_.history.requests().back();
  const Position unseen = newest.position + MostSpan(newest);
  if (position >= now_.answered) {
    now_.ahead.reset();
    if (position >= unseen && !capture_has_holes_ && seen.info().message == Message::kAcknowledge) {
      now_.ahead = {{position, Place::Of(seen)}, seen.msn, unseen};
    }
    return;
  }
  if (!now_.ahead || request == nullptr || request->position < now_.ahead->first_unseen ||
      !seen.info().Has(roce::kAeth) || !seen.has_headers || !MayJudgeResponses() ||
      roce::Psn(seen.msn).Since(roce::Psn(now_.ahead->msn)) <= 1 ||
      TallyOf(now_.ahead->first_unseen, position).missing > 0) {
    return;
  }
  const Ahead ahead = *std::exchange(now_.ahead, std::nullopt);
  all_.findings.Add(seen.flow, ahead.mark.place,
                    {Rule::kAckUnsent,
                     StrCat("PSN ", PsnAt(ahead.mark.position),
                            " is acknowledged before earlier requests are sent and carried out"),
                     StrCat("a PSN before ", PsnAt(ahead.first_unseen)), seen.frame});
  now_.answered = position;
  now_.msn = {};
}

void Stream::OnNak(const Seen& seen, Position position) {
  Plot(seen, position, Sample::Kind::kNak);
  const Place place = Place::Of(seen);
  const bool rnr = roce::AckKindOf(seen.syndrome) == AckKind::kRnrNak;
  const bool out_of_sequence = seen.syndrome == roce::NakSyndrome(roce::NakCode::kSequence);
  // What draws a sequence NAK is the first packet past the hole.
  const Request* cause = now_.history.After(out_of_sequence ? position : position - 1);
  if (cause != nullptr) Record(traffic_.nak_latency, seen.time - cause->sent);
  const uint64_t evidence = cause != nullptr ? cause->frame : 0;

  // A NAK acknowledges all before it.
  if (position > now_.answered) Advance(seen, position - 1, nullptr);
  const bool stale = position < now_.answered;
  if (stale || now_.prompt || out_of_sequence)
    now_.disturbed_until = std::max(now_.newest, position);
  now_.going_back.reset();
  if (rnr) {
    const Duration wait = roce::RnrDelay(seen.syndrome);
    if (!stale) now_.prompt = {position, place, wait};
    Report(place, {Rule::kRnr,
                   StrCat("the responder is not ready for PSN ", seen.psn.value(),
                          ", and asks for a wait of ", roce::FormatDuration(wait)),
                   "", evidence});
  } else if (out_of_sequence) {
    // What overtook the request has drawn this NAK.
    SettleLate(Rule::kReordering,
               [position](const Late& late) { return late.mark.position == position; });
    if (!stale) now_.prompt = {position, place, std::nullopt};
    if (FaultExplains(position)) return;
    Report(place,
           {Rule::kLoss, StrCat("the responder NAKs, still waiting for PSN ", seen.psn.value()), "",
            evidence});
  } else {
    if (!stale) now_.fatal_nak = {position, place};
    Report(place, {Rule::kRemoteError,
                   StrCat("PSN ", seen.psn.value(), " is refused as ", RefusalOf(seen.syndrome)),
                   "", evidence});
  }
}

// Takes in that all up to `last` is answered. `request` is the one that has this PSN, if known.
void Stream::Advance(const Seen& seen, Position last, const Request* request) {
  const Place place = Place::Of(seen);
  const Tally tally = TallyOf(now_.answered, last);
  ReportMissingRequests(place, tally, last > now_.newest ? &seen : nullptr);
  // A responder drops what comes early, so after a loss it would have had to come again.
  SettleLate(Rule::kReordering, [last](const Late& late) { return late.overtaker <= last; });
  const bool brings_data = seen.info().message != Message::kAcknowledge;
  if (tally.first_awaited && (*tally.first_awaited < last || !brings_data)) {
    if (now_.skipped_responses.size() == kMaxSkippedResponses) {
      ReportSkippedResponse(now_.skipped_responses.front());
      now_.skipped_responses.erase(now_.skipped_responses.begin());
    }
    now_.skipped_responses.push_back({*tally.first_awaited, place});
  }
  if (request != nullptr) {
    now_.largest_answered = std::max(now_.largest_answered, request->payload_bytes);
    const std::optional<Mark> nak = std::exchange(now_.fatal_nak, std::nullopt);
    if (nak && request->frame < nak->place.frame && request->times_seen == 1 && !brings_data &&
        MayJudgeResponses()) {
      all_.findings.Add(
          seen.flow, place,
          {Rule::kAckAfterFatalNak, StrCat("PSN ", PsnAt(last), " is acknowledged"),
           StrCat("silence, after the refusal of PSN ", PsnAt(nak->position)), nak->place.frame});
    }
  }
  CheckMsn(seen, tally, request);
  CheckGoBackN(seen, last);
  if (now_.prompt && now_.prompt->position <= last) {
    const Request* refused = now_.history.AtOrBefore(now_.prompt->position);
    if (now_.prompt->rnr_wait && refused != nullptr && refused->times_seen == 1 &&
        refused->frame < now_.prompt->place.frame) {
      Report(place, {Rule::kRequestMissing,
                     StrCat("PSN ", PsnAt(now_.prompt->position),
                            " is acknowledged, but was not seen again after its RNR NAK"),
                     "", now_.prompt->place.frame});
    }
    now_.prompt.reset();
  }
  now_.tries.reset();
  now_.answered = last + 1;
}

void Stream::CheckMsn(const Seen& seen, const Tally& tally, const Request* request) {
  now_.msn.Count(tally.messages, tally.doubtful);
  if (!seen.info().Has(roce::kAeth) || !seen.has_headers || request == nullptr ||
      request->times_seen > 1 || request->position <= now_.disturbed_until ||
      !MayJudgeResponses()) {
    return;
  }
  const Request& newest = now_.history.requests().back();
  const int64_t lead =
      std::max<int64_t>(newest.position - request->position - LeastSpan(*request) + 1 -
                            (newest.unfinished_so_far - request->unfinished_so_far),
                        0);
  const MsnTracker::Leeway leeway{
      .lag = std::max<int64_t>(tally.messages, 1),
      .lead = lead,
      .after_more_messages = tally.messages > 0,
      .maybe_repeated = flow().has_reads && (!HasItsStart() || traffic_.retransmitted > 0)};
  std::optional<MsnTracker::Fault> fault = now_.msn.Judge(seen, leeway);
  if (!fault) return;
  if (!fault->too_high) return all_.findings.Add(seen.flow, Place::Of(seen), fault->claim);
  // It may answer a repeat, and count later requests, where the capture lacks both.
  all_.suspicions.Add(seen.flow, Place::Of(seen), fault->claim, flow_, seen.frame + 1);
}

void Stream::CheckGoBackN(const Seen& seen, Position last) {
  if (!now_.going_back || last < now_.going_back->end) return;
  const GoingBack back = *std::exchange(now_.going_back, std::nullopt);
  if (capture_has_holes_ || !MayJudgeResponses()) return;
  const History::Requests& requests = now_.history.requests();
  const auto first =
      requests.begin() + static_cast<ptrdiff_t>(now_.history.IndexAfter(back.position));
  const auto end = requests.begin() + static_cast<ptrdiff_t>(now_.history.IndexAfter(back.end));
  if (end - first < kPacketsThatProveSelectiveRepeat ||
      std::any_of(first, end, [](const Request& request) { return request.times_seen > 1; })) {
    return;
  }
  // A capture drops frames in bursts, which may take all the repeats and show only in other flows.
  all_.suspicions.Add(seen.flow, Place::Of(seen),
                      {Rule::kGoBackN,
                       StrCat("the ", end - first, " packets after the NAKed PSN ",
                              PsnAt(back.position), " are acknowledged without being sent again"),
                       "all of them again; for a NIC with selective repeat, pass --allow go-back-n",
                       back.nak_frame},
                      kNoFlow, back.nak_frame);
}

void Stream::LearnResponseMtu(const Seen& seen, Position position) {
  const uint32_t bytes = seen.payload_bytes;
  const bool full = !seen.info().Has(kLast);
  if (full ? !IsPathMtu(bytes) : bytes > roce::kMaxPathMtu) return;  // Reported.
  if (now_.response_mtu != 0) {
    if ((full ? bytes == now_.response_mtu : bytes <= now_.response_mtu) || !MayJudgeResponses() ||
        position < now_.answered) {
      return;
    }
    return all_.findings.Add(
        seen.flow, Place::Of(seen),
        {Rule::kPathMtu, StrCat(OpcodeName(seen.opcode), " carries ", bytes, " B"),
         StrCat(full ? "" : "at most ", "the path MTU of ", now_.response_mtu, " B"),
         now_.response_mtu_frame});
  }
  if (full) {
    now_.response_mtu = bytes;
    now_.response_mtu_frame = seen.frame;
  }
  const uint32_t agreed = now_.mtu != 0 ? now_.mtu : flow().cm_mtu;
  bool differs = agreed != 0 && (full ? bytes != agreed : bytes > agreed);
  // With reads alone, the requester's MTU shows in the PSNs that it leaves for the responses.
  const History::Requests& requests = now_.history.requests();
  for (size_t i = 1; full && !differs && !was_reset_ && i < requests.size(); ++i) {
    const Request& read = requests[i - 1];
    const int64_t shared = read.position + LeastSpan(read) - requests[i].position;
    if (shared <= 0 || requests[i].maybe_partial) continue;
    differs = shared > 1 || !MayJudgeResponses();
    was_reset_ = !differs;
    if (!differs) Report(requests[i].place(), Overlap(read, requests[i].position));
  }
  if (differs) {
    ReportMtuMismatch(Place::Of(seen), StrCat("a read response carries ", bytes,
                                              " B, which does not suit the requester's path MTU"));
  }
}

std::optional<Claim> Stream::CheckAnswer(const Seen& seen, Position position, Request& request) {
  const bool returns_atomic = seen.info().message == Message::kAtomicAcknowledge;
  if (!request.NeedsOwnResponse() || request.IsAtomic() != returns_atomic) {
    const char* expected = request.IsAtomic() ? "an atomic acknowledge" : "a read response";
    return Claim{Rule::kResponseType,
                 StrCat(OpcodeName(seen.opcode), " answers ", OpcodeName(request.opcode)),
                 request.NeedsOwnResponse() ? expected : "an ACK", request.frame};
  }
  if (returns_atomic) return CheckAtomicResult(seen, request);
  return request.has_headers ? CheckReadResponse(seen, position, request) : std::nullopt;
}

// A flush and an atomic write are answered like a read of no bytes.
std::optional<Claim> Stream::CheckReadResponse(const Seen& seen, Position position,
                                               const Request& read) {
  const roce::OpcodeInfo& info = seen.info();
  const int64_t length = read.Is(Message::kRead) ? read.length : 0;
  const int64_t index = position - read.position;
  const auto out_of_place = [&](const char* expected) {
    return Claim{
        Rule::kReadResponseOrder,
        StrCat(OpcodeName(seen.opcode), " is packet ", index + 1, " of a read of ", length, " B"),
        expected, read.frame};
  };
  if (read.maybe_partial) return std::nullopt;
  if (index == 0 && !info.Has(kFirst)) {
    // A late one may answer a longer read, from before the capture began.
    if (position < now_.answered) return std::nullopt;
    Claim claim = out_of_place("a first or only packet");
    if (position > now_.first) return claim;
    now_.headless = {{position, Place::Of(seen)}, std::move(claim)};
    return std::nullopt;
  }
  // Only a full response shows the responder's MTU, which may not be the requester's.
  if (now_.response_mtu == 0 && (index > 0 || !info.Has(kLast))) return std::nullopt;
  // A first packet further on is legal: it answers a repeat, which the capture may lack.
  const bool final = ReadMtu() == 0 || index == LeastSpan(read) - 1;
  if (final && !info.Has(kLast)) return out_of_place("a last or only packet");
  // A repeat may ask for less than the rest.
  const bool may_end_early = read.times_seen > 1;
  if (!final) {
    if (!info.Has(kLast) || may_end_early) return std::nullopt;
    return out_of_place("a first or middle packet");
  }
  const int64_t due = length - index * ReadMtu();
  if (seen.payload_bytes == due || (may_end_early && seen.payload_bytes < due)) return std::nullopt;
  return Claim{Rule::kReadResponseLength,
               StrCat(OpcodeName(seen.opcode), " carries ", seen.payload_bytes, " B"),
               StrCat("the ", due, " B that are left of a read of ", length, " B"), read.frame};
}

void Stream::ReportSkippedResponse(const Mark& skipped) {
  NoteHole(skipped.place);
  if (skipped.position <= now_.dropped_until) return;
  Report(skipped.place,
         {Rule::kResponseMissing, StrCat("no response was seen for PSN ", PsnAt(skipped.position),
                                         ", and it was not asked for again")});
}

}  // namespace uroce::check
