#include "sim/fabric/simulate.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "sim/fabric/deadlock.h"
#include "sim/fabric/dispatch.h"
#include "sim/fabric/sampler.h"
#include "sim/fabric/summary.h"
#include "sim/fabric/traffic.h"

namespace uroce::sim::fabric {
namespace {

constexpr uint32_t kEventsPerProgress = 1 << 16;
constexpr size_t kMostEdgesInCache = 1024;
constexpr size_t kPrefetchDistance = 6;

// Guesses how often events will come, and sizes the queue's slots to hold a few each.
int SlotBitsFor(const Scenario& scenario, const Plan& plan) {
  constexpr double kEventsInSlot = 10;
  constexpr size_t kEdgesOfFlow = 4;
  const Workload& workload = scenario.workloads.front();
  const uint64_t payload = std::min<uint64_t>(scenario.nic.mtu, workload.message);
  const Picos frame_time =
      Serializer(scenario.topology.rate).TimeFor(payload + FrameContents::kHeadBytes);
  const size_t busy_edges = std::min(plan.graph.edges().size(), plan.flows.size() * kEdgesOfFlow);
  const double picos =
      kEventsInSlot * static_cast<double>(frame_time.count()) / static_cast<double>(busy_edges);
  // The calendar should reach past a link's delay, or every frame would go through the heap.
  const double least = static_cast<double>((scenario.topology.delay + frame_time).count()) / 1024;
  return std::clamp(std::ilogb(std::max(picos, least)), 8, 24);
}

class Run {
 public:
  Run(const Scenario& scenario, const Plan& plan)
      : scenario_(scenario),
        plan_(plan),
        limit_(scenario.duration.value_or(kMaxDuration)),
        events_(SlotBitsFor(scenario, plan)),
        network_(scenario, plan, events_),
        site_{scenario, plan, events_, network_, {}, FindIdleKeys(scenario)},
        traffic_(site_),
        sampler_(plan.graph, network_,
                 {[this] { return traffic_.delivered(); },
                  [this](uint32_t flow) { return traffic_.DeliveredOf(flow); }}) {
    for (const uint32_t flow : ChooseFlows(plan.flows)) sampler_.Follow(flow);
  }

  absl::Status AddTap(const Tap& tap) {
    const Graph& graph = plan_.graph;
    const std::optional<uint32_t> from = graph.Find(tap.from);
    if (!from) return absl::InvalidArgumentError(graph.DescribeUnknown(tap.from));
    std::optional<uint32_t> edge = graph.EdgesFrom(*from).front();
    if (!tap.to.empty()) {
      const std::optional<uint32_t> to = graph.Find(tap.to);
      if (!to) return absl::InvalidArgumentError(graph.DescribeUnknown(tap.to));
      edge = graph.FindEdge(*from, *to);
    } else if (!graph.IsHost(*from)) {
      return absl::InvalidArgumentError(
          absl::StrCat(tap.from, " is a switch: name the link's other end too, such as ",
                       graph.names()[graph.edges()[*edge].to]));
    }
    if (!edge) {
      return absl::InvalidArgumentError(absl::StrCat("no link joins ", tap.from, " and ", tap.to));
    }
    network_.AddTap(*edge, tap);
    return absl::OkStatus();
  }

  Result ToEnd(const Hooks& hooks) {
    const bool prefetches = network_.ports().size() > kMostEdgesInCache;
    Picos checkpoint{};
    for (uint32_t count = 1; !traffic_.AllEnded() && !deadlock_; ++count) {
      if (events_.upcoming().empty()) {
        if (!events_.Advance()) return Finish(scenario_.duration.value_or(events_.now()));
        for (size_t ahead = 0; prefetches && ahead < kPrefetchDistance; ++ahead) Prefetch(ahead);
      }
      if (prefetches) Prefetch(kPrefetchDistance);
      const Event event = events_.Pop();
      if (event.time >= checkpoint) [[unlikely]] {
        if (event.time >= limit_) return Finish(limit_);
        checkpoint = MeasureUpTo(event.time);
      }
      Handle(event);
      if (count % kEventsPerProgress == 0 && hooks.progress &&
          !hooks.progress(event.time, ShareDone())) {
        break;
      }
    }
    return Finish(events_.now());
  }

