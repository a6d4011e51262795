#pragma once

#include <set>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "faults/language.h"
#include "pmd/cluster/keeper.h"
#include "pmd/net/netlink.h"

namespace uroce::pmd {

// The kernel's network between a cluster's hosts, which carries all but RoCE. Each rail is a
// bridge, with a veth to each host.
//
// Every host has a permanent neighbour entry for every other. The machine's namespaces share one
// limit on the entries that ARP makes, which 33 hosts would reach.
class Rails {
 public:
  Rails(const Settings& settings, Keeper& keeper);

  absl::Status Build(Keeper& keeper, uint32_t mtu);
  // Takes away the carrier, and cuts the paths, that these faults take from RoCE.
  void Apply(const faults::Faults& in_force);

 private:
  using Port = std::pair<uint32_t, uint32_t>;             // A host and a rail.
  using Path = std::tuple<uint32_t, uint32_t, uint32_t>;  // From a host, to a host, on a rail.

  int Plug(Port port, int network, uint32_t mtu);
  int SetCarrier(Port port, bool present);
  int SetPath(const Path& path, bool open);
  void AddEffects(const faults::Fault& fault, std::set<Port>& down, std::set<Path>& cut) const;

  const uint32_t rails_;
  Netlink switches_;
  std::vector<Netlink> hosts_;
  std::set<Port> down_;
  std::set<Path> cut_;
};

}  // namespace uroce::pmd
