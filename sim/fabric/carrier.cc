#include "sim/fabric/carrier.h"

#include "sim/fabric/deadlock.h"
#include "sim/fabric/dispatch.h"
#include "sim/fabric/summary.h"

namespace uroce::sim::fabric {
namespace {

// Programs that only greet each other take up no series.
constexpr uint64_t kBytesWorthASeries = 64 * 1024;
constexpr uint64_t kMostWaitingBytes = 1 << 20;

Plan PlanFor(const Scenario& scenario) {
  Plan plan;
  MakePlan(scenario, plan);
  return plan;
}

}  // namespace

Carrier::Carrier(const Scenario& scenario, Picos supply)
    : scenario_(scenario),
      supply_(supply),
      plan_(PlanFor(scenario)),
      network_(scenario, plan_, events_),
      site_{scenario, plan_, events_, network_},
      sampler_(plan_.graph, network_,
               {[this] { return delivered_; },
                [this](uint32_t flow) { return flows_[flow].delivered; }}) {}

// As a cluster's administrator would have its NICs do, it puts programs that ask for no class on
// the lossless priority. Without a congestion control nothing is marked.
uint8_t Carrier::TrafficClassOf(const roce::Packet& packet) const {
  uint8_t traffic_class = packet.envelope.traffic_class;
  const std::vector<uint32_t>& lossless = scenario_.switches.lossless;
  if (traffic_class <= roce::kEcnMask && !lossless.empty()) {
    traffic_class |= static_cast<uint8_t>(lossless.front() << 5);
  }
  if (scenario_.nic.congestion == Congestion::kNone)
    traffic_class &= static_cast<uint8_t>(~roce::kEcnMask);
  return traffic_class;
}

bool Carrier::HasRoom(uint32_t host, const roce::Packet& packet) const {
  const uint32_t edge = plan_.graph.Uplink(host);
  const uint64_t waiting =
      network_.queue(edge, roce::PriorityOf(roce::kNoVlan, TrafficClassOf(packet))).bytes;
  const double bytes = Seconds(supply_) * static_cast<double>(plan_.graph.edges()[edge].rate) / 8;
  return static_cast<double>(waiting) <= std::min(bytes, double{kMostWaitingBytes});
}

bool Carrier::HasBeenPausedFor(Picos time, uint32_t host, const roce::Packet& packet) const {
  const uint32_t edge = plan_.graph.Uplink(host);
  const uint32_t priority = roce::PriorityOf(roce::kNoVlan, TrafficClassOf(packet));
  return network_.intake(edge, priority).stopping &&
         network_.ports()[edge].stopped_at[priority] + time <= events_.now();
}

std::optional<Deadlock> Carrier::LookForDeadlock() const {
  for (const uint32_t priority : scenario_.switches.lossless) {
    if (auto found = FindDeadlock(network_, plan_.graph, priority, events_.now())) return found;
  }
  return std::nullopt;
}

void Carrier::Send(uint32_t from, uint32_t to, roce::Bytes bytes, const roce::Packet& packet,
                   uint32_t source_qp) {
  if (bytes.size() > sizeof(FrameBuffer)) return;
  Frame* frame = network_.pool().Take();
  frame->source = static_cast<uint16_t>(from);
  frame->destination = static_cast<uint16_t>(to);
  frame->source_port = packet.envelope.source_port;
  frame->bytes = static_cast<uint16_t>(bytes.size());
  frame->traffic_class = TrafficClassOf(packet);
  frame->contents->source_qp = source_qp;
  frame->contents->batch = batch_;
  frame->KeepWhole(bytes);
  network_.Offer(plan_.graph.Uplink(from), frame);
  Pump(from);
}

// The queue cannot go back once it has looked ahead, so an event marks where to stop.
bool Carrier::AdvanceTo(Picos time, const Arrival& arrive) {
  arrive_ = &arrive;
  arrived_ = false;
  events_.Push(std::max(time, events_.now()), EventKind::kFlowsDue, 0);
  while (!events_.upcoming().empty() || events_.Advance()) {
    const Event event = events_.Pop();
    while (sampler_.next_due() <= event.time) sampler_.Take();
    if (event.kind == EventKind::kFlowsDue) break;
    Dispatch(site_, *this, event, [] {});
  }
  return arrived_;
}

void Carrier::OnArrival(uint32_t host, Frame* frame) {
  const roce::MutableBytes bytes = frame->Unpack(site_.incoming);
  roce::Packet& packet = site_.packet;
  if (!frame->damaged && ParseFrame(bytes, packet) == roce::ParseResult::kOk &&
      packet.destination_qp != roce::kManagementQp && packet.opcode != roce::kCnpOpcode &&
      !packet.payload.empty()) {
    const auto [place, is_new] = flow_between_.try_emplace(
        std::pair<uint32_t, uint32_t>(frame->source, host), static_cast<uint32_t>(flows_.size()));
    if (is_new) flows_.push_back({.from = frame->source, .to = host, .start = events_.now()});
    FlowResult& flow = flows_[place->second];
    const uint64_t before = std::exchange(flow.delivered, flow.delivered + packet.payload.size());
    if (before < kBytesWorthASeries && flow.delivered >= kBytesWorthASeries)
      sampler_.Follow(place->second);
    flow.path_mtu = std::max(flow.path_mtu, static_cast<uint32_t>(packet.payload.size()));
    flow.end = events_.now();
    delivered_ += packet.payload.size();
  }
  arrived_ = true;
  (*arrive_)(bytes, frame->contents->source_qp, frame->damaged);
  network_.pool().Return(frame);
}

uint32_t Carrier::OldestBatch() const {
  uint32_t oldest = batch_;
  network_.pool().ForEachWhole(
      [&](const FrameContents& frame) { oldest = std::min(oldest, frame.batch); });
  return oldest;
}

Result Carrier::ResultSoFar() const {
  Result result{.end = events_.now(), .flows = flows_};
  Sampler(sampler_).Finish(result);
  for (FlowResult& flow : result.flows) flow.goodput = RateOf(flow.delivered, flow.start, flow.end);
  const std::vector<uint64_t> none(flows_.size());
  result.total = Summarize("total", result.flows, none, {});
  result.workloads = {Summarize("programs", result.flows, none, {})};
  result.deadlock = LookForDeadlock();
  return result;
}

}  // namespace uroce::sim::fabric
