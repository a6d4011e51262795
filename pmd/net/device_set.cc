#include "pmd/net/device_set.h"

#include <algorithm>
#include <cerrno>

namespace uroce::pmd {

using roce::Gid;

void AssignGids(DeviceState& device, std::span<const GidEntry> wanted, GidSlots in_use) {
  for (GidEntry& slot : device.gids) {
    const auto kept = std::find_if(wanted.begin(), wanted.end(), [&slot](const GidEntry& entry) {
      return entry.gid == slot.gid;
    });
    slot = kept == wanted.end() ? GidEntry{} : *kept;
  }
  const auto is_free = [&](uint32_t slot) {
    return device.gids[slot].gid.IsZero() && (slot == 0 || (in_use >> slot & 1) == 0);
  };
  uint32_t slot = 0;
  for (const GidEntry& entry : wanted) {
    while (slot < kGidTableLength && !is_free(slot)) ++slot;
    if (slot == kGidTableLength) return;
    if (!device.FindGid(entry.gid)) device.gids[slot] = entry;
  }
}

std::optional<uint32_t> ChooseGid(const DeviceState& device, const Gid& destination) {
  if (const auto same = device.FindGid(destination)) return same;
  std::optional<uint32_t> other_scope;
  for (uint32_t index = 0; index < device.gids.size(); ++index) {
    const Gid& gid = device.gids[index].gid;
    if (gid.IsZero() || gid.IsIpv4() != destination.IsIpv4()) continue;
    if (gid.IsLinkLocal() == destination.IsLinkLocal() && gid != kIpv6Loopback) return index;
    if (!other_scope) other_scope = index;
  }
  return other_scope;
}

std::optional<uint32_t> DeviceSet::OwnerOf(const Gid& address) const {
  for (uint32_t device = 0; device < devices_.size(); ++device) {
    if (devices_[device].FindGid(address)) return device;
  }
  return std::nullopt;
}

int DeviceSet::Check(const RouteQuery& query) const {
  const uint32_t device = query.device.value_or(0);
  if (device >= devices_.size() || devices_[device].removed) return ENODEV;
  if (query.source.IsZero()) return 0;
  const std::optional<uint32_t> owner = DeviceSet::OwnerOf(query.source);
  if (!owner || owner != query.device.value_or(*owner)) return EADDRNOTAVAIL;
  return query.source.IsIpv4() == query.destination.IsIpv4() ? 0 : EINVAL;
}

void DeviceSet::Resolve(const RouteQuery& query, RouteCallback done) {
  if (const int error = Check(query)) return done(error, {});
  if (query.destination.IsZero()) return done(ENETUNREACH, {});
  const std::optional<uint32_t> owner = OwnerOf(query.destination);
  if (!owner && !query.destination.IsMulticast()) return ResolveRemote(query, std::move(done));

  const uint32_t device = query.device.value_or(OwnerOf(query.source).value_or(owner.value_or(0)));
  const std::optional<uint32_t> gid_index = query.source.IsZero()
                                                ? ChooseGid(devices_[device], query.destination)
                                                : devices_[device].FindGid(query.source);
  if (!gid_index) return done(ENETUNREACH, {});
  Route route = RouteFrom(device, *gid_index, query.destination);
  route.local = owner.has_value();
  route.envelope.destination_mac =
      owner ? devices_[*owner].mac : roce::MulticastMacOf(query.destination);
  done(0, route);
}

void DeviceSet::Imitate(const Profile& profile) {
  profile_ = profile;
  Show();
}

void DeviceSet::ForceLinksDown(const std::set<uint32_t>& devices) {
  forced_down_ = devices;
  Show();
}

void DeviceSet::Publish(std::span<const DeviceState> states) {
  if (!published_.empty() && published_.front().removed) return;
  published_.assign(states.begin(), states.end());
  Show();
}

void DeviceSet::Remove() {
  DeviceState& device = published_.front();
  device.removed = true;
  device.link_up = false;
  device.gids = {};
  Show();
}

void DeviceSet::Show() {
  std::vector<DeviceState> devices = published_;
  for (uint32_t index = 0; index < devices.size(); ++index) {
    DeviceState& device = devices[index];
    if (forced_down_.contains(index)) device.link_up = false;
    device.max_mtu = profile_.max_mtu;
    device.roce_v1 = profile_.roce_v1;
    if (device.link_bits_per_second == 0)
      device.link_bits_per_second = profile_.link_bits_per_second;
  }
  if (devices == devices_) return;
  // Copied in place, so that the span that devices() gave stays valid.
  devices_.resize(devices.size());
  std::copy(devices.begin(), devices.end(), devices_.begin());
  AnnounceChange();
}

Route DeviceSet::RouteFrom(uint32_t device, uint32_t slot, const Gid& destination) const {
  const DeviceState& state = devices_[device];
  const GidEntry& source = state.gids[slot];
  return {.device = device,
          .gid_index = state.IndexOfSlot(slot),
          .envelope = {.source = source.gid,
                       .destination = destination,
                       .source_mac = state.mac,
                       .vlan = VlanOf(source)},
          .ethernet_mtu = state.ethernet_mtu};
}

}  // namespace uroce::pmd
