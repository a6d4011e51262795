#include "sim/fabric/scenario.h"

#include <bit>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "roce/limits.h"
#include "roce/wire/traffic_class.h"
#include "sim/fabric/link_faults.h"
#include "sim/fabric/plan.h"

namespace uroce::sim::fabric {
namespace {

using absl::StrCat;

// Keeps the first problem among the keys of one table.
class Checker {
 public:
  Checker(std::optional<Problem>& problem, std::string table)
      : problem_(problem), table_(std::move(table)) {}

  void Require(bool holds, const char* key, const std::string& message) {
    if (!holds && !problem_) problem_ = {table_ + key, message};
  }

  void Count(const char* key, uint64_t value, uint64_t least, uint64_t most,
             const char* unit = "") {
    Range(key, value, least, most, [unit](uint64_t count) { return StrCat(count, unit); });
  }
  void Bytes(const char* key, uint64_t value, uint64_t least, uint64_t most) {
    Count(key, value, least, most, " B");
  }
  void Real(const char* key, double value, double least, double most) {
    Range(key, value, least, most, [](double real) { return StrCat(real); });
  }
  template <typename Number>
  void Rate(const char* key, Number value, Number least = kMinRate) {
    Range(key, value, least, Number{kMaxRate}, [](Number number) {
      const auto rate = static_cast<double>(number);
      if (rate >= 1e9) return StrCat(rate / 1e9, " Gb/s");
      return rate >= 1e6 ? StrCat(rate / 1e6, " Mb/s") : StrCat(rate, " b/s");
    });
  }
  void Time(const char* key, std::chrono::duration<double> value, Picos least, Picos most) {
    Range(key, value.count(), Seconds(least), Seconds(most),
          [](double seconds) { return absl::FormatDuration(absl::Seconds(seconds)); });
  }
  void Priorities(const char* key, const std::vector<uint32_t>& priorities) {
    for (const uint32_t priority : priorities) Count(key, priority, 0, roce::kPriorities - 1);
  }
  // Every link that has them keeps a copy.
  void Specs(const std::vector<std::string>& specs) {
    Count("fault", specs.size(), 0, kMaxSpecsOfLink, " specs");
    for (const std::string& spec : specs) Bytes("fault", spec.size(), 0, kMaxSpecBytes);
  }

 private:
  static constexpr size_t kMaxSpecsOfLink = 64;
  static constexpr size_t kMaxSpecBytes = 1024;

  template <typename Value, typename Format>
  void Range(const char* key, Value value, Value least, Value most, Format format) {
    if (value >= least && value <= most) return;
    Require(false, key,
            StrCat(format(value), " is out of range: give ", format(least), " to ", format(most)));
  }

