#include "tools/cluster/plan.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/control/device_state.h"
#include "tools/cluster/topology.h"
#include "tools/simulate/live.h"

namespace uroce::cluster {
namespace {

// Of all hosts' links together. One core carries several times as much.
constexpr uint64_t kRealBitsPerSecond = 2'000'000'000;

absl::Status FitToTopology(pmd::Settings& settings) {
  absl::StatusOr<std::vector<pmd::Placement>> placements = ReadTopology(settings.topology);
  if (!placements.ok()) return placements.status();
  const auto count = static_cast<uint32_t>(placements->size());
  if (settings.devices.value_or(count) != count) {
    return absl::InvalidArgumentError(absl::StrCat(
        settings.topology, " has ", count, " of [[device]]: drop --devices ", *settings.devices));
  }
  settings.devices = count;
  settings.placements = *std::move(placements);
  return absl::OkStatus();
}

absl::Status FitToFabric(pmd::Settings& settings) {
  const absl::StatusOr<simulate::LiveScenario> scenario = simulate::LiveScenario::Read(settings);
  if (!scenario.ok()) return scenario.status();
  const auto ports = static_cast<uint32_t>(scenario->hosts().size());
  const uint32_t devices = settings.devices.value_or(1);
  const uint32_t hosts = settings.hosts.value_or(std::min(ports / devices, pmd::kMaxClusterHosts));
  if (hosts * devices != ports) {
    return absl::InvalidArgumentError(
        absl::StrCat(settings.fabric, " has ", ports,
                     " hosts, and each stands for one device: --hosts (at most ",
                     pmd::kMaxClusterHosts, ") times --devices must be ", ports));
  }
  settings.hosts = hosts;
  uint64_t rates = 0;
  uint32_t mtu = scenario->get().nic.mtu + roce::kMtuHeaderAllowance;
  for (const simulate::LiveScenario::Host& host : scenario->hosts()) {
    rates += host.rate;
    mtu = std::min(mtu, host.mtu);
  }
  settings.mtu = settings.mtu.value_or(mtu);
  const uint64_t slowdown =
      std::min<uint64_t>((rates - 1) / kRealBitsPerSecond + 1, pmd::kMaxFabricSlowdown);
  settings.fabric_slowdown = settings.fabric_slowdown.value_or(slowdown);
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadFiles(pmd::Settings& settings) {
  absl::Status status = settings.topology.empty() ? absl::OkStatus() : FitToTopology(settings);
  return status.ok() && !settings.fabric.empty() ? FitToFabric(settings) : status;
}

void PlaceDevices(pmd::Settings& settings) {
  if (!settings.hosts || !settings.placements.empty()) return;
  const uint32_t count = settings.devices.value_or(1);
  for (uint32_t device = 0; device < count; ++device) {
    settings.placements.push_back(UsualPlacement(device, count));
  }
}

}  // namespace uroce::cluster
