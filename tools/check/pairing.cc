#include "tools/check/pairing.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace uroce::check {
namespace {

using roce::Psn;
using roce::Service;

constexpr size_t kMaxCandidates = 64;
constexpr size_t kMaxPendingCmRequests = 16384;
// A response this near to a flow's PSNs may answer requests that the capture lacks.
constexpr int32_t kNearPsns = 256;
// Twice as many fitting responses as any other candidate has, and this many more, are proof.
constexpr uint32_t kDecisiveLead = 8;

}  // namespace

std::string_view NameOf(PairedBy how) {
  constexpr std::string_view kNames[] = {"nothing", "ambiguous", "timing", "psn", "cm"};
  return kNames[static_cast<size_t>(how)];
}

Pairing::Key Pairing::KeyOf(const roce::Gid& source, const roce::Gid& destination, uint32_t qp,
                            uint32_t source_qp) {
  const auto half = [](const roce::Gid& gid, size_t at) {
    return roce::LoadRaw<uint64_t>(&gid.bytes[at]);
  };
  return {uint64_t{source_qp} << 32 | qp, half(source, 8), half(destination, 8), half(source, 0),
          half(destination, 0)};
}

FlowId Pairing::Find(const roce::Gid& source, const roce::Gid& destination, uint32_t qp,
                     uint32_t source_qp) const {
  const auto found = current_.find(KeyOf(source, destination, qp, source_qp));
  return found == current_.end() ? kNoFlow : found->second;
}

FlowId Pairing::Add(const Flow& flow) {
  if (flows_.size() == kMaxFlows) return kNoFlow;
  const auto id = static_cast<FlowId>(flows_.size());
  flows_.push_back({.flow = flow});
  current_[KeyOf(flow.source, flow.destination, flow.qp, flow.source_qp)] = id;
  between_[{flow.source, flow.destination}].push_back(id);
  return id;
}

// Lets the next packets to both of a connection's QPs begin new flows.
void Pairing::Retire(FlowId id) {
  if (id == kNoFlow) return;
  for (const FlowId each : {id, flow(id).peer}) {
    if (each == kNoFlow) continue;
    const Flow& old = flow(each);
    if (Find(old.source, old.destination, old.qp, old.source_qp) == each) {
      current_.erase(KeyOf(old.source, old.destination, old.qp, old.source_qp));
    }
  }
}

FlowId Pairing::Observe(const roce::Packet& packet) {
  const roce::OpcodeInfo& info = packet.info();
  const Service service = roce::ServiceOf(packet.opcode);
  if (info.message == roce::Message::kUnknown || service == Service::kCnp) return kNoFlow;
  if (packet.destination_qp == roce::kManagementQp) {
    ObserveCm(packet);
    return kNoFlow;
  }
  const roce::Envelope& envelope = packet.envelope;
  const bool sequenced = !info.Has(roce::kResponse) && service != Service::kUd;
  FlowId id = Find(envelope.source, envelope.destination, packet.destination_qp, packet.source_qp);
  const bool restarted =
      id != kNoFlow &&
      (flow(id).service != service ||
       (sequenced && flows_[id].has_requests && !Covers(flows_[id], packet.psn, kMaxPsnJump)));
  if (restarted) {
    Resolve(id);
    Retire(id);
  }
  if (id == kNoFlow || restarted) {
    id = Add({.source = envelope.source,
              .destination = envelope.destination,
              .qp = packet.destination_qp,
              .service = service,
              .source_qp = packet.source_qp,
              .restarted = restarted});
    if (id == kNoFlow) return id;
  }
  flows_[id].source_port = envelope.source_port;
  if (sequenced) ObserveRequest(flows_[id], packet);
  if (info.Has(roce::kResponse) && IsFree(id)) ObserveResponse(id, packet.psn);
  return id;
}

void Pairing::ObserveCm(const roce::Packet& packet) {
  const std::optional<roce::cm::Mad> mad = roce::cm::Decode(packet.payload);
  if (!mad) return;
  if (const auto* req = std::get_if<roce::cm::Req>(&mad->body)) {
    if (requests_.size() == kMaxPendingCmRequests) requests_.erase(requests_.begin());
    requests_[{packet.envelope.source, req->local_id}] = *req;
  } else if (const auto* rep = std::get_if<roce::cm::Rep>(&mad->body)) {
    const auto request = requests_.extract({packet.envelope.destination, rep->remote_id});
    if (request) Connect(packet.envelope, request.mapped(), *rep);
  }
}

