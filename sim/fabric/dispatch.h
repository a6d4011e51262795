#pragma once

#include "sim/fabric/nic.h"

namespace uroce::sim::fabric {

// Handles an event of the links, switches or NICs. `hosts` are the programs that use the fabric,
// with OnArrival(), OnHostTimer() and Pump() for each host. `otherwise` is called for their own
// events, and for a kRenewPause after which the pause goes on.
template <typename Hosts, typename Otherwise>
void Dispatch(Site& site, Hosts& hosts, const Event& event, Otherwise otherwise) {
  Network& network = site.network;
  const uint32_t target = event.target;
  switch (event.kind) {
    case EventKind::kAtSwitch:
      return network.OnArrival(target, event.frame);
    case EventKind::kAtHost:
      return hosts.OnArrival(target, event.frame);
    case EventKind::kPortIdle:
      network.ports()[target].awaits_idle = false;
      return network.Serve(target);
    case EventKind::kHostIdle:
      network.ports()[site.plan.graph.Uplink(target)].awaits_idle = false;
      return hosts.Pump(target);
    case EventKind::kPause:
    case EventKind::kResume: {
      const Port& port = network.ports()[event.edge()];
      if (port.from_host) site.counters.Add(roce::Counter::kPauseFramesReceived);
      network.OnPauseFrame(event.edge(), event.priority(), event.kind == EventKind::kPause);
      return port.from_host ? hosts.Pump(port.from) : network.Serve(event.edge());
    }
    case EventKind::kRenewPause:
      if (network.OnRenewPause(event.edge(), event.priority())) otherwise();
      return;
    case EventKind::kHostTimer:
      return hosts.OnHostTimer(target);
    case EventKind::kManagerTimer:
    case EventKind::kFlowsDue:
      return otherwise();
  }
}

}  // namespace uroce::sim::fabric
