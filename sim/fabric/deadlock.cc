#include "sim/fabric/deadlock.h"

#include <algorithm>
#include <map>

namespace uroce::sim::fabric {
namespace {

// For each suspect edge, the bytes that wait for it, by the edge that they came over.
using Suspects = std::map<uint32_t, std::map<uint32_t, uint32_t>>;

Suspects FindSuspects(const Network& network, uint32_t priority, Picos now) {
  const std::vector<Port>& ports = network.ports();
  Suspects suspects;
  for (uint32_t edge = 0; edge < ports.size(); ++edge) {
    const Port& port = ports[edge];
    if (port.from_host || (port.paused & BitOf(priority)) == 0) continue;
    if (!network.intake(edge, priority).stopping) continue;
    // An earlier frame that resumes it may still be on its way.
    const Picos delay = ports[Reverse(edge)].delay;
    if (port.stopped_at[priority] + delay >= now) continue;
    auto& waiting = suspects[edge];
    for (const Frame* p = network.queue(edge, priority).first; p != nullptr; p = p->next) {
      waiting[p->ingress] += p->bytes;
    }
  }
  return suspects;
}

// Drops the edges that may yet resume if only the suspects stay paused. Returns whether any did.
bool Acquit(const Network& network, uint32_t priority, Suspects& suspects) {
  const std::vector<Port>& ports = network.ports();
  std::map<uint32_t, uint32_t> stuck_by_ingress;
  for (const auto& [edge, waiting] : suspects) {
    for (const auto& [ingress, bytes] : waiting) stuck_by_ingress[ingress] += bytes;
  }
  // Frames that leave free the headroom first.
  const auto left_of = [&](uint32_t ingress) {
    const uint32_t stuck = stuck_by_ingress[ingress];
    const uint32_t shared = std::min(stuck, network.intake(ingress, priority).shared_bytes);
    return Intake{.shared_bytes = shared, .headroom_bytes = stuck - shared};
  };
  std::map<uint32_t, uint64_t> used_by_switch;
  for (const auto& [ingress, bytes] : stuck_by_ingress) {
    used_by_switch[ports[ingress].to] += left_of(ingress).shared_bytes;
  }
  return std::erase_if(suspects, [&](const auto& suspect) {
           const Port& port = ports[suspect.first];
           return network.MayResume(port, left_of(suspect.first), used_by_switch[port.to]);
         }) != 0;
}

}  // namespace

std::optional<Deadlock> FindDeadlock(const Network& network, const Graph& graph, uint32_t priority,
                                     Picos now) {
  const std::vector<Port>& ports = network.ports();
  Suspects suspects = FindSuspects(network, priority, now);
  while (Acquit(network, priority, suspects)) continue;
  if (suspects.empty()) return std::nullopt;

  // Each edge that is left waits for another that is, so a walk comes round.
  std::map<uint32_t, uint32_t> waits_for;
  for (const auto& [edge, waiting] : suspects) {
    for (const auto& [ingress, bytes] : waiting) waits_for.emplace(ingress, edge);
  }
  uint32_t first = suspects.begin()->first;
  for (size_t step = 0; step < suspects.size(); ++step) first = waits_for.at(first);

  Deadlock deadlock{.priority = priority};
  std::vector<uint32_t> nodes;
  for (uint32_t edge = first; nodes.empty() || edge != first; edge = waits_for.at(edge)) {
    nodes.push_back(ports[edge].from);
    deadlock.time = std::max(deadlock.time, ports[edge].stopped_at[priority]);
  }
  std::rotate(nodes.begin(), std::min_element(nodes.begin(), nodes.end()), nodes.end());
  for (const uint32_t node : nodes) deadlock.cycle.push_back(graph.names()[node]);
  return deadlock;
}

}  // namespace uroce::sim::fabric
