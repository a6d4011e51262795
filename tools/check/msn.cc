#include "tools/check/msn.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace uroce::check {
namespace {

// MSNs wrap as PSNs do.
roce::Psn Wrapped(int64_t msn) { return roce::Psn(static_cast<uint64_t>(msn)); }

bool IsPlainAck(const Seen& response) {
  return response.info().message == roce::Message::kAcknowledge;
}

}  // namespace

void MsnTracker::Count(int64_t messages, int64_t doubtful) {
  for (std::optional<Range>* range : {&range_, &after_fault_}) {
    if (!*range) continue;
    (*range)->least += messages;
    (*range)->most += messages + doubtful;
  }
}

std::pair<int64_t, int64_t> MsnTracker::Bounds(const Range& range, const Leeway& leeway) {
  return {std::max(range.least - leeway.lag, std::min(range.last_reported, range.most)),
          range.most + leeway.lead};
}

// Returns false, having changed nothing, if the response does not fit.
bool MsnTracker::Narrow(Range& range, const Seen& response, const Leeway& leeway) {
  const int64_t msn =
      range.last_reported + Wrapped(response.msn).Since(Wrapped(range.last_reported));
  const auto [least, most] = Bounds(range, leeway);
  if (msn < least || msn > most) return false;
  range = {std::max(range.least, msn - leeway.lead), std::min(range.most, msn + leeway.lag), msn,
           response.frame};
  return true;
}

// A repeated send or write is acknowledged with the count as it stands, and a repeated read or
// atomic is answered with the MSN that it had at first. Only new work makes the former rise.
bool MsnTracker::FitsRepeats(const Seen& response) const {
  if (acks_have_risen_) return false;
  const roce::Psn msn(response.msn);
  // The first new work goes on from the former, and so seems to have left the repeats uncounted.
  if (in_last_ack_ && msn.Since(*in_last_ack_) > 0) return msn.Since(Wrapped(range_->least)) < 0;
  if (IsPlainAck(response)) {
    return in_last_ack_ ? msn == *in_last_ack_ : in_last_data_ && msn.Since(*in_last_data_) > 0;
  }
  return in_last_ack_ && (!in_last_data_ || msn.Since(*in_last_data_) > 0);
}

std::optional<MsnTracker::Fault> MsnTracker::Judge(const Seen& response, const Leeway& leeway) {
  const int64_t msn = response.msn;
  std::optional<Range> after_fault = std::exchange(after_fault_, std::nullopt);
  const bool stuck = after_fault && leeway.after_more_messages &&
                     Wrapped(after_fault->last_reported) == Wrapped(msn);
  if (range_ && Narrow(*range_, response, leeway)) {
    // It fits, as most do.
  } else if (after_fault && !stuck && Narrow(*after_fault, response, leeway)) {
    range_ = after_fault;
  } else if (!range_ || (leeway.maybe_repeated && FitsRepeats(response))) {
    range_ = {msn - leeway.lead, msn + leeway.lag, msn, response.frame};
  } else {
    after_fault_ = {msn, msn, msn, response.frame};
    const auto [least, most] = Bounds(*range_, leeway);
    const Range& last = after_fault ? *after_fault : *range_;
    const uint32_t before = Wrapped(last.last_reported).value();
    const Claim claim{
        Rule::kMsnProgress,
        before == msn ? absl::StrCat("the MSN stays at ", msn)
                      : absl::StrCat("the MSN goes from ", before, " to ", msn),
        absl::StrCat("an MSN from ", Wrapped(least).value(), " to ", Wrapped(most).value()),
        last.frame};
    return Fault{claim, Wrapped(msn).Since(Wrapped(most)) > 0};
  }
  if (IsPlainAck(response)) acks_have_risen_ |= in_last_ack_ && *in_last_ack_ != Wrapped(msn);
  (IsPlainAck(response) ? in_last_ack_ : in_last_data_) = Wrapped(msn);
  return std::nullopt;
}

}  // namespace uroce::check
