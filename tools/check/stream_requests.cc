#include <utility>

#include "absl/strings/str_cat.h"
#include "roce/mix.h"
#include "roce/units.h"
#include "tools/check/frame_rules.h"
#include "tools/check/stream.h"

namespace uroce::check {
namespace {

using absl::StrCat;
using roce::kFirst;
using roce::kLast;
using roce::Message;
using roce::OpcodeName;
using namespace std::chrono_literals;

// A repeat that comes later than this may be the work of the ACK timer, the NAK having been lost.
constexpr Duration kShortestAckTimeout = 4ms;
constexpr Duration kLatestDuplicate = 100us;  // After the packet that the network copied.
constexpr Duration kTimestampError = 20us;
constexpr size_t kMaxLateRequests = 256;

// AckReq may change in a retransmission. So may the payload, which some programs keep rewriting.
uint64_t OperandsOf(const Seen& seen) {
  const roce::OpcodeInfo& info = seen.info();
  uint64_t hash = 0;
  const auto add = [&](roce::OpcodeTrait header, uint64_t value) {
    if (info.Has(header)) hash = roce::Mix(hash ^ value);
  };
  add(roce::kXrcEth, seen.xrc_srq);
  add(roce::kAtomicEth, seen.swap_or_add);
  if (info.message == Message::kCompareSwap) add(roce::kAtomicEth, seen.compare);
  if (info.message != Message::kRead) add(roce::kReth, seen.length);
  add(roce::kImmediate, seen.immediate);
  add(roce::kIeth, seen.invalidate_key);
  return hash;
}

Request RequestOf(const Seen& seen, Position position) {
  Request request{.position = position,
                  .frame = seen.frame,
                  .sent = seen.time,
                  .payload_bytes = seen.payload_bytes,
                  .opcode = seen.opcode,
                  .has_headers = seen.has_headers,
                  .ack_request = seen.ack_request};
  if (!seen.has_headers) return request;
  request.operands = OperandsOf(seen);
  if (seen.info().Has(roce::kReth | roce::kAtomicEth)) {
    request.address = seen.address;
    request.rkey = seen.rkey;
  }
  if (request.Is(Message::kRead)) request.length = seen.length;
  return request;
}

// Whether `bytes` take `packets` at some path MTU.
bool FitsSomeMtu(int64_t bytes, int64_t packets) {
  for (uint32_t mtu = roce::kMinPathMtu; mtu <= roce::kMaxPathMtu; mtu *= 2) {
    if (roce::PacketsFor(static_cast<uint32_t>(bytes), mtu) == packets) return true;
  }
  return false;
}

std::optional<Claim> CheckOrder(const Request& before, const Request& after, uint64_t evidence) {
  const bool open = !before.info().Has(kLast);
  if (open ? !after.info().Has(kFirst) && after.Is(before.info().message)
           : after.info().Has(kFirst)) {
    return std::nullopt;
  }
  return Claim{Rule::kOpcodeSequence,
               StrCat(OpcodeName(after.opcode), " follows ", OpcodeName(before.opcode)),
               open ? "a middle or last packet of the same message" : "a first or only packet",
               evidence};
}

// Also notes in `write` how much is left.
std::optional<Claim> CheckWriteLength(const Seen& seen, Request& write, const Request* before) {
  int64_t due = before != nullptr && before->Is(Message::kWrite) ? before->length : kUnknownBytes;
  if (write.info().Has(kFirst)) due = seen.has_headers ? seen.length : kUnknownBytes;
  if (due == kUnknownBytes) return std::nullopt;
  const int64_t left = due - write.payload_bytes;
  const bool last = write.info().Has(kLast);
  if (last ? left == 0 : left > 0) {
    write.length = left;
    return std::nullopt;
  }
  return Claim{Rule::kWriteLength,
               StrCat(OpcodeName(write.opcode), " carries ", write.payload_bytes, " B"),
               StrCat(last ? "" : "a last packet with ", "the ", due,
                      " B that are left of the RETH's length"),
               write.info().Has(kFirst) ? 0 : before->frame};
}

}  // namespace

void Stream::OnRequest(const Seen& seen) {
  if (traffic_.packets++ == 0) {
    traffic_.start = traffic_.end = seen.time;
    traffic_.first_psn = seen.psn.value();
    if (all_.samplers_left > 0) {
      --all_.samplers_left;
      sampler_ = std::make_unique<Sampler>();
    }
    if (flow().restarted) {
      Report(Place::Of(seen),
             {Rule::kPsnRestart,
              StrCat("PSN ", seen.psn.value(), " is taken as the start of a new connection")});
    }
  }
  traffic_.end = std::max(traffic_.end, seen.time);
  if (flow().service == roce::Service::kUd) {
    Plot(seen, seen.psn.Since(roce::Psn(traffic_.first_psn)), Sample::Kind::kRequest);
    return CountMessage(seen);
  }
  if (!Follow(seen)) {
    Restart(seen);
    Follow(seen);
  }
  last_request_ = seen.time;
  if (seen.dropped) {
    // It is recorded at once, so it may have overtaken frames that a fault delays.
    now_.disturbed_until = std::max(now_.disturbed_until, now_.newest);
    now_.going_back.reset();
  }
}

// Returns false, having done nothing, if only a reset of the QP explains the request.
bool Stream::Follow(const Seen& seen) {
  if (!now_.origin) {
    now_.origin = roce::Psn(traffic_.first_psn);
    now_.first = now_.newest = now_.answered = seen.psn.Since(*now_.origin);
    now_.previous = now_.first - 1;
  }
  const Position position = PositionOf(seen.psn);
  NoteMarks(seen, position);
  if (position <= now_.previous) WeighReset(seen, position);
  const bool reset_possible = position <= now_.reset_possible_until;
  if (position <= now_.forgotten) {
    if (reset_possible) return false;
    ++traffic_.retransmitted;
    if (position <= now_.previous) OnRewind(seen, position, nullptr);
    now_.previous = position;
    return true;
  }

  Request request = RequestOf(seen, position);
  Request* before = now_.history.AtOrBefore(position);
  if (before != nullptr && Repeats(*before, request)) {
    OnRepeat(seen, request, *before);
    return true;
  }
  const bool taken = before != nullptr && before->position == position;
  std::optional<Claim> claim =
      taken ? Claim{Rule::kRetransmissionDiffers, roce::Describe(seen, seen.payload_bytes),
                    StrCat("the same ", OpcodeName(before->opcode), " as before, or a new PSN"),
                    before->frame}
            : CheckNew(seen, request, before);
  const bool follows_read = taken && before->Is(Message::kRead) && position == now_.newest;
  if (follows_read && !request.Is(Message::kRead)) claim = Overlap(*before, position);
  // A QP that starts over would hardly choose the very PSN of its last read.
  if (claim && reset_possible && (!follows_read || position == now_.first)) return false;
  // The responder takes it for a duplicate, so its responses will not fit.
  if (claim && claim->rule == Rule::kPsnOverlap) was_reset_ = true;
  if (claim) Report(Place::Of(seen), *std::move(claim));
  if (taken) {
    // Either of the two may be the one that the responder answers.
    before->maybe_partial = was_reset_ = true;
    now_.previous = position;
  } else {
    OnNew(seen, request, before);
  }
  return true;
}

// Without CM, a program that resets its QP and starts over looks at first like one that retries.
void Stream::WeighReset(const Seen& seen, Position position) {
  const bool rested = seen.time - last_request_ >= kShortestReset;
  const bool asked = now_.prompt && now_.prompt->position == position;
  const bool unlikely_retry =
      position <= now_.first || position < now_.answered || now_.fatal_nak || !IsReliable();
  if (rested && !asked && unlikely_retry && flow().paired_by != PairedBy::kCm) {
    now_.reset_possible_until = now_.newest + 1;
  }
}

bool Stream::Repeats(const Request& earlier, const Request& request) const {
  const int64_t skipped = request.position - earlier.position;
  if (earlier.opcode != request.opcode || earlier.payload_bytes != request.payload_bytes ||
      skipped >= MostSpan(earlier)) {
    return false;
  }
  if (!earlier.has_headers || !request.has_headers) return skipped == 0;
  if (earlier.rkey != request.rkey || earlier.operands != request.operands) return false;
  const uint64_t offset = request.address - earlier.address;
  if (skipped == 0) return offset == 0;
  // A read may be repeated from the packet that was lost.
  if (ReadMtu() != 0) return offset == static_cast<uint64_t>(skipped) * ReadMtu();
  return offset + request.length == static_cast<uint64_t>(earlier.length) &&
         offset % skipped == 0 && IsPathMtu(offset / skipped);
}

std::optional<Claim> Stream::CheckNew(const Seen& seen, Request& request, const Request* before) {
  if (std::optional<Claim> claim = CheckMtu(seen)) return claim;
  if (before != nullptr && before->Is(Message::kRead)) {
    if (std::optional<Claim> claim = CheckAfterRead(seen, *before, request.position)) return claim;
  }
  if (before != nullptr && before->position + LeastSpan(*before) != request.position) {
    before = nullptr;
  }
  if (before != nullptr) {
    if (std::optional<Claim> claim = CheckOrder(*before, request, before->frame)) return claim;
  }
  const Request* after = now_.history.After(request.position);
  if (after != nullptr && after->position == request.position + 1) {
    if (std::optional<Claim> claim = CheckOrder(request, *after, after->frame)) return claim;
  }
  return request.Is(Message::kWrite) ? CheckWriteLength(seen, request, before) : std::nullopt;
}

std::optional<Claim> Stream::CheckMtu(const Seen& seen) {
  const uint32_t bytes = seen.payload_bytes;
  const bool full = !seen.info().Has(kLast);
  if (full ? !IsPathMtu(bytes) : bytes > roce::kMaxPathMtu) return std::nullopt;  // Reported.
  if (full && now_.mtu == 0) {
    now_.mtu = bytes;
    now_.mtu_frame = seen.frame;
    const uint32_t other = now_.response_mtu != 0 ? now_.response_mtu : flow().cm_mtu;
    if (other != 0 && other != bytes) {
      ReportMtuMismatch(
          Place::Of(seen),
          StrCat("the requester's path MTU is ", bytes, " B, and ",
                 now_.response_mtu != 0 ? "the responder's " : "the CM's ", other, " B"));
    }
  }
  if (now_.mtu == 0 || (full ? bytes == now_.mtu : bytes <= now_.mtu)) return std::nullopt;
  return Claim{Rule::kPathMtu, StrCat(OpcodeName(seen.opcode), " carries ", bytes, " B"),
               StrCat(full ? "" : "at most ", "the path MTU of ", now_.mtu, " B"), now_.mtu_frame};
}

std::optional<Claim> Stream::CheckAfterRead(const Seen& seen, const Request& read,
                                            Position position) {
  const int64_t distance = position - read.position;
  const int64_t span = LeastSpan(read);
  if (distance == span && span > 1 && now_.response_mtu != 0) now_.response_mtu_confirmed = true;
  if (distance >= span || now_.mtus_differ || !seen.has_headers) return std::nullopt;
  // To reuse just the last PSN is a slip in counting, even where another MTU would explain it.
  if (now_.mtu == 0 && flow().cm_mtu == 0 && !now_.response_mtu_confirmed && distance < span - 1 &&
      FitsSomeMtu(read.length, distance)) {
    ReportMtuMismatch(Place::Of(seen),
                      StrCat("the requester allows ", distance, " PSNs for a read of ", read.length,
                             " B, and the responder's path MTU is ", now_.response_mtu, " B"));
    return std::nullopt;
  }
  return Overlap(read, position);
}

Claim Stream::Overlap(const Request& read, Position position) {
  const bool knows_mtu = ReadMtu() != 0 || flow().cm_mtu != 0;
  const bool knows_its_mtu = now_.mtu != 0 || flow().cm_mtu != 0 || now_.response_mtu_confirmed;
  const int64_t span = LeastSpan(read);
  return {
      Rule::kPsnOverlap,
      StrCat("PSN ", PsnAt(position), " is reused: it belongs to a response to the read at PSN ",
             PsnAt(read.position), read.has_headers ? StrCat(", of ", read.length, " B") : ""),
      StrCat("PSN ", PsnAt(read.position + span), knows_mtu ? "" : " or later",
             ", or a repeat of the rest of that read",
             knows_mtu && !knows_its_mtu && span > 1 ? ", or one path MTU at both ends" : ""),
      read.frame};
}

void Stream::OnRepeat(const Seen& seen, const Request& request, Request& earlier) {
  const Position position = request.position;
  ++traffic_.retransmitted;
  Plot(seen, position, Sample::Kind::kRetransmission);
  SettleLate(Rule::kLoss, [position](const Late& late) { return position > late.mark.position; });
  if (now_.going_back && position != now_.going_back->position) now_.going_back.reset();
  // A read's PSNs lie ahead of its request, so going back into the newest one moves forward.
  if (position <= now_.previous || earlier.position == now_.previous) {
    OnRewind(seen, position, &earlier);
  }
  if (position == earlier.position && request.length > earlier.length) {
    earlier.length = request.length;
    earlier.maybe_partial = true;
  }
  ++earlier.times_seen;
  earlier.sent_before = std::exchange(earlier.sent, seen.time);
  now_.previous = position;
}

void Stream::OnNew(const Seen& seen, Request& request, const Request* before) {
  const Position position = request.position;
  const bool in_order = position > now_.newest || now_.history.requests().empty();
  const bool adjoins = before == nullptr ? in_order && !responses_came_first_
                                         : position <= before->position + MostSpan(*before);
  request.maybe_partial =
      request.Is(Message::kRead) && (!adjoins || !in_order || position < now_.answered);
  request.unfinished_so_far = before == nullptr ? 0 : before->unfinished_so_far;
  if (in_order && !request.info().Has(kLast)) ++request.unfinished_so_far;
  CountMessage(seen);

  const bool goes_back = position <= now_.previous;
  const bool asked = now_.prompt || !now_.skipped_responses.empty();
  const bool late = !in_order && goes_back && !asked;
  Plot(seen, position, in_order || late ? Sample::Kind::kRequest : Sample::Kind::kRetransmission);
  if (!in_order) now_.going_back.reset();
  if (!in_order || !adjoins) now_.disturbed_until = std::max(position, now_.newest);
  if (late) {
    now_.late.push_back({{position, Place::Of(seen)}, now_.previous});
    // Nothing is sent again on UC, and what is answered already has not been lost.
    SettleLate(Rule::kReordering, [this](const Late& each) {
      return !IsReliable() || each.overtaker < now_.answered;
    });
    if (now_.late.size() > kMaxLateRequests)
      SettleLate(Rule::kLoss, [](const Late&) { return true; });
  } else {
    if (!in_order) ++traffic_.retransmitted;
    if (!in_order && goes_back) OnRewind(seen, position, nullptr);
    now_.previous = position;
  }
  now_.newest = std::max(now_.newest, position);
  now_.history.Insert(request);
  ++all_.remembered_requests;
  Forget();
}

void Stream::OnRewind(const Seen& seen, Position position, const Request* earlier) {
  const bool after_rnr = now_.prompt && now_.prompt->rnr_wait;
  const auto skipped = std::ranges::find_if(
      now_.skipped_responses, [position](const Mark& mark) { return mark.position >= position; });
  const bool response_lost = skipped != now_.skipped_responses.end();
  if (response_lost) {
    if (!FaultExplains(skipped->position)) {
      Report(skipped->place, {Rule::kLoss,
                              StrCat("the response with PSN ", PsnAt(skipped->position),
                                     " did not come, and was asked for again"),
                              "", seen.frame});
    }
    now_.skipped_responses.erase(skipped, now_.skipped_responses.end());
  }

  // The time is lost since the packet's last try or, if that was not seen, its successor's.
  const Request* reference = earlier != nullptr ? earlier : now_.history.After(position);
  const Duration since = std::max(reference != nullptr ? reference->sent : seen.time, last_rewind_);
  const Duration lost = std::max(seen.time - since, Duration{});
  // Nobody waited for a fault's copy, or for a frame that was answered while it was held back.
  const bool straggles = seen.displaced && (!seen.held_back || position < now_.answered);
  if (!straggles) {
    last_rewind_ = seen.time;
    if (!now_.tries || now_.tries->first.position != position) {
      now_.tries = Tries{.first = {position, Place::Of(seen)}};
    }
    ++now_.tries->count;
    now_.tries->newest = now_.newest;
  }
  if (after_rnr && earlier != nullptr && position == now_.prompt->position) {
    CheckRnrWait(seen, *earlier);
  }
  const char* cause = "with no NAK seen";
  if (straggles) {
    cause = "through a fault";
  } else if (after_rnr) {
    cause = "after an RNR NAK";
    traffic_.lost_to_rnr += lost;
  } else if (position > now_.dropped_until && FaultExplains(position)) {
    cause = "after reordering";
    traffic_.lost_to_reordering += lost;
  } else if (now_.prompt || response_lost) {
    cause = now_.prompt ? "after a NAK" : "after a missing response";
    traffic_.lost_to_loss += lost;
  } else if (IsReliable()) {
    traffic_.lost_to_timeout += lost;
  }
  Report(Place::Of(seen), {Rule::kRetransmission,
                           StrCat("PSN ", seen.psn.value(), " comes again ", cause, ", ",
                                  roce::FormatDuration(lost), " later"),
                           "", now_.prompt ? now_.prompt->place.frame : 0});

  now_.going_back.reset();
  if (now_.prompt && !after_rnr && !seen.displaced && position == now_.prompt->position) {
    now_.going_back = {position, now_.newest, now_.prompt->place.frame};
  }
  if (!after_rnr) now_.disturbed_until = now_.newest;
  now_.prompt.reset();
  now_.fatal_nak.reset();
  now_.ahead.reset();
  now_.msn = {};  // NICs differ in what they count and report for duplicates.
}

// Wherever the capture was taken, it sees the NAK before the requester does and the repeat after
// it left, so a repeat that this NAK caused cannot seem earlier than it was.
void Stream::CheckRnrWait(const Seen& seen, const Request& earlier) {
  const Prompt& nak = *now_.prompt;
  const Duration waited = seen.time - nak.place.time;
  const Duration since_last_try = seen.time - earlier.sent;
  const bool other_cause_possible = seen.displaced || seen.dropped ||
                                    earlier.position <= now_.disturbed_until ||
                                    capture_has_holes_ || !now_.skipped_responses.empty() ||
                                    since_last_try >= kShortestAckTimeout;
  const bool clocks_disagree = waited < Duration{} || nak.place.time < earlier.sent;
  // The last try may have been the network's late copy of one that this follows in good time.
  const bool timely = earlier.times_seen > 1 && seen.time - earlier.sent_before >= *nak.rnr_wait;
  // Counted from the last try, since this NAK may be a late copy of the one that the requester got.
  const bool early = !other_cause_possible && !clocks_disagree && !timely && MayJudgeResponses() &&
                     since_last_try + kTimestampError < *nak.rnr_wait / 2;
  // One prompt copy may be the network's doing. Two in a row are not.
  const bool early_again = now_.early_repeat == earlier.position;
  now_.early_repeat = early ? std::optional(earlier.position) : std::nullopt;
  if (!early || (since_last_try < kLatestDuplicate && !early_again)) return;
  Report(Place::Of(seen),
         {Rule::kRnrWait,
          StrCat("PSN ", seen.psn.value(), " comes again ", roce::FormatDuration(waited),
                 " after the RNR NAK"),
          StrCat("a wait of at least ", roce::FormatDuration(*nak.rnr_wait)), nak.place.frame});
}

void Stream::SettleLate(Rule cause, absl::FunctionRef<bool(const Late&)> shows) {
  std::erase_if(now_.late, [&](const Late& late) {
    if (!shows(late)) return false;
    if (FaultExplains(late.mark.position)) return true;
    Report(late.mark.place,
           {cause,
            StrCat("PSN ", PsnAt(late.mark.position),
                   cause == Rule::kLoss ? " is first seen as a retransmission" : " comes late")});
    return true;
  });
}

}  // namespace uroce::check
