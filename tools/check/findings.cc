#include "tools/check/findings.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace uroce::check {
namespace {

constexpr size_t kArrowsBefore = 8;
constexpr size_t kArrowsAfter = 4;

// The frames of a finding that the backlog still holds, and the connection's around the first.
std::vector<Arrow> LadderAround(const std::vector<uint64_t>& frames, FlowId flow, FlowId peer,
                                const Backlog& backlog) {
  const uint64_t frame = frames[0];
  std::vector<const Seen*> packets;
  const Seen* evidence = nullptr;
  size_t after = 0;
  for (uint64_t at = backlog.oldest(); at < backlog.end(); ++at) {
    const Seen& seen = backlog.at(at);
    if (seen.frame == frames.back()) evidence = &seen;
    if (after == kArrowsAfter && seen.frame >= frames.back()) break;
    const bool related = seen.flow != kNoFlow && (seen.flow == flow || seen.flow == peer);
    if ((!related && seen.frame != frame) || after == kArrowsAfter) continue;
    if (seen.frame > frame) ++after;
    packets.push_back(&seen);
    if (seen.frame < frame && packets.size() > kArrowsBefore) packets.erase(packets.begin());
  }
  if (std::ranges::count(packets, frame, &Seen::frame) == 0) return {};
  if (evidence != nullptr && std::ranges::count(packets, evidence) == 0) {
    packets.insert(evidence->frame < frame ? packets.begin() : packets.end(), evidence);
  }
  std::vector<Arrow> ladder;
  ladder.reserve(packets.size());
  for (const Seen* seen : packets) {
    ladder.push_back({seen->frame, seen->time, seen->flow == flow, *seen, seen->payload_bytes});
  }
  return ladder;
}

}  // namespace

void Findings::Add(FlowId flow, Place place, Claim claim) {
  const bool keeps = Keeps(claim.rule);
  ++counts_[IndexOf(claim.rule)];
  if (!keeps) return;
  Finding finding{.rule = claim.rule,
                  .time = place.time,
                  .seen = std::move(claim.seen),
                  .expected = std::move(claim.expected)};
  if (place.frame != 0) {
    finding.ids = {place.frame};
    finding.frames = {NumberOf(place.frame)};
    if (claim.evidence != 0 && claim.evidence != place.frame) {
      finding.ids.push_back(claim.evidence);
      if (NumberOf(claim.evidence) != finding.frames[0]) {
        finding.frames.push_back(NumberOf(claim.evidence));
      }
    }
    unillustrated_.push_back(kept_.size());
  }
  kept_.push_back({std::move(finding), flow});
}

void Findings::AddForAll(Place first, uint64_t count, Claim claim) {
  if (count == 0) return;
  const Rule rule = claim.rule;
  Add(kNoFlow, first, std::move(claim));
  counts_[IndexOf(rule)] += count - 1;
}

void Findings::Illustrate(const Backlog& backlog, const Pairing& pairing, uint64_t frame) {
  std::erase_if(unillustrated_, [&](size_t index) {
    Kept& kept = kept_[index];
    if (kept.finding.ids[0] > frame) return false;
    if (kept.flow == kNoFlow) return true;
    kept.finding.ladder =
        LadderAround(kept.finding.ids, kept.flow, pairing.flow(kept.flow).peer, backlog);
    return true;
  });
}

uint64_t Result::Count(Class kind) const {
  uint64_t count = 0;
  for (const RuleInfo& info : kRules) {
    if (info.kind == kind && !allowed[IndexOf(info.rule)]) count += counts[IndexOf(info.rule)];
  }
  return count;
}

std::string LabelOf(uint64_t id) {
  const uint64_t later = id - (NumberOf(id) << kBatchBits);
  return absl::StrCat(NumberOf(id), later == 0 ? "" : absl::StrCat("+", later));
}

std::string NameOf(const End& end) {
  return absl::StrCat(end.address.ToString(), " QP ", end.qp ? std::to_string(*end.qp) : "?");
}

std::string NameOf(const Connection& connection) {
  const bool both_ways = connection.ends[0].qp && connection.service != roce::Service::kUd;
  return absl::StrCat(std::string(NameOf(connection.service)), " ", NameOf(connection.ends[0]),
                      both_ways ? " <-> " : " -> ", NameOf(connection.ends[1]));
}

std::string_view NameOf(roce::Service service) {
  constexpr std::string_view kNames[] = {"RC", "UC", "RD", "UD", "CNP", "XRC", "", ""};
  return kNames[static_cast<size_t>(service) >> 5];
}

}  // namespace uroce::check