 private:
  // A large fabric would spend most of its time waiting for memory.
  [[gnu::always_inline]] void Prefetch(size_t ahead) const {
    if (ahead >= events_.upcoming().size()) return;
    const Event& event = events_.upcoming()[ahead];
    // Fetching from a null pointer would walk the page tables each time.
    if (event.frame != nullptr) __builtin_prefetch(event.frame);
    if (event.kind == EventKind::kAtHost) {
      __builtin_prefetch(&network_.ports()[plan_.graph.Uplink(event.target)]);
      traffic_.Prefetch(event.target, /*receiving=*/true);
    } else if (event.kind == EventKind::kHostIdle) {
      __builtin_prefetch(&network_.ports()[plan_.graph.Uplink(event.target)]);
      traffic_.Prefetch(event.target, /*receiving=*/false);
    } else if (event.kind == EventKind::kAtSwitch || event.kind == EventKind::kPortIdle) {
      const Port& port = network_.ports()[event.target];
      __builtin_prefetch(&port);
      __builtin_prefetch(&port.queued_bytes);
      __builtin_prefetch(&network_.queue(event.target, main_priority_));
    }
  }

  void Handle(const Event& event) {
    Dispatch(site_, traffic_, event, [&] {
      if (event.kind == EventKind::kManagerTimer) return traffic_.OnManagerTimer(event.target);
      if (event.kind == EventKind::kFlowsDue) return traffic_.OnFlowsDue();
      LookForDeadlock(event.edge(), event.priority());
    });
  }

  // A search reads every paused queue, so many edges that renew their pauses together share one.
  void LookForDeadlock(uint32_t edge, uint32_t priority) {
    if (network_.ports()[edge].from_host || events_.now() < next_search_[priority]) return;
    next_search_[priority] = events_.now() + network_.PauseTime(edge) / 4;
    deadlock_ = FindDeadlock(network_, plan_.graph, priority, events_.now());
  }

  // Takes the measurements that are due by `time`, and returns when the next is.
  Picos MeasureUpTo(Picos time) {
    for (;;) {
      const Picos warmup = warm_flows_.empty() ? scenario_.warmup : Picos::max();
      const Picos next = std::min(sampler_.next_due(), warmup);
      if (next > time) return std::min(next, limit_);
      next == warmup ? EndWarmup(warmup) : sampler_.Take();
    }
  }

  void EndWarmup(Picos time) {
    for (uint32_t flow = 0; flow < plan_.flows.size(); ++flow) {
      warm_flows_.push_back(traffic_.DeliveredOf(flow));
    }
    sampler_.EndWarmup(time);
  }

  double ShareDone() {
    if (total_bytes_ == 0) {
      for (const PlannedFlow& flow : plan_.flows) {
        total_bytes_ += flow.step_bytes == 0 ? INFINITY : static_cast<double>(flow.size());
      }
    }
    return std::max(Seconds(events_.now()) / Seconds(limit_),
                    static_cast<double>(traffic_.delivered()) / total_bytes_);
  }

  Result Finish(Picos end) {
    // The last sample is taken below, so that it includes the last event.
    MeasureUpTo(end - Picos(1));
    if (warm_flows_.empty()) EndWarmup(end);
    if (end <= scenario_.warmup) {
      site_.notes.emplace_back("the run ended within its warm-up, so no rate was measured");
    }
    Result result{.end = end,
                  .deadlock = deadlock_,
                  .checked_bytes = traffic_.checked_bytes(),
                  .wrong_bytes = traffic_.wrong_bytes(),
                  .counters = site_.counters,
                  .notes = site_.notes};
    sampler_.Finish(result);
    result.flows = traffic_.TakeFlows();
    SummarizeFlows(scenario_, plan_, warm_flows_, result);
    return result;
  }

  const Scenario& scenario_;
  const Plan& plan_;
  Picos limit_;
  uint32_t main_priority_ = scenario_.workloads.front().priority;
  EventQueue events_;
  Network network_;
  Site site_;
  Traffic traffic_;
  Sampler sampler_;
  std::vector<uint64_t> warm_flows_;  // Empty until the warm-up has ended.
  std::array<Picos, roce::kPriorities> next_search_{};
  std::optional<Deadlock> deadlock_;
  double total_bytes_ = 0;
};

}  // namespace

Result Outline(const Scenario& scenario) {
  Graph graph;
  graph.Build(scenario);
  Result outline{.nodes = graph.names(), .hosts = graph.hosts()};
  for (const Edge& edge : graph.edges()) outline.links.push_back({edge.from, edge.to, edge.rate});
  for (size_t i = 0; i < scenario.workloads.size(); ++i) {
    outline.workloads.push_back({WorkloadName(scenario, i)});
  }
  return outline;
}

absl::StatusOr<Result> Simulate(const Scenario& scenario, const Hooks& hooks) {
  Plan plan;
  if (const std::optional<Problem> problem = MakePlan(scenario, plan)) {
    return absl::InvalidArgumentError(absl::StrCat(problem->key, ": ", problem->message));
  }
  const auto run = std::make_unique<Run>(scenario, plan);
  for (const Tap& tap : hooks.taps) {
    if (absl::Status status = run->AddTap(tap); !status.ok()) return status;
  }
  return run->ToEnd(hooks);
}

}  // namespace uroce::sim::fabric
