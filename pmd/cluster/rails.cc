#include "pmd/cluster/rails.h"

#include <linux/veth.h>
#include <net/if.h>

#include "absl/strings/str_cat.h"
#include "faults/injector.h"
#include "pmd/net/kernel_tables.h"

namespace uroce::pmd {
namespace {

constexpr uint16_t kCreate = NLM_F_CREATE | NLM_F_EXCL;

// Indexes are chosen here, so that none has to be looked up.
uint32_t BridgeIndex(uint32_t rail) { return 1000 + rail; }
uint32_t PortIndex(uint32_t host, uint32_t rail) { return 2000 + host * kMaxDevices + rail; }

ifinfomsg LinkHeader(uint32_t index, bool up) {
  return {.ifi_index = static_cast<int>(index),
          .ifi_flags = up ? unsigned{IFF_UP} : 0U,
          .ifi_change = IFF_UP};
}

// Calls `change(item, now there)` for each item that is in only one of the sets.
template <typename Item, typename Change>
void MoveTo(std::set<Item>& old, std::set<Item> wanted, Change change) {
  std::vector<Item> differing;
  std::ranges::set_symmetric_difference(old, wanted, std::back_inserter(differing));
  for (const Item& item : differing) change(item, wanted.contains(item));
  old = std::move(wanted);
}

// Whether it names nothing that only RoCE has.
bool ConcernsAllTraffic(const faults::FaultLimits& limits) {
  return limits.processes.empty() && limits.qps.empty() && limits.classes.none() &&
         limits.packets.empty() && limits.retries.empty();
}

}  // namespace

Rails::Rails(const Settings& settings, Keeper& keeper)
    : rails_(settings.devices.value_or(1)), switches_(keeper.TakeSwitchRoom()) {
  for (Keeper::Host& host : keeper.hosts()) hosts_.emplace_back(std::move(host.netlink));
}

absl::Status Rails::Build(Keeper& keeper, uint32_t mtu) {
  for (uint32_t rail = 0; rail < rails_; ++rail) {
    NetlinkRequest bridge(RTM_NEWLINK, kCreate, LinkHeader(BridgeIndex(rail), true));
    bridge.AddText(IFLA_IFNAME, absl::StrCat("rail", rail));
    bridge.Nest(IFLA_LINKINFO, [&] { bridge.AddText(IFLA_INFO_KIND, "bridge"); });
    if (const int error = switches_.Ask(bridge)) return NamespacesRefused("make a bridge", error);
  }
  for (uint32_t host = 0; host < hosts_.size(); ++host) {
    int error = hosts_[host].Ask({RTM_SETLINK, 0, LinkHeader(LoopbackInterface().index, true)});
    for (uint32_t rail = 0; rail < rails_ && error == 0; ++rail) {
      error = Plug({host, rail}, keeper.hosts()[host].network.get(), mtu);
    }
    if (error != 0) return NamespacesRefused("make a veth interface", error);
  }
  return absl::OkStatus();
}

int Rails::Plug(Port port, int network, uint32_t mtu) {
  const uint32_t host = port.first;
  const uint32_t rail = port.second;
  const uint32_t index = RailInterfaceIndex(rail);
  NetlinkRequest veth(RTM_NEWLINK, kCreate, LinkHeader(PortIndex(host, rail), true));
  veth.AddText(IFLA_IFNAME, absl::StrCat(HostName(host), "-", RailInterface(rail)));
  veth.AddNumber(IFLA_MTU, mtu);
  veth.AddNumber(IFLA_MASTER, BridgeIndex(rail));
  const auto add_peer = [&] {
    const ifinfomsg header = LinkHeader(index, false);
    const roce::Mac mac = HostMac(host, rail);
    veth.Append(&header, sizeof header);
    veth.AddText(IFLA_IFNAME, RailInterface(rail));
    veth.AddNumber(IFLA_MTU, mtu);
    veth.AddNumber(IFLA_NET_NS_FD, network);
    veth.Add(IFLA_ADDRESS, mac.data(), mac.size());
  };
  veth.Nest(IFLA_LINKINFO, [&] {
    veth.AddText(IFLA_INFO_KIND, "veth");
    veth.Nest(IFLA_INFO_DATA, [&] { veth.Nest(VETH_INFO_PEER, add_peer); });
  });
  NetlinkRequest address(
      RTM_NEWADDR, kCreate,
      ifaddrmsg{.ifa_family = AF_INET, .ifa_prefixlen = kRailPrefixBits, .ifa_index = index});
  address.AddAddress(IFA_LOCAL, HostAddress(host, rail));

  int error = switches_.Ask(veth);
  if (error == 0) error = hosts_[host].Ask(address);
  if (error == 0) error = hosts_[host].Ask({RTM_SETLINK, 0, LinkHeader(index, true)});
  for (uint32_t peer = 0; peer < hosts_.size() && error == 0; ++peer) {
    if (peer != host) error = SetPath({host, peer, rail}, true);
  }
  return error;
}

int Rails::SetCarrier(Port port, bool present) {
  return switches_.Ask({RTM_SETLINK, 0, LinkHeader(PortIndex(port.first, port.second), present)});
}

// What is sent to a MAC that nobody has vanishes without an error, as it does in a real partition.
int Rails::SetPath(const Path& path, bool open) {
  const auto [from, to, rail] = path;
  const roce::Mac mac = HostMac(open ? to : kMaxClusterHosts, rail);
  NetlinkRequest neighbour(RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_REPLACE,
                           ndmsg{.ndm_family = AF_INET,
                                 .ndm_ifindex = static_cast<int>(RailInterfaceIndex(rail)),
                                 .ndm_state = NUD_PERMANENT});
  neighbour.AddAddress(NDA_DST, HostAddress(to, rail));
  neighbour.Add(NDA_LLADDR, mac.data(), mac.size());
  return hosts_[from].Ask(neighbour);
}

void Rails::AddEffects(const faults::Fault& fault, std::set<Port>& down,
                       std::set<Path>& cut) const {
  using enum faults::FaultKind;
  const faults::FaultLimits& limits = fault.limits;
  const bool partitions = fault.kind == kPartition && ConcernsAllTraffic(limits);
  const auto inside = [&limits](uint32_t host, uint32_t rail) {
    return faults::IsInside(limits, {.device = rail, .cluster_host = host + 1},
                            HostAddress(host, rail));
  };
  for (uint32_t rail = 0; rail < rails_; ++rail) {
    for (uint32_t host = 0; host < hosts_.size(); ++host) {
      if (!inside(host, rail)) continue;
      if (fault.kind == kLinkDown || fault.kind == kPowerOff) down.emplace(host, rail);
      for (uint32_t peer = 0; partitions && peer < hosts_.size(); ++peer) {
        if (peer == host || (limits.NamesAnEnd() && inside(peer, rail))) continue;
        if (limits.direction != faults::Direction::kRx) cut.emplace(host, peer, rail);
        if (limits.direction != faults::Direction::kTx) cut.emplace(peer, host, rail);
      }
    }
  }
}

void Rails::Apply(const faults::Faults& in_force) {
  std::set<Port> down;
  std::set<Path> cut;
  for (const faults::Fault& fault : in_force) AddEffects(fault, down, cut);
  MoveTo(down_, std::move(down), [this](Port port, bool is_down) { SetCarrier(port, !is_down); });
  MoveTo(cut_, std::move(cut), [this](const Path& path, bool is_cut) { SetPath(path, !is_cut); });
}

}  // namespace uroce::pmd
