#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "roce/counters.h"
#include "sim/fabric/units.h"

// What a run measured. Rates are in bits a second, and goodput is payload placed in memory. Nothing
// here depends on the machine or the wall clock.
namespace uroce::sim::fabric {

inline constexpr size_t kMaxSamples = 512;
inline constexpr size_t kMaxSeries = 16;  // Of flows, and of links.
inline constexpr size_t kMaxNotes = 32;

enum class FlowStatus : uint8_t { kUnfinished, kCompleted, kFailed };

struct FlowResult {
  uint32_t workload = 0;  // Indexes Result::workloads.
  uint32_t from = 0;      // This and the next index Result::nodes.
  uint32_t to = 0;
  FlowStatus status = FlowStatus::kUnfinished;
  uint32_t path_mtu = 0;  // Of the end that posts. 0 if it never connected.
  uint64_t size = 0;      // 0 if it is endless.
  uint64_t delivered = 0;
  Picos start{};
  Picos end{};  // Of its last completion, its failure or the run.
  double goodput = 0;
  double slowdown = 0;  // Its time over what it would take alone. 0 unless it completed.
  std::string error;    // Such as "RETRY_EXC_ERR".
};

// By nearest rank. All 0 if there are no values.
struct Distribution {
  double min = 0;
  double mean = 0;
  double p50 = 0;
  double p95 = 0;
  double p99 = 0;
  double max = 0;
};

struct FlowSummary {
  std::string name;
  uint64_t flows = 0;
  uint64_t completed = 0;
  uint64_t failed = 0;
  uint64_t delivered = 0;
  Picos elapsed{};     // From the first start to the last end.
  double goodput = 0;  // Of all together.
  double jain = 0;     // Jain's fairness index of the flows' goodputs.
  Distribution flow_goodput;
  Distribution completion_seconds;
  Distribution slowdown;
};

struct Drops {
  uint64_t buffer = 0;    // A lossy queue was over its threshold.
  uint64_t headroom = 0;  // A lossless priority overran its headroom.
  uint64_t oversize = 0;
  uint64_t fault = 0;

  uint64_t total() const { return buffer + headroom + oversize + fault; }
};

// One direction of a link, with the queues that feed it.
struct LinkResult {
  uint32_t from = 0;  // This and the next index Result::nodes.
  uint32_t to = 0;
  uint64_t rate = 0;
  uint64_t frames = 0;
  uint64_t bytes = 0;      // With preamble, FCS and gap.
  double utilization = 0;  // 0 to 1.
  uint64_t max_queue = 0;
  double mean_queue = 0;
  uint64_t ecn_marks = 0;
  uint64_t pauses = 0;  // Pause frames that `to` sent to stop it. Those that resume don't count.
  Picos paused{};       // For how long any priority was stopped.
  Drops drops;
};

// Value i covers the time from i to i + 1 intervals. The last may cover less.
struct TimeSeries {
  struct FlowSeries {
    uint32_t flow = 0;  // Indexes Result::flows.
    std::vector<double> goodput;
  };
  struct LinkSeries {
    uint32_t link = 0;  // Indexes Result::links.
    std::vector<double> throughput;
    std::vector<double> queue;   // The peak, in bytes.
    std::vector<double> paused;  // The share of the time.
  };

  Picos interval{};
  std::vector<double> goodput;    // Of all flows.
  std::vector<double> pauses;     // Pause frames sent anywhere.
  std::vector<FlowSeries> flows;  // The largest.
  std::vector<LinkSeries> links;  // The most congested first.
};

struct Deadlock {
  Picos time{};  // When the last link of the cycle was stopped.
  uint32_t priority = 0;
  std::vector<std::string> cycle;  // Each switch waits to send to the next, the last to the first.
};

struct Result {
  std::vector<std::string> nodes;  // Names: the hosts, then the switches.
  uint32_t hosts = 0;
  Picos end{};

  FlowSummary total;
  std::vector<FlowSummary> workloads;
  std::vector<FlowResult> flows;
  std::vector<LinkResult> links;  // Links 2n and 2n + 1 are the two directions of one cable.
  TimeSeries series;
  std::optional<Deadlock> deadlock;

  uint64_t packet_hops = 0;  // Frames put on a link, without pause frames.
  uint64_t pauses = 0;
  uint64_t ecn_marks = 0;
  uint64_t max_queue = 0;
  Drops drops;
  uint64_t checked_bytes = 0;  // This and the next with `check_data`.
  uint64_t wrong_bytes = 0;
  roce::Counters counters;         // Of all adapters.
  std::vector<std::string> notes;  // The first explanations of failures, with time and host.
};

}  // namespace uroce::sim::fabric
