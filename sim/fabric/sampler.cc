#include "sim/fabric/sampler.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace uroce::sim::fabric {
namespace {

// Bounds the memory, by giving a large fabric fewer samples.
constexpr size_t kMaxPortSamples = 1 << 20;
constexpr size_t kMinSamples = 32;

// The first `kMaxSeries` of 0 to count - 1, by ascending key.
template <typename Key>
std::vector<uint32_t> Foremost(size_t count, Key key) {
  std::vector<uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  const auto end = order.begin() + static_cast<ptrdiff_t>(std::min(count, kMaxSeries));
  std::partial_sort(order.begin(), end, order.end(), [&key](uint32_t a, uint32_t b) {
    return std::pair(key(a), a) < std::pair(key(b), b);
  });
  return {order.begin(), end};
}

// Takes turns among the deepest queues, the longest pauses and the busiest links.
std::vector<uint32_t> ChooseLinks(const std::vector<LinkResult>& links) {
  const std::array rankings{
      Foremost(links.size(), [&](uint32_t i) { return -links[i].mean_queue; }),
      Foremost(links.size(), [&](uint32_t i) { return -links[i].paused; }),
      Foremost(links.size(), [&](uint32_t i) { return -links[i].utilization; })};
  std::vector<uint32_t> chosen;
  for (size_t place = 0; place < rankings[0].size(); ++place) {
    for (size_t kind = 0; kind < rankings.size() && chosen.size() < kMaxSeries; ++kind) {
      const uint32_t index = rankings[kind][place];
      const LinkResult& link = links[index];
      const std::array counts{link.max_queue > 0, link.paused > Picos{}, link.frames > 0};
      if (counts[kind] && std::find(chosen.begin(), chosen.end(), index) == chosen.end()) {
        chosen.push_back(index);
      }
    }
  }
  return chosen;
}

}  // namespace

std::vector<uint32_t> ChooseFlows(const std::vector<PlannedFlow>& flows) {
  std::vector<uint32_t> order(flows.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](uint32_t a, uint32_t b) { return flows[a].size() > flows[b].size(); });
  std::vector<uint32_t> seen(flows.back().workload + 1);
  std::vector<uint32_t> rank(flows.size());
  for (const uint32_t flow : order) rank[flow] = seen[flows[flow].workload]++;
  std::vector<uint32_t> chosen = Foremost(flows.size(), [&](uint32_t flow) { return rank[flow]; });
  std::sort(chosen.begin(), chosen.end());
  return chosen;
}

Sampler::Sampler(const Graph& graph, Network& network, Deliveries deliveries)
    : graph_(graph),
      network_(network),
      deliveries_(std::move(deliveries)),
      warm_ports_(network.ports().size()),
      max_samples_(std::clamp(kMaxPortSamples / network.ports().size(), kMinSamples, kMaxSamples) &
                   ~size_t{1}),
      peaks_(network.ports().size()),
      reset_peaks_(network.ports().size()) {
  Add({});
}

void Sampler::Follow(uint32_t flow) {
  if (flows_.size() == kMaxSeries) return;
  flows_.push_back(flow);
  for (Sample& sample : samples_) sample.flows.push_back(0);
}

void Sampler::Add(Picos time) {
  Sample& sample = samples_.emplace_back(Sample{time, deliveries_.total(), network_.pauses()});
  for (const uint32_t flow : flows_) sample.flows.push_back(deliveries_.of_flow(flow));
  sample.ports.reserve(peaks_.size());
  for (size_t edge = 0; edge < peaks_.size(); ++edge) {
    Port& port = network_.ports()[edge];
    const uint64_t peak = port.TakePeak();
    peaks_[edge] = std::max(peaks_[edge], peak);
    sample.ports.push_back({port.BusyTime(time), port.PausedTime(time),
                            std::max(peak, std::exchange(reset_peaks_[edge], 0))});
  }
}

void Sampler::Take() {
  Add(next_due());
  if (samples_.size() <= max_samples_) return;
  for (size_t kept = 2; kept < samples_.size(); kept += 2) {
    for (size_t edge = 0; edge < peaks_.size(); ++edge) {
      uint64_t& peak = samples_[kept].ports[edge].peak;
      peak = std::max(peak, samples_[kept - 1].ports[edge].peak);
    }
    samples_[kept / 2] = std::move(samples_[kept]);
  }
  samples_.resize(max_samples_ / 2 + 1);
  interval_ *= 2;
}

