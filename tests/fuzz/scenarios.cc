// The TOML files of `uroce sim`, `uroce replay --setup` and --topology, and the words of a
// cluster's ssh. A scenario that is accepted also runs for a moment, and its results are printed.

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/fuzzers.h"
#include "tools/cluster/ssh.h"
#include "tools/cluster/topology.h"
#include "tools/replay/setup.h"
#include "tools/simulate/document.h"
#include "tools/simulate/export.h"
#include "tools/simulate/page.h"
#include "tools/simulate/text.h"

namespace uroce::fuzz {
namespace {

// The first byte. With --set or --sweep, the first line is its value.
enum TomlUse { kReadOnly, kRunToo, kWithSet, kWithSweep, kAsSetup, kAsTopology, kAsSsh, kTomlUses };

// Whether a text has a number that is within the limits, but would take seconds to lay out.
bool HasLargeCount(const std::string& key, const std::string& text) {
  constexpr std::pair<const char*, double> kSmall[] = {
      {"hosts", 32}, {"leaves", 8},   {"spines", 8}, {"hosts_per_leaf", 8},
      {"k", 8},      {"flows", 2000}, {"qps", 8}};
  std::string digits = text;
  std::erase(digits, '_');
  for (const auto& [name, most] : kSmall) {
    if (key != name && !key.ends_with(std::string(".") + name)) continue;
    for (const char& start : digits) {
      const double number = std::strtod(&start, nullptr);
      if (number > most && number <= sim::fabric::kMaxConnections) return true;
    }
  }
  return false;
}

bool IsLarge(const simulate::Value& value) {
  return HasLargeCount(value.key, value.ToString()) || std::ranges::any_of(value.items, IsLarge);
}

bool RunBriefly(simulate::Study study) {
  constexpr size_t kMostVariants = 2;
  constexpr sim::fabric::Picos kMoment = std::chrono::microseconds(8);
  study.seeds.resize(1);
  study.variants.resize(std::min(study.variants.size(), kMostVariants));
  for (simulate::Variant& variant : study.variants) {
    sim::fabric::Scenario& scenario = variant.scenario;
    scenario.duration = std::min(scenario.duration.value_or(kMoment), kMoment);
    scenario.warmup = {};
    for (sim::fabric::Workload& workload : scenario.workloads) workload.start = {};
  }
  const auto outcomes =
      simulate::RunAll(study, 1, {.progress = [](sim::fabric::Picos, double) { return false; }});
  if (!outcomes.ok()) return false;
  for (const simulate::Outcome& outcome : *outcomes) {
    Require(outcome.result.wrong_bytes == 0, "a simulated host received a wrong byte");
  }
  return !(ToText(study, *outcomes) + ToJson(study, *outcomes) + ToHtml(study, *outcomes) +
           RunsCsv(study, *outcomes) + FlowsCsv(study, *outcomes))
              .empty();
}

bool ReadTopologyOf(const MemoryFile& file) {
  const auto placements = cluster::ReadTopology(file.path());
  for (const pmd::Placement& placement : placements.value_or(std::vector<pmd::Placement>())) {
    Require(pmd::ParsePlacement(Serialize(placement)) == placement,
            "the engine would get another placement");
  }
  return placements.ok();
}

}  // namespace

bool FuzzScenarios(Input input) {
  const uint32_t use = input.Below(kTomlUses);
  std::string text = input.Rest();
  simulate::Overrides overrides;
  if (use == kWithSet || use == kWithSweep) {
    const std::string option = text.substr(0, text.find('\n'));
    text.erase(0, option.size());
    std::string key = option.substr(0, option.find('='));
    absl::StripAsciiWhitespace(&key);
    if (HasLargeCount(key, option) || option.find('{') != std::string::npos) return false;
    (use == kWithSet ? overrides.sets : overrides.sweeps).push_back(option);
  }
  const MemoryFile file(text);
  if (use == kAsTopology) return ReadTopologyOf(file);
  if (use == kAsSsh) return cluster::ParseSsh(absl::StrSplit(text, ' ')).ok();
  if (use == kAsSetup) return replay::ReadSetup(file.path()).ok();
  const absl::StatusOr<simulate::Value> document = simulate::ReadDocument(file.path());
  if (!document.ok() || IsLarge(*document)) return false;
  const absl::StatusOr<simulate::Study> study = simulate::ReadStudy(file.path(), overrides);
  return study.ok() && (use != kRunToo || RunBriefly(*study));
}

Seeds ScenarioSeeds() {
  const std::string small = R"(
[topology]
hosts = 3
fault = ["loss=1%"]
[nic]
connect = "cm"
check_data = true
congestion = "dcqcn"
[[workload]]
kind = "poisson"
flows = 5
sizes = [["1KB", 0.5], ["10KB", 1]]
)";
  Seeds seeds = {Choices({kRunToo}) + small, Choices({kWithSet}) + "workload[0].qps=2" + small,
                 Choices({kWithSweep}) + "nic.mtu=[256, 1024]" + small,
                 Choices({kAsSetup}) + R"(mtu = 1024
[[connection]]
a = { host = "192.0.2.1", qp = 17 }
b = { host = "192.0.2.2", qp = 0x23 }
[[mr]]
host = "192.0.2.2"
rkey = 1
address = "0xffff888000000000"
length = 4096
access = ["read", "write"]
)"};
  seeds.push_back(Choices({kRunToo}) + R"(topology = { kind = "fat-tree", k = 2 }
switch = { alpha = "1/2", balancing = "flowlet" }
link = [{ from = "h0", to = "edge0", rate = "10G", fault = "corrupt=10%", one_way = true }]
route = [{ at = "edge0", to = "h1", via = "agg0" }]
workload = [{ kind = "ring-allreduce", size = "4KiB" }]
)");
  seeds.push_back(Choices({kAsTopology}) +
                  R"(device = [{ pci = "0099:00:01.0/0099:01:00.0", numa = 1 },
{ pci = "0099:00:01.0/0099:01:00.1", numa = 1, speed = "25G" }, {}])");
  seeds.push_back(Choices({kAsSsh}) + "-xn -o A=b me@host2-eth1 -p 22 echo hello");
  for (const std::string& text : ReadSourceFiles("sim/scenarios/*.toml")) {
    const MemoryFile file(text);
    if (IsLarge(*simulate::ReadDocument(file.path()))) continue;
    seeds.push_back(Choices({kReadOnly}) + text);
  }
  return seeds;
}

}  // namespace uroce::fuzz
