#include "tools/check/checker.h"

#include "absl/strings/str_cat.h"
#include "tools/check/frame_rules.h"
#include "tools/report/text.h"

namespace uroce::check {
namespace {

using absl::StrAppend;
using absl::StrCat;

constexpr uint8_t kEcnBits = 0x03;
constexpr size_t kMaxCmIds = 2 * kMaxFlows;
// Keeps sums of times far from overflow, whatever the timestamps hold.
constexpr int64_t kLongestCaptureNs = int64_t{1} << 55;

}  // namespace

Checker::Checker(const Options& options) : options_(options) {
  if (options.illustrate) all_.samplers_left = kMaxPlottedFlows;
}

void Checker::Add(const capture::Frame& frame) {
  if (!first_time_ns_) first_time_ns_ = frame.time_ns;
  const auto since = static_cast<int64_t>(static_cast<uint64_t>(frame.time_ns) - *first_time_ns_);
  last_id_ = frame.number == NumberOf(last_id_) ? last_id_ + 1 : frame.number << kBatchBits;
  const Place place{last_id_, Duration(std::clamp(since, -kLongestCaptureNs, kLongestCaptureNs))};
  all_.last_time = place.time;
  if (frame.kind == capture::Frame::Kind::kPause) return AddPause(frame, place);
  backlog_.Push(Admit(frame, place));
  if (backlog_.waiting() > Backlog::kLookAhead) JudgeNext();
}

void Checker::AddPause(const capture::Frame& frame, Place place) {
  const capture::Pause& pause = frame.pause;
  std::string paused;
  for (size_t priority = 0; priority < pause.quanta.size(); ++priority) {
    if ((pause.priorities >> priority & 1) == 0 || pause.quanta[priority] == 0) continue;
    StrAppend(&paused, paused.empty() ? "" : ", ",
              pause.per_priority ? StrCat("priority ", priority) : "all traffic", " for ",
              pause.quanta[priority], " quanta");
    if (!pause.per_priority) break;
  }
  if (paused.empty()) return;
  all_.findings.Add(kNoFlow, place,
                    {Rule::kPfcPause,
                     StrCat(roce::ToString(frame.packet.envelope.source_mac), " pauses ", paused)});
}

// Applies the rules that need the frame's bytes, and shows it to the pairing.
Seen Checker::Admit(const capture::Frame& frame, Place place) {
  const roce::Packet& packet = frame.packet;
  Seen seen{frame.has_bth ? roce::Headers(packet) : roce::Headers{},
            place.frame,
            place.time,
            kNoFlow,
            frame.payload_bytes,
            frame.has_headers};
  seen.displaced = frame.displaced;
  seen.held_back = frame.held_back;
  seen.dropped = frame.dropped;
  // A CM message that never arrived connects nothing, and may be corrupted.
  if (frame.dropped && (!frame.has_bth || packet.destination_qp == roce::kManagementQp)) {
    NoteFault(seen);
    return seen;
  }
  std::optional<Claim> claim = CheckFraming(frame);
  const bool has_flow =
      !claim && packet.opcode != roce::kCnpOpcode && packet.destination_qp != roce::kManagementQp;
  if (!claim) {
    seen.flow = all_.pairing.Observe(packet);
    while (flows_.size() < all_.pairing.size()) {
      flows_.push_back({Stream(all_, static_cast<FlowId>(flows_.size())), place});
    }
    if (has_flow && seen.flow == kNoFlow) past_flow_limit_.Add(place);
    if (packet.destination_qp == roce::kManagementQp) NoteCm(packet, place);
    if (frame.icrc == capture::Icrc::kUnknown && !frame.dropped) snapped_.Add(place);
    claim = CheckFields(frame);
    seen.follows = seen.flow != kNoFlow && !(claim && claim->rule == Rule::kAckSyndrome);
  }
  if (seen.flow != kNoFlow) {
    FlowState& state = flows_[seen.flow];
    state.has_arrivals |= !frame.dropped;
    state.has_icrcs |= frame.icrc == capture::Icrc::kValid;
    if (frame.icrc == capture::Icrc::kZero && state.zero_icrcs++ == 0)
      state.first_zero_icrc = place;
  } else if (frame.has_bth) {
    seen.flow = all_.pairing.Find(packet.envelope.source, packet.envelope.destination,
                                  seen.destination_qp, seen.source_qp);
    if (!claim && frame.icrc == capture::Icrc::kZero)
      claim = {Rule::kIcrcAbsent, "the ICRC is zero"};
  }
  if (claim) all_.findings.Add(seen.flow, place, *std::move(claim));
  if (frame.sound() && !frame.dropped) NoteCongestion(frame, seen);
  if (frame.dropped || frame.held_back) NoteFault(seen);
  return seen;
}

void Checker::NoteFault(const Seen& seen) {
  if (seen.held_back) all_.held_back.emplace(seen.flow, seen.psn.value());
  all_.findings.Add(seen.flow, Place::Of(seen),
                    {seen.dropped ? Rule::kLoss : Rule::kReordering,
                     StrCat("a fault ", seen.dropped ? "dropped " : "held back ",
                            roce::OpcodeName(seen.opcode), " with PSN ", seen.psn.value())});
}

void Checker::NoteCongestion(const capture::Frame& frame, const Seen& seen) {
  const roce::Envelope& envelope = frame.packet.envelope;
  const bool notifies = seen.opcode == roce::kCnpOpcode;
  if (!notifies && (envelope.traffic_class & kEcnBits) != kEcnBits) return;
  Claim claim{notifies ? Rule::kCnp : Rule::kEcn};
  if (all_.findings.Keeps(claim.rule)) {
    claim.seen = notifies ? StrCat(envelope.source.ToString(), " asks QP ", seen.destination_qp,
                                   " of ", envelope.destination.ToString(), " to slow down")
                          : StrCat("PSN ", seen.psn.value(), " met congestion on its way to ",
                                   envelope.destination.ToString());
  }
  all_.findings.Add(seen.flow, Place::Of(seen), std::move(claim));
}

void Checker::NoteCm(const roce::Packet& packet, Place place) {
  const std::optional<roce::cm::Mad> mad = roce::cm::Decode(packet.payload);
  if (!mad || cm_ids_.size() >= kMaxCmIds) return;
  const auto expect = [&](uint32_t id, const char* seen) {
    if (cm_ids_.emplace(packet.envelope.destination, id).second) {
      all_.findings.Add(kNoFlow, place, {Rule::kCmMissing, seen});
    }
  };
  if (const auto* req = std::get_if<roce::cm::Req>(&mad->body)) {
    cm_ids_.emplace(packet.envelope.source, req->local_id);
  } else if (const auto* rep = std::get_if<roce::cm::Rep>(&mad->body)) {
    cm_ids_.emplace(packet.envelope.source, rep->local_id);
    expect(rep->remote_id, "this REP answers a REQ that was not seen");
  } else if (const auto* rtu = std::get_if<roce::cm::Rtu>(&mad->body)) {
    expect(rtu->remote_id, "this RTU answers a REP that was not seen");
  }
}

void Checker::JudgeNext() {
  const Seen& seen = backlog_.Take();
  if (seen.follows && seen.info().Has(roce::kResponse)) {
    // An attempt may take long, so they become ever rarer.
    if (all_.pairing.flow(seen.flow).peer == kNoFlow &&
        std::has_single_bit(++flows_[seen.flow].unpaired_responses)) {
      all_.pairing.Resolve(seen.flow);
    }
    const FlowId peer = all_.pairing.flow(seen.flow).peer;
    if (peer != kNoFlow) flows_[peer].stream.OnResponse(seen);
  } else if (seen.follows) {
    flows_[seen.flow].stream.OnRequest(seen);
  }
  all_.suspicions.Confirm(seen.frame, all_.findings);
  if (seen.held_back) all_.held_back.extract({seen.flow, seen.psn.value()});
  if (options_.illustrate && all_.findings.HasUnillustrated()) {
    all_.findings.Illustrate(backlog_, all_.pairing, seen.frame);
  }
}

void Checker::ReportOnFlow(FlowId id) {
  const Flow& flow = all_.pairing.flow(id);
  const FlowState& state = flows_[id];
  const auto report = [&](Place place, Claim claim) {
    all_.findings.Add(id, place, std::move(claim));
  };
  if (state.zero_icrcs > 0) {
    const std::string seen =
        StrCat("the ICRC is zero in ", report::Count(state.zero_icrcs, "frame"));
    report(state.first_zero_icrc,
           state.has_icrcs
               ? Claim{Rule::kIcrc, seen, "an ICRC, as in the flow's other frames"}
               : Claim{Rule::kIcrcAbsent, seen + ", as if captured before a NIC set it"});
  }
  if (flow.peer < id || flow.service == roce::Service::kUc || flow.service == roce::Service::kUd) {
    return;
  }
  if (flow.paired_by == PairedBy::kNothing) {
    if (!state.has_arrivals) return;  // Nothing could have answered.
    report(state.first,
           {Rule::kDirectionMissing,
            "nothing was seen that fits as the other direction, so requests and responses were not "
            "compared"});
  } else if (!flow.SurelyPaired()) {
    report(state.first,
           {Rule::kPairingAmbiguous,
            "several QPs between these hosts use the same PSNs, so requests and responses were not "
            "compared. A capture that includes the CM exchange would tell them apart"});
  }
}

Connection Checker::Conclude(FlowId id) {
  const Flow& flow = all_.pairing.flow(id);
  Connection connection{.service = flow.service, .paired_by = flow.paired_by};
  End& a = connection.ends[0];
  End& b = connection.ends[1];
  a = {flow.source, std::nullopt, flows_[id].stream.Finish()};
  b = {flow.destination, flow.qp};
  b.traffic.responses = flow.peer == kNoFlow ? flows_[id].unpaired_responses : 0;
  if (flow.source_qp != 0) a.qp = flow.source_qp;
  if (flow.peer != kNoFlow) a.qp = all_.pairing.flow(flow.peer).qp;
  if (flow.peer != kNoFlow && flow.peer != id) b.traffic = flows_[flow.peer].stream.Finish();
  const uint32_t mtus[] = {a.traffic.path_mtu, b.traffic.path_mtu};
  if (mtus[0] != 0 && mtus[1] != 0 && mtus[0] != mtus[1] && flow.SurelyPaired()) {
    all_.findings.Add(id, {},
                      {Rule::kMtuMismatch,
                       StrCat(NameOf(a), " has a path MTU of ", mtus[0], " B, and ", NameOf(b),
                              " of ", mtus[1], " B"),
                       "the same path MTU at both ends"});
  }
  return connection;
}

Result Checker::Finish() {
  while (backlog_.waiting() > 0) JudgeNext();
  all_.pairing.ResolveAll();
  Findings& findings = all_.findings;
  findings.AddForAll(snapped_.first, snapped_.count,
                     {Rule::kSnapLength,
                      StrCat("the snap length cut ", report::Count(snapped_.count, "frame"),
                             ", so their ICRCs and any headers past the cut were not checked")});
  findings.AddForAll(past_flow_limit_.first, past_flow_limit_.count,
                     {Rule::kFlowLimit,
                      StrCat(report::Count(past_flow_limit_.count, "frame"), " beyond the first ",
                             kMaxFlows, " flows were checked only singly: split the capture")});

  Result result{.allowed = options_.allowed};
  result.connections.reserve(flows_.size());
  std::vector<size_t> connection_of(flows_.size());
  for (FlowId id = 0; id < flows_.size(); ++id) {
    ReportOnFlow(id);
    const FlowId peer = all_.pairing.flow(id).peer;
    connection_of[id] = peer < id ? connection_of[peer] : result.connections.size();
    if (peer >= id) result.connections.push_back(Conclude(id));
  }
  all_.suspicions.Confirm(UINT64_MAX, findings);
  if (options_.illustrate) findings.Illustrate(backlog_, all_.pairing, UINT64_MAX);

  result.counts = findings.counts();
  for (Findings::Kept& kept : findings.Take()) {
    Finding& finding = kept.finding;
    finding.allowed = options_.allowed[IndexOf(finding.rule)];
    if (kept.flow != kNoFlow) {
      finding.connection = connection_of[kept.flow];
      const bool is_b = all_.pairing.flow(kept.flow).peer < kept.flow;
      for (Arrow& arrow : finding.ladder) arrow.from_a = arrow.from_a != is_b;
    }
    result.findings.push_back(std::move(finding));
  }
  std::ranges::stable_sort(result.findings, {}, [](const Finding& finding) {
    return finding.ids.empty() ? UINT64_MAX : finding.ids[0];
  });
  return result;
}

}  // namespace uroce::check
