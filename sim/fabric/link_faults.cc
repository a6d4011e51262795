#include "sim/fabric/link_faults.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "sim/fabric/random.h"

namespace uroce::sim::fabric {
namespace {

constexpr uint64_t FlowOf(uint32_t responder, uint32_t qp) {
  return uint64_t{responder} << 24 | qp;
}

Frame* CopyOf(const Frame& frame, FrameStore& pool) {
  Frame* copy = pool.Take();
  static_cast<FrameLabel&>(*copy) = frame;
  const FrameContents& contents = *frame.contents;
  copy->contents->head = contents.head;
  copy->contents->source_qp = contents.source_qp;
  copy->contents->batch = contents.batch;
  if (contents.body != nullptr) copy->KeepWhole({contents.body.get(), frame.bytes});
  return copy;
}

}  // namespace

std::string LinkFaults::Check(std::span<const std::string> specs, const Graph& graph) {
  const absl::StatusOr<faults::Faults> parsed = faults::ParseFaults(specs);
  if (!parsed.ok()) return std::string(parsed.status().message());
  for (const faults::Fault& fault : *parsed) {
    if (fault.ActsInAProcess() || !fault.limits.devices.empty()) {
      return absl::StrCat("'", fault.spec,
                          "' concerns a process or a device, and a link has neither");
    }
    if (!fault.limits.hosts.empty()) {
      return absl::StrCat("'", fault.spec, "': a scenario names its hosts with process=");
    }
    for (const std::string& name : fault.limits.processes) {
      if (!graph.Find(name)) return graph.DescribeUnknown(name);
      if (!graph.IsHost(*graph.Find(name))) return absl::StrCat(name, " is not a host");
    }
  }
  return {};
}

LinkFaults::LinkFaults(const Graph& graph, uint64_t seed)
    : graph_(graph), stages_(graph.edges().size()) {
  for (size_t edge = 0; edge < stages_.size(); ++edge) {
    const std::span<const std::string> specs = graph.edges()[edge].fault;
    if (specs.empty()) continue;
    stages_[edge] = std::make_unique<faults::Stage>(*faults::ParseFaults(specs),
                                                    SeedFor(seed, Purpose::kFaults, edge));
  }
}

LinkFaults::Outcome LinkFaults::Apply(uint32_t edge, Picos now, Frame* frame, FrameStore& pool) {
  roce::Packet packet;
  ParseFrame(frame->Unpack(buffer_), packet);  // No fault touches the headers.
  const uint64_t flow = packet.info().Has(roce::kResponse) || packet.opcode == roce::kCnpOpcode
                            ? FlowOf(frame->source, frame->contents->source_qp)
                            : FlowOf(frame->destination, packet.destination_qp);
  std::vector<uint32_t>& seen = edges_seen_[flow];
  if (std::find(seen.begin(), seen.end(), edge) == seen.end()) seen.push_back(edge);
  const auto end = [this](uint32_t host, uint32_t qp) {
    return faults::End{.host = host, .name = graph_.names()[host], .qp = qp};
  };
  const faults::Fate fate =
      stages_[edge]->Pass({flow, flow, end(frame->source, frame->contents->source_qp),
                           end(frame->destination, packet.destination_qp)},
                          packet, ClockAt(now));
  Outcome outcome;
  for (const faults::Arrival& arrival : fate.arrivals) {
    Frame* arriving = CopyOf(*frame, pool);
    if (arrival.marked) arriving->traffic_class |= roce::kEcnMarked;
    if (arrival.flipped_bit) {
      const roce::MutableBytes whole = arriving->UnpackWhole(buffer_);
      faults::FlipBit(whole, *arrival.flipped_bit);
      arriving->KeepWhole(whole);
      arriving->damaged = true;
    }
    // A longer delay changes nothing, and might not fit in picoseconds.
    outcome.arrivals.push_back(
        {arriving, std::min(arrival.delay, ClockAt(kMaxDuration).time_since_epoch())});
    outcome.marked = arrival.marked;
  }
  pool.Return(frame);
  return outcome;
}

void LinkFaults::Forget(uint32_t host, uint32_t qp) {
  const auto seen = edges_seen_.extract(FlowOf(host, qp));
  if (seen.empty()) return;
  for (const uint32_t edge : seen.mapped()) stages_[edge]->ForgetFlow(seen.key());
}

}  // namespace uroce::sim::fabric
