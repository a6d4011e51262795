#include "pmd/net/network.h"

#include "pmd/ipc/control/explanations.h"
#include "pmd/net/cluster_network.h"
#include "pmd/net/interface_network.h"
#include "pmd/net/local_network.h"
#include "pmd/net/owned_network.h"
#include "pmd/net/port_set.h"
#include "pmd/net/udp_network.h"

namespace uroce::pmd {

void Network::Note(const roce::Explanation& line) const {
  if (on_note_) on_note_(Pack(line));
}

void Network::ReportBadIcrc(const roce::Gid& source) {
  if (std::exchange(explained_bad_icrc_, true)) return;
  Note({"bad-icrc",
        "a packet from " + source.ToString() +
            " has a wrong ICRC. Unless it was damaged, NAT has changed its addresses or ports, "
            "which RoCE cannot cross; route between the peers, or give containers one network or "
            "the host's (--network host)",
        {{"source", source.ToString()}}});
}

namespace {

absl::StatusOr<std::unique_ptr<Network>> OpenPort(const Settings& settings, EventLoop& loop,
                                                  FramePool& pool, roce::Counters& counters) {
  if (settings.hosts) return std::make_unique<ClusterNetwork>(settings);
  if (!settings.HasWire()) return std::make_unique<LocalNetwork>(settings, loop);
  if (settings.devices.value_or(1) > 1 || settings.iface.size() > 1) {
    return PortSet::Open(settings,
                         [&](const Settings& one) { return OpenPort(one, loop, pool, counters); });
  }
  if (!settings.iface.empty()) return InterfaceNetwork::Open(settings, loop, pool, counters);
  if (!settings.dpdk.empty() || !settings.socket.empty())
    return OwnedNetwork::Open(settings, loop, pool, counters);
  return UdpNetwork::Open(settings, loop, pool, counters);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Network>> OpenNetwork(const Settings& settings, EventLoop& loop,
                                                     FramePool& pool, roce::Counters& counters) {
  absl::StatusOr<std::unique_ptr<Network>> network = OpenPort(settings, loop, pool, counters);
  if (network.ok()) (*network)->Imitate(settings.nic);
  return network;
}

}  // namespace uroce::pmd
