#pragma once

#include <functional>
#include <vector>

#include "sim/fabric/network.h"

namespace uroce::sim::fabric {

// Takes time series of a run whose length is unknown. When it is full, it merges neighbouring
// samples and halves its pace.
class Sampler {
 public:
  // The payload that has arrived so far.
  struct Deliveries {
    std::function<uint64_t()> total;
    std::function<uint64_t(uint32_t flow)> of_flow;
  };

  Sampler(const Graph& graph, Network& network, Deliveries deliveries);

  // Gives a flow a series of its own, unless kMaxSeries have one.
  void Follow(uint32_t flow);
  Picos next_due() const { return interval_ * static_cast<int64_t>(samples_.size()); }
  // At next_due().
  void Take();
  // The links' rates and queues are measured from here.
  void EndWarmup(Picos time);
  // Once. Fills in the nodes, the links, their totals and the series, up to `result.end`.
  void Finish(Result& result);

 private:
  // Totals up to a time, but for the peak, which is that since the sample before.
  struct PortSample {
    Picos busy;
    Picos paused;
    uint64_t peak;
  };
  struct Sample {
    Picos time;
    uint64_t delivered;
    uint64_t pauses;
    std::vector<uint64_t> flows;
    std::vector<PortSample> ports;
  };

  // What a port had done by the end of the warm-up.
  struct WarmPort {
    Picos busy{};
    double queued_byte_picos = 0;
  };

  void Add(Picos time);
  LinkResult ResultOf(uint32_t edge, Picos end) const;
  // `links` are the run's results, which decide the series to keep.
  TimeSeries SeriesUpTo(Picos end, const std::vector<LinkResult>& links);
  template <typename Value>
  std::vector<double> Series(Value value) const;

  const Graph& graph_;
  Network& network_;
  Deliveries deliveries_;
  Picos warmup_{};
  std::vector<WarmPort> warm_ports_;
  size_t max_samples_;
  Picos interval_ = std::chrono::microseconds(1);
  std::vector<uint32_t> flows_;
  std::vector<Sample> samples_;        // The first is at time 0.
  std::vector<uint64_t> peaks_;        // By edge, up to the last sample.
  std::vector<uint64_t> reset_peaks_;  // From the last sample up to a reset.
};

// The flows to follow: the largest of each workload, then the second largest, and so on.
std::vector<uint32_t> ChooseFlows(const std::vector<PlannedFlow>& flows);

}  // namespace uroce::sim::fabric