void Sampler::EndWarmup(Picos time) {
  warmup_ = time;
  for (size_t edge = 0; edge < peaks_.size(); ++edge) {
    const Port& port = network_.ports()[edge];
    warm_ports_[edge] = {port.BusyTime(time), port.QueuedBytePicos(time)};
    reset_peaks_[edge] = network_.ports()[edge].TakePeak();
    peaks_[edge] = 0;
  }
}

// `value` gets two successive samples and the seconds between them.
template <typename Value>
std::vector<double> Sampler::Series(Value value) const {
  std::vector<double> values;
  for (size_t i = 1; i < samples_.size(); ++i) {
    const Sample& before = samples_[i - 1];
    const Sample& after = samples_[i];
    values.push_back(static_cast<double>(value(before, after, Seconds(after.time - before.time))));
  }
  return values;
}

LinkResult Sampler::ResultOf(uint32_t edge, Picos end) const {
  const Port& port = network_.ports()[edge];
  const WarmPort& warm = warm_ports_[edge];
  const double picos = std::max(static_cast<double>((end - warmup_).count()), 1.0);
  return {.from = port.from,
          .to = port.to,
          .rate = graph_.edges()[edge].rate,
          .frames = port.frames,
          .bytes = port.wire_bytes,
          .utilization = static_cast<double>((port.BusyTime(end) - warm.busy).count()) / picos,
          .max_queue = std::max(peaks_[edge], port.peak_bytes),
          .mean_queue = (port.QueuedBytePicos(end) - warm.queued_byte_picos) / picos,
          .ecn_marks = port.ecn_marks,
          .pauses = port.pauses,
          .paused = port.PausedTime(end),
          .drops = port.drops};
}

void Sampler::Finish(Result& result) {
  result.nodes = graph_.names();
  result.hosts = graph_.hosts();
  result.pauses = network_.pauses();
  for (uint32_t edge = 0; edge < network_.ports().size(); ++edge) {
    const LinkResult& link = result.links.emplace_back(ResultOf(edge, result.end));
    result.packet_hops += link.frames;
    result.ecn_marks += link.ecn_marks;
    result.max_queue = std::max(result.max_queue, link.max_queue);
    result.drops.buffer += link.drops.buffer;
    result.drops.headroom += link.drops.headroom;
    result.drops.oversize += link.drops.oversize;
    result.drops.fault += link.drops.fault;
  }
  result.series = SeriesUpTo(result.end, result.links);
}

TimeSeries Sampler::SeriesUpTo(Picos end, const std::vector<LinkResult>& links) {
  if (end > samples_.back().time) Add(end);
  const auto rate = [](uint64_t bytes, double seconds) {
    return 8 * static_cast<double>(bytes) / seconds;
  };
  using Of = const Sample&;
  TimeSeries series{
      .interval = interval_,
      .goodput = Series([&](Of a, Of b, double s) { return rate(b.delivered - a.delivered, s); }),
      .pauses = Series([](Of a, Of b, double) { return b.pauses - a.pauses; })};
  for (size_t i = 0; i < flows_.size(); ++i) {
    series.flows.push_back({flows_[i], Series([&](Of a, Of b, double s) {
                              return rate(b.flows[i] - a.flows[i], s);
                            })});
  }
  for (const uint32_t i : ChooseLinks(links)) {
    const auto line_rate = static_cast<double>(links[i].rate);
    series.links.push_back({.link = i,
                            .throughput = Series([&](Of a, Of b, double s) {
                              return line_rate * Seconds(b.ports[i].busy - a.ports[i].busy) / s;
                            }),
                            .queue = Series([&](Of, Of b, double) { return b.ports[i].peak; }),
                            .paused = Series([&](Of a, Of b, double s) {
                              return Seconds(b.ports[i].paused - a.ports[i].paused) / s;
                            })});
  }
  return series;
}

}  // namespace uroce::sim::fabric