void Pairing::Connect(const roce::Envelope& reply, const roce::cm::Req& req,
                      const roce::cm::Rep& rep) {
  Flow forth{.source = reply.destination,
             .destination = reply.source,
             .qp = req.IsXrc() ? rep.xrc_qp : rep.qp,
             .service = req.IsXrc() ? Service::kXrc : Service::kRc,
             .cm_mtu = roce::PathMtuFromCode(req.mtu_code),
             .cm_psn = Psn(rep.starting_psn)};
  if (req.transport == roce::cm::Transport::kUc) forth.service = Service::kUc;
  Flow back = forth;
  std::swap(back.source, back.destination);
  back.qp = req.qp;
  back.cm_psn = Psn(req.starting_psn);

  const FlowId old = Find(forth.source, forth.destination, forth.qp);
  const bool repeated =
      old != kNoFlow && flow(old).paired_by == PairedBy::kCm && flows_[old].cm_id == req.local_id;
  if (repeated || flows_.size() + 2 > kMaxFlows) return;
  const FlowId one = Add(forth);
  flows_[one].cm_id = req.local_id;
  // A QP that is connected to itself has one flow.
  const bool looped = forth.source == back.source && forth.qp == back.qp;
  Pair(one, looped ? one : Add(back), PairedBy::kCm);
}

void Pairing::ObserveRequest(Entry& entry, const roce::Packet& request) {
  if (!std::exchange(entry.has_requests, true)) entry.newest = request.psn;
  const roce::Message message = request.info().message;
  entry.flow.has_reads |= message != roce::Message::kSend && message != roce::Message::kWrite;
  const int32_t step = request.psn.Since(entry.newest);
  entry.behind = std::min(std::max(entry.behind + std::max(step, 0), -step), kMaxPsnJump);
  if (step < 0) return;
  entry.newest = request.psn;
  const bool reads = message == roce::Message::kRead;
  const uint32_t span = reads ? roce::PacketsFor(request.length, roce::kMinPathMtu) : 1;
  entry.ahead = static_cast<int32_t>(span) - 1;
}

bool Pairing::Covers(const Entry& requester, Psn psn, int32_t slack) {
  const int32_t since = psn.Since(requester.newest);
  return since >= -std::max(requester.behind + std::min(slack, kNearPsns), slack) &&
         since <= requester.ahead + slack;
}

void Pairing::ObserveResponse(FlowId id, Psn psn) {
  Entry& entry = flows_[id];
  // The search takes time in proportion to the flows, so it is repeated ever more rarely.
  if (std::has_single_bit(++entry.responses)) FindCandidates(id, psn);
  for (Candidate& candidate : entry.candidates) {
    const Entry& requester = flows_[candidate.id];
    if (Covers(requester, psn, 0)) ++candidate.fits;
    if (psn == requester.newest) ++candidate.prompt;
  }
}

void Pairing::FindCandidates(FlowId id, Psn psn) {
  Entry& entry = flows_[id];
  const auto opposite = between_.find({entry.flow.destination, entry.flow.source});
  if (opposite == between_.end()) return;
  std::erase_if(opposite->second, [this](FlowId other) { return flow(other).SurelyPaired(); });
  std::vector<FlowId> found;
  for (const FlowId other : opposite->second) {
    const Entry& requester = flows_[other];
    if (!requester.has_requests || requester.flow.service != entry.flow.service ||
        !Covers(requester, psn, kNearPsns)) {
      continue;
    }
    if (IsFree(other) && PortNamesBoth(entry, requester)) return Pair(id, other, PairedBy::kPsn);
    if (std::ranges::count(entry.candidates, other, &Candidate::id) == 0) found.push_back(other);
  }
  entry.crowded |= entry.candidates.size() + found.size() > kMaxCandidates;
  if (entry.crowded) return;
  for (const FlowId other : found) {
    entry.candidates.push_back({other});
    flows_[other].suitors.push_back(id);
  }
}

// Linux derives the UDP source port of both directions from the two QP numbers.
bool Pairing::PortNamesBoth(const Entry& one, const Entry& other) {
  return &one != &other && one.source_port == other.source_port &&
         one.source_port == roce::SourcePortFor(roce::FlowLabelFor(one.flow.qp, other.flow.qp));
}

