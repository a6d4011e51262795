#include "tests/testbed/testbed.h"

#include "absl/strings/str_cat.h"
#include "roce/mix.h"
#include "sim/fabric/dispatch.h"

namespace uroce::sim {
namespace {

constexpr int kSlotBits = 18;

fabric::Scenario ScenarioFor(const TestbedConfig& config) {
  return {.seed = config.seed,
          .topology = {.rate = config.rate, .delay = config.delay / 2},
          .links = {{.from = "h0", .to = "s0", .fault = config.faults}},
          .nic = {.congestion = fabric::Congestion::kDcqcn, .check_data = true}};
}

fabric::Plan PlanWithoutFlows(const fabric::Scenario& scenario) {
  fabric::Plan plan;
  plan.graph.Build(scenario);
  plan.routing.Build(plan.graph, {});
  return plan;
}

// FNV-1a over words, which is enough to tell runs apart and costs little beside the ICRC.
uint64_t Digest(roce::Time time, roce::Bytes frame) {
  constexpr uint64_t kPrime = 0x100000001B3;
  uint64_t hash = time.time_since_epoch().count();
  size_t at = 0;
  for (; at + 4 <= frame.size(); at += 4) hash = (hash ^ roce::Load32(&frame[at])) * kPrime;
  for (; at < frame.size(); ++at) hash = (hash ^ frame[at]) * kPrime;
  return hash;
}

}  // namespace

Testbed::Testbed(const TestbedConfig& config, Tap tap)
    : ipv6_(config.ipv6),
      tap_(std::move(tap)),
      scenario_(ScenarioFor(config)),
      plan_(PlanWithoutFlows(scenario_)),
      events_(kSlotBits),
      network_(scenario_, plan_, events_),
      site_{scenario_, plan_, events_, network_} {
  for (const uint32_t host : {0, 1}) nics_.emplace_back(site_, host, memory_);
}

QpPlace Testbed::PlaceOn(uint32_t host) {
  const auto address = [this](uint32_t of) {
    return *roce::Gid::Parse(absl::StrCat(ipv6_ ? "2001:db8::" : "192.0.2.", of + 1));
  };
  roce::Path path = nics_[host].PathTo(1 - host, /*priority=*/0);
  path.envelope.source = address(host);
  path.envelope.destination = address(1 - host);
  return {nics_[host].adapter(), nics_[host].NewQpNumber(), path};
}

bool Testbed::Step() {
  for (fabric::Nic& nic : nics_) {
    // A live device sends in bursts, and finds its link full in the middle of one.
    nic.adapter().Transmit();
    nic.Pump();
  }
  while (!events_.upcoming().empty() || events_.Advance()) {
    const fabric::Event event = events_.Pop();
    fabric::Dispatch(site_, *this, event, [] {});
    if (event.kind == fabric::EventKind::kAtHost || event.kind == fabric::EventKind::kHostTimer) {
      for (fabric::Nic& nic : nics_) nic.SetClock();
      return true;
    }
  }
  return false;
}

bool Testbed::RunUntilQuiet(roce::Duration limit) {
  for (const roce::Time deadline = now() + limit; now() < deadline;) {
    if (!Step()) return true;
  }
  return false;
}

void Testbed::OnArrival(uint32_t host, fabric::Frame* frame) {
  const roce::Bytes whole = frame->UnpackWhole(site_.incoming);
  if (tap_) tap_(now(), whole);
  trace_hash_ = roce::Mix(trace_hash_ ^ Digest(now(), whole));
  nics_[host].Receive(frame);
}

}  // namespace uroce::sim
