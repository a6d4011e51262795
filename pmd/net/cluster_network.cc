#include "pmd/net/cluster_network.h"

#include <cerrno>

#include "pmd/net/dpdk.h"
#include "pmd/net/kernel_tables.h"

namespace uroce::pmd {
namespace {

class HostView final : public Network {
 public:
  HostView(Network& cluster, uint32_t host)
      : cluster_(cluster), count_(cluster.devices_per_host()), first_(host * count_) {
    NoteChange();
    cluster.OnDevicesChanged([this] { NoteChange(); });
  }

  std::span<const DeviceState> devices() const override {
    return cluster_.devices().subspan(first_, count_);
  }

  std::optional<uint32_t> OwnerOf(const roce::Gid& address) const override {
    const std::optional<uint32_t> owner = cluster_.OwnerOf(address);
    if (!owner || *owner - first_ >= count_) return std::nullopt;
    return *owner - first_;
  }

  // As the host's kernel would, it chooses the device on the destination's subnet.
  void Resolve(const RouteQuery& query, RouteCallback done) override {
    const uint32_t rail = cluster_.OwnerOf(query.destination).value_or(0) % count_;
    RouteQuery whole = query;
    whole.device = first_ + query.device.value_or(OwnerOf(query.source).value_or(rail));
    cluster_.Resolve(whole, [&](int error, Route route) {
      route.device -= first_;
      done(error, route);
    });
  }

  void Transmit(std::span<rte_mbuf*> frames) override { cluster_.Transmit(frames); }

 private:
  void NoteChange() {
    if (std::ranges::equal(devices(), announced_)) return;
    announced_.assign(devices().begin(), devices().end());
    AnnounceChange();
  }

  Network& cluster_;
  const uint32_t count_;
  const uint32_t first_;
  std::vector<DeviceState> announced_;
};

}  // namespace

ClusterNetwork::ClusterNetwork(const Settings& settings) : hosts_(settings.hosts.value_or(1)) {
  std::vector<DeviceState> states;
  for (uint32_t host = 0; host < hosts_; ++host) {
    for (uint32_t rail = 0; rail < settings.devices.value_or(1); ++rail) {
      const Interface interface { .index = RailInterfaceIndex(rail), .name = RailInterface(rail) };
      DeviceState device{.mac = HostMac(host, rail),
                         .link_up = true,
                         .ethernet_mtu = settings.mtu.value_or(kLocalEthernetMtu)};
      if (rail < settings.placements.size()) {
        device.link_bits_per_second = settings.placements[rail].bits_per_second;
      }
      device.gids[0] = interface.EntryFor(roce::Gid::LinkLocalOf(device.mac));
      device.gids[1] = interface.EntryFor(HostAddress(host, rail));
      for (const uint32_t slot : {0, 1}) {
        owners_[device.gids[slot].gid] = static_cast<uint32_t>(states.size());
      }
      states.push_back(device);
    }
  }
  Publish(states);
  for (uint32_t host = 0; host < hosts_; ++host) {
    views_.push_back(std::make_unique<HostView>(*this, host));
  }
}

std::optional<uint32_t> ClusterNetwork::OwnerOf(const roce::Gid& address) const {
  const auto found = owners_.find(address);
  return found != owners_.end() ? std::optional(found->second) : std::nullopt;
}

void ClusterNetwork::ResolveRemote(const RouteQuery& query, RouteCallback done) {
  const roce::Gid& to = query.destination;
  const uint32_t rail = (to.ipv4() - HostAddress(0, 0).ipv4() + 1) >> (32 - kRailPrefixBits);
  const bool on_link = to.IsLinkLocal() || (to.IsIpv4() && rail < devices_per_host());
  done(on_link ? ETIMEDOUT : ENETUNREACH, {});
}

void ClusterNetwork::Transmit(std::span<rte_mbuf*> frames) { FreeFrames(frames); }

}  // namespace uroce::pmd