// The best pairing with `wanted` that is left to `by`, given the other flows whose responses fit
// `wanted` better than anything else.
PairedBy Pairing::WeighRivals(const Candidate& wanted, FlowId by) const {
  PairedBy how = PairedBy::kPsn;
  for (const FlowId id : flows_[wanted.id].suitors) {
    if (id == by || !IsFree(id)) continue;
    const Entry& rival = flows_[id];
    const uint32_t fits = std::ranges::find(rival.candidates, wanted.id, &Candidate::id)->fits;
    const bool has_alternative = std::ranges::any_of(rival.candidates, [&](const Candidate& other) {
      return other.id != wanted.id && IsFree(other.id) && other.fits >= fits;
    });
    if (has_alternative) continue;
    if (uint64_t{fits} * flows_[by].responses >= uint64_t{wanted.fits} * rival.responses) {
      return PairedBy::kAmbiguous;
    }
    if (fits > 0) how = PairedBy::kTiming;
  }
  return how;
}

bool Pairing::Choose(FlowId id, PairedBy at_least) {
  const Entry& entry = flows_[id];
  if (!IsFree(id) || entry.crowded) return false;
  const auto score = [](const Candidate& c) { return std::pair(c.fits, c.prompt); };
  const Candidate* best = nullptr;
  for (const Candidate& candidate : entry.candidates) {
    if (IsFree(candidate.id) && (best == nullptr || score(candidate) > score(*best))) {
      best = &candidate;
    }
  }
  if (best == nullptr) return false;
  PairedBy how = PairedBy::kPsn;
  for (const Candidate& other : entry.candidates) {
    if (&other == best || flow(other.id).SurelyPaired()) continue;
    if (IsFree(other.id) && score(other) == score(*best)) return false;
    const bool beaten = best->fits == entry.responses &&
                        (other.fits == 0 || 2 * other.fits + kDecisiveLead <= best->fits);
    if (!beaten) how = PairedBy::kTiming;
  }
  if (how >= at_least) how = std::min(how, WeighRivals(*best, id));
  if (how < at_least) return false;
  Pair(id, best->id, how);
  return true;
}

void Pairing::Pair(FlowId one, FlowId other, PairedBy how) {
  flows_[one].flow.peer = other;
  flows_[other].flow.peer = one;
  flows_[one].flow.paired_by = flows_[other].flow.paired_by = how;
}

void Pairing::Resolve(FlowId id) {
  if (!IsFree(id) || Choose(id, PairedBy::kPsn)) return;
  Entry& entry = flows_[id];
  std::vector<FlowId> rivals;
  for (const Candidate& candidate : entry.candidates) {
    const std::vector<FlowId>& suitors = flows_[candidate.id].suitors;
    const size_t count = std::min(suitors.size(), kMaxCandidates);
    rivals.insert(rivals.end(), suitors.begin(), suitors.begin() + static_cast<ptrdiff_t>(count));
  }
  std::ranges::sort(rivals);
  rivals.erase(std::unique(rivals.begin(), rivals.end()), rivals.end());
  // Each pairing among the rivals takes a candidate from the rest.
  const auto pair_one = [&](PairedBy at_least) {
    return std::ranges::any_of(rivals, [&](FlowId rival) { return Choose(rival, at_least); });
  };
  while (IsFree(id) && (pair_one(PairedBy::kPsn) || pair_one(PairedBy::kTiming))) {
  }
  if (!IsFree(id)) return;
  if (entry.crowded) entry.flow.paired_by = PairedBy::kAmbiguous;
  for (const Candidate& candidate : entry.candidates) {
    if (!IsFree(candidate.id)) continue;
    entry.flow.paired_by = flows_[candidate.id].flow.paired_by = PairedBy::kAmbiguous;
  }
}

void Pairing::ResolveAll() {
  for (FlowId id = 0; id < flows_.size(); ++id) Resolve(id);
  // Any flow that is left may be the peer of a crowded one.
  for (const Entry& entry : flows_) {
    if (!entry.crowded || entry.flow.peer != kNoFlow) continue;
    for (const FlowId id :
         std::exchange(between_[{entry.flow.destination, entry.flow.source}], {})) {
      if (IsFree(id) && flow(id).service == entry.flow.service) {
        flows_[id].flow.paired_by = PairedBy::kAmbiguous;
      }
    }
  }
}

}  // namespace uroce::check
