#include "sim/fabric/summary.h"

#include <algorithm>
#include <numeric>

#include "sim/fabric/frame.h"

namespace uroce::sim::fabric {
namespace {

constexpr uint64_t kPacketOverhead =
    kBthOffset + roce::kBthBytes + roce::kIcrcBytes + roce::kWireOverheadBytes;
constexpr uint64_t kRethBytes = 16;
constexpr uint64_t kAethBytes = 4;

// Packets sent back to back, in bytes on the wire.
struct Train {
  uint64_t first = 0;
  uint64_t last = 0;
  uint64_t total = 0;
};

Train MessageTrain(uint64_t size, uint32_t mtu, Operation operation) {
  const uint64_t packets = (size + mtu - 1) / mtu;
  const uint64_t padded = (size + 3) / 4 * 4;
  const bool write = operation == Operation::kWrite;
  const uint64_t opening = write ? kRethBytes : kAethBytes;
  const uint64_t closing = write || packets == 1 ? 0 : kAethBytes;
  const uint64_t first = std::min<uint64_t>(padded, mtu) + kPacketOverhead + opening;
  return {first, packets == 1 ? first : padded - (packets - 1) * mtu + kPacketOverhead + closing,
          padded + packets * kPacketOverhead + opening + closing};
}

Train StepTrain(uint64_t size, uint32_t mtu, const Workload& workload) {
  const uint64_t whole = (size - 1) / workload.message;
  const Train tail = MessageTrain(size - whole * workload.message, mtu, workload.operation);
  if (whole == 0) return tail;
  const Train full = MessageTrain(workload.message, mtu, workload.operation);
  return {full.first, tail.last, whole * full.total + tail.total};
}

// The seconds until a train has arrived, on the first of the paths between two hosts.
double CrossingTime(const Plan& plan, uint32_t from, uint32_t to, const Train& train) {
  const uint64_t middle = std::max(train.total - train.last, train.first) - train.first;
  double delays = 0;
  double first_sent = 0;
  double last_sent = 0;
  double slowest_byte = 0;
  for (uint32_t index = plan.graph.Uplink(from);;) {
    const Edge& edge = plan.graph.edges()[index];
    const double byte = 8 / static_cast<double>(edge.rate);
    delays += Seconds(edge.delay);
    slowest_byte = std::max(slowest_byte, byte);
    if (train.total > train.last) first_sent += byte * static_cast<double>(train.first);
    const double others_sent = first_sent + slowest_byte * static_cast<double>(middle);
    last_sent = std::max(last_sent, others_sent) + byte * static_cast<double>(train.last);
    if (edge.to == to) return last_sent + delays;
    index = plan.routing.Choices(edge.to, to).front();
  }
}

double TimeAlone(const Plan& plan, const PlannedFlow& flow, const Workload& workload,
                 uint32_t mtu) {
  // The last ACK, or a read's first request.
  const uint64_t back =
      kPacketOverhead + (workload.operation == Operation::kWrite ? kAethBytes : kRethBytes);
  return flow.steps *
             CrossingTime(plan, flow.from, flow.to, StepTrain(flow.step_bytes, mtu, workload)) +
         CrossingTime(plan, flow.to, flow.from, {back, back, back});
}

Distribution DistributionOf(std::vector<double>& values) {
  if (values.empty()) return {};
  std::sort(values.begin(), values.end());
  const auto percentile = [&](size_t p) { return values[(values.size() * p + 99) / 100 - 1]; };
  const double sum = std::accumulate(values.begin(), values.end(), 0.0);
  return {.min = values.front(),
          .mean = sum / static_cast<double>(values.size()),
          .p50 = percentile(50),
          .p95 = percentile(95),
          .p99 = percentile(99),
          .max = values.back()};
}

double JainIndex(const std::vector<double>& rates) {
  const double sum = std::accumulate(rates.begin(), rates.end(), 0.0);
  const double squares = std::inner_product(rates.begin(), rates.end(), rates.begin(), 0.0);
  return squares > 0 ? sum * sum / (static_cast<double>(rates.size()) * squares) : 0;
}

}  // namespace

double RateOf(uint64_t bytes, Picos from, Picos to) {
  return to > from ? 8 * static_cast<double>(bytes) / Seconds(to - from) : 0;
}

FlowSummary Summarize(std::string name, std::span<const FlowResult> flows,
                      std::span<const uint64_t> warm, Picos warmup) {
  FlowSummary summary{.name = std::move(name), .flows = flows.size()};
  std::vector<double> rates;
  std::vector<double> times;
  std::vector<double> slowdowns;
  uint64_t measured = 0;
  Picos first = Picos::max();
  Picos last{};
  for (size_t i = 0; i < flows.size(); ++i) {
    const FlowResult& flow = flows[i];
    summary.failed += flow.status == FlowStatus::kFailed ? 1 : 0;
    summary.delivered += flow.delivered;
    measured += flow.delivered - warm[i];
    if (flow.end > flow.start) {
      first = std::min(first, flow.start);
      last = std::max(last, flow.end);
    }
    if (flow.end > std::max(flow.start, warmup)) rates.push_back(flow.goodput);
    if (flow.status != FlowStatus::kCompleted) continue;
    times.push_back(Seconds(flow.end - flow.start));
    slowdowns.push_back(flow.slowdown);
  }
  summary.completed = times.size();
  summary.elapsed = last > first ? last - first : Picos{};
  summary.goodput = RateOf(measured, std::max(first, warmup), last);
  summary.jain = JainIndex(rates);
  summary.flow_goodput = DistributionOf(rates);
  summary.completion_seconds = DistributionOf(times);
  summary.slowdown = DistributionOf(slowdowns);
  return summary;
}

void SummarizeFlows(const Scenario& scenario, const Plan& plan, std::span<const uint64_t> warm,
                    Result& result) {
  const std::span<FlowResult> flows = result.flows;
  for (size_t i = 0; i < flows.size(); ++i) {
    FlowResult& flow = flows[i];
    if (flow.status == FlowStatus::kUnfinished) flow.end = std::max(result.end, flow.start);
    flow.goodput =
        RateOf(flow.delivered - warm[i], std::max(flow.start, scenario.warmup), flow.end);
    if (flow.status != FlowStatus::kCompleted) continue;
    flow.slowdown =
        Seconds(flow.end - flow.start) /
        TimeAlone(plan, plan.flows[i], scenario.workloads[flow.workload], flow.path_mtu);
  }
  result.total = Summarize("total", flows, warm, scenario.warmup);
  for (size_t begin = 0, end = 0; begin < flows.size(); begin = end) {
    const uint32_t workload = flows[begin].workload;
    while (end < flows.size() && flows[end].workload == workload) ++end;
    result.workloads.push_back(Summarize(WorkloadName(scenario, workload),
                                         flows.subspan(begin, end - begin),
                                         warm.subspan(begin, end - begin), scenario.warmup));
  }
}

}  // namespace uroce::sim::fabric