  std::optional<Problem>& problem_;
  std::string table_;
};

constexpr size_t kMaxIdleKeys = 8;
constexpr Picos kMicrosecond = std::chrono::microseconds(1);
constexpr Picos kSecond = std::chrono::seconds(1);

void Check(Checker check, const Topology& topology) {
  check.Count("hosts", topology.hosts, 2, kMaxHosts);
  check.Count("leaves", topology.leaves, 1, kMaxSwitches);
  check.Count("spines", topology.spines, 1, kMaxSwitches);
  check.Count("hosts_per_leaf", topology.hosts_per_leaf, 1, kMaxHosts);
  check.Count("k", topology.k, 2, 40);
  check.Rate("rate", topology.rate);
  check.Rate("fabric_rate", topology.fabric_rate.value_or(kMinRate));
  check.Time("delay", topology.delay, {}, kMaxLinkDelay);
  check.Bytes("mtu", topology.mtu, kMinEthernetMtu, kMaxEthernetMtu);
  check.Specs(topology.fault);
}

void Check(Checker check, const LinkSpec& link) {
  check.Require(!link.from.empty(), "from", "a link needs 'from' and 'to'");
  check.Require(!link.to.empty(), "to", "a link needs 'from' and 'to'");
  check.Rate("rate", link.rate.value_or(kMinRate));
  check.Time("delay", link.delay.value_or(Picos{}), {}, kMaxLinkDelay);
  check.Bytes("mtu", link.mtu.value_or(kMinEthernetMtu), kMinEthernetMtu, kMaxEthernetMtu);
  check.Specs(link.fault);
}

void Check(Checker check, const SwitchConfig& config) {
  check.Bytes("buffer", config.buffer, kMaxEthernetMtu, kMaxBufferBytes);
  check.Real("alpha", config.alpha, 1.0 / 1024, 1024);
  check.Time("latency", config.latency, {}, kMaxLinkDelay);
  check.Priorities("strict", config.strict);
  check.Priorities("lossless", config.lossless);
  check.Real("pfc_alpha", config.pfc_alpha, 1.0 / 1024, 1024);
  check.Bytes("pfc_threshold", config.pfc_threshold.value_or(0), 0, config.buffer);
  check.Bytes("headroom", config.headroom.value_or(0), 0, kMaxBufferBytes);
  check.Bytes("kmin", config.kmin, 0, kMaxBufferBytes);
  check.Bytes("kmax", config.kmax, 0, kMaxBufferBytes);
  check.Require(config.kmin <= config.kmax, "kmax",
                StrCat("kmax is ", config.kmax, " B, below kmin's ", config.kmin, " B"));
  check.Real("pmax", config.pmax, 0, 1);
  check.Time("flowlet_gap", config.flowlet_gap, {}, kSecond);
}

void Check(Checker check, const NicConfig& nic) {
  check.Require(
      std::has_single_bit(nic.mtu) && nic.mtu >= roce::kMinPathMtu && nic.mtu <= roce::kMaxPathMtu,
      "mtu", "a RoCE MTU is 256, 512, 1024, 2048 or 4096. Ethernet's is topology.mtu");
  check.Count("timeout", nic.timeout, 0, 31);
  check.Count("retry_count", nic.retry_count, 0, 7);
  check.Count("window", nic.window, roce::kAckRequestInterval, kMaxWindow);
  check.Time("cnp_interval", nic.cnp_interval, kMicrosecond, kSecond);
}

void Check(Checker check, const roce::DcqcnParameters& dcqcn) {
  constexpr double kLeastRate = 1000;
  check.Real("gain", dcqcn.gain, 1e-6, 1);
  check.Time("alpha_period", dcqcn.alpha_period, kMicrosecond, kSecond);
  check.Time("increase_period", dcqcn.increase_period, kMicrosecond, kSecond);
  check.Bytes("increase_bytes", dcqcn.increase_bytes, 1000, kMaxFlowBytes);
  check.Count("fast_recovery_steps", dcqcn.fast_recovery_steps, 0, 1000);
  check.Rate("additive_step", dcqcn.additive_step, kLeastRate);
  check.Rate("hyper_step", dcqcn.hyper_step, kLeastRate);
  check.Rate("min_rate", dcqcn.min_rate, kLeastRate);
}

void CheckSizes(Checker& check, const std::vector<SizePoint>& sizes) {
  SizePoint last;
  for (const SizePoint& point : sizes) {
    check.Bytes("sizes", point.size, 0, kMaxFlowBytes);
    check.Require(point.size >= last.size && point.share >= last.share, "sizes",
                  "in a cumulative distribution neither sizes nor shares may fall");
    last = point;
  }
  check.Require(sizes.empty() || last.share == 1, "sizes", "the last share must be 1, or 100%");
}

void Check(Checker check, const Workload& workload, const Scenario& scenario) {
  const bool poisson = workload.kind == WorkloadKind::kPoisson;
  check.Bytes("size", workload.size.value_or(1), 1, kMaxFlowBytes);
  check.Require(poisson || workload.sizes.empty(), "sizes", "only the kind 'poisson' has sizes");
  check.Require(!workload.size || workload.sizes.empty(), "sizes", "give size or sizes, not both");
  CheckSizes(check, workload.sizes);
  if (!workload.size && workload.sizes.empty()) {
    check.Require(!poisson, "size", "Poisson arrivals need a size, or sizes");
    check.Require(workload.kind != WorkloadKind::kRingAllreduce, "size",
                  "an allreduce needs a size");
    check.Require(scenario.duration.has_value(), "size",
                  "these flows would never end: give them a size, or the scenario a duration");
  }
  check.Bytes("message", workload.message, 1, kMaxMessageBytes);
  check.Count("qps", workload.qps, 1, kMaxQpsPerFlow);
  check.Count("priority", workload.priority, 0, roce::kPriorities - 1);
  check.Time("start", workload.start, {}, scenario.duration.value_or(kMaxDuration));
  check.Time("stagger", workload.stagger, {}, kMaxDuration);
  check.Real("load", workload.load, 1e-6, 10);
  check.Count("flows", workload.flows, 1, kMaxConnections);
}

std::optional<Problem> CheckValues(const Scenario& scenario) {
  std::optional<Problem> problem;
  Checker top(problem, "");
  const Picos duration = scenario.duration.value_or(kMaxDuration);
  top.Time("duration", duration, std::chrono::nanoseconds(1), kMaxDuration);
  top.Require(scenario.warmup >= Picos{} && scenario.warmup < duration, "warmup",
              "it must end before the run does");
  top.Require(!scenario.workloads.empty(), "workload", "nothing would be sent: add a [[workload]]");
  top.Count("workload", scenario.workloads.size(), 0, kMaxWorkloads, " tables");
  top.Count("link", scenario.links.size(), 0, kMaxLinks, " tables");
  top.Count("route", scenario.routes.size(), 0, kMaxRoutes, " tables");
  Check({problem, "topology."}, scenario.topology);
  for (size_t i = 0; i < scenario.links.size() && !problem; ++i) {
    Check({problem, StrCat("link[", i, "].")}, scenario.links[i]);
  }
  Check({problem, "switch."}, scenario.switches);
  Check({problem, "nic."}, scenario.nic);
  Check({problem, "dcqcn."}, scenario.dcqcn);
  absl::flat_hash_set<std::string> names;
  for (size_t i = 0; i < scenario.workloads.size() && !problem; ++i) {
    Checker check(problem, StrCat("workload[", i, "]."));
    const std::string name = WorkloadName(scenario, i);
    check.Require(names.insert(name).second, "name", StrCat("two workloads are named ", name));
    Check(check, scenario.workloads[i], scenario);
  }
  return problem;
}

std::optional<Problem> CheckFaults(const Scenario& scenario, const Graph& graph) {
  std::string error = LinkFaults::Check(scenario.topology.fault, graph);
  if (!error.empty()) return Problem{"topology.fault", error};
  for (size_t i = 0; i < scenario.links.size(); ++i) {
    error = LinkFaults::Check(scenario.links[i].fault, graph);
    if (!error.empty()) return Problem{StrCat("link[", i, "].fault"), error};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Problem> MakePlan(const Scenario& scenario, Plan& plan) {
  if (auto problem = CheckValues(scenario)) return problem;
  if (auto problem = plan.graph.Build(scenario)) return problem;
  if (auto problem = CheckFaults(scenario, plan.graph)) return problem;
  if (auto problem = PlanFlows(scenario, plan)) return problem;
  return plan.routing.Build(plan.graph, scenario.routes);
}

// They are no error, so that one file can sweep over kinds.
std::vector<std::string> FindIdleKeys(const Scenario& scenario) {
  using enum TopologyKind;
  std::vector<std::string> notes;
  const auto note = [&notes](bool idle, const std::string& key, const char* kinds) {
    if (idle && notes.size() < kMaxIdleKeys) {
      notes.push_back(StrCat(key, " has no effect, as kind is not ", kinds));
    }
  };
  const Topology& topology = scenario.topology;
  const Topology usual;
  const bool leaf_spine = topology.kind == kLeafSpine;
  note(topology.hosts != usual.hosts && topology.kind != kStar && topology.kind != kDumbbell,
       "topology.hosts", "star or dumbbell");
  note(topology.leaves != usual.leaves && !leaf_spine, "topology.leaves", "leaf-spine");
  note(topology.spines != usual.spines && !leaf_spine, "topology.spines", "leaf-spine");
  note(topology.hosts_per_leaf != usual.hosts_per_leaf && !leaf_spine, "topology.hosts_per_leaf",
       "leaf-spine");
  note(topology.k != usual.k && topology.kind != kFatTree, "topology.k", "fat-tree");
  for (size_t i = 0; i < scenario.workloads.size(); ++i) {
    const Workload& workload = scenario.workloads[i];
    if (workload.kind == WorkloadKind::kPoisson) continue;
    note(workload.load != Workload{}.load, StrCat("workload[", i, "].load"), "poisson");
    note(workload.flows != Workload{}.flows, StrCat("workload[", i, "].flows"), "poisson");
  }
  return notes;
}

std::optional<Problem> Validate(const Scenario& scenario) {
  Plan plan;
  return MakePlan(scenario, plan);
}

}  // namespace uroce::sim::fabric
