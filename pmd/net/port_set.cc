#include "pmd/net/port_set.h"

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/control/explanations.h"
#include "pmd/net/dpdk.h"

namespace uroce::pmd {
namespace {

// Only such an address can make a device reachable by itself.
bool IsRoutable(const roce::Gid& gid) {
  return !gid.IsZero() && !gid.IsLinkLocal() && !IsIpv4Loopback(gid) && gid != kIpv6Loopback;
}

// For the GUID and the link-local GID of a port's later devices. Frames have the port's own MAC.
roce::Mac OwnMacOf(const DeviceState& port, uint32_t place) {
  roce::Mac mac = port.first_mac == roce::Mac{} ? port.mac : port.first_mac;
  mac[0] ^= static_cast<uint8_t>(place << 2);
  return mac;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Network>> PortSet::Open(const Settings& settings,
                                                       const Opener& open) {
  const auto count = static_cast<uint32_t>(std::max<size_t>(settings.iface.size(), 1));
  Ports ports;
  for (uint32_t index = 0; index < count; ++index) {
    Settings one = settings;
    one.devices.reset();
    if (!settings.iface.empty()) one.iface = {settings.iface[index]};
    absl::StatusOr<std::unique_ptr<Network>> port = open(one);
    if (!port.ok()) return port.status();
    ports.push_back(*std::move(port));
  }
  const uint32_t each = settings.devices.value_or(count) / count;
  auto set = std::make_unique<PortSet>(std::move(ports), each);
  for (uint32_t device = 0; device < count * each; ++device) {
    if (device % each == 0 ||
        std::ranges::any_of(set->devices()[device].gids, IsRoutable, &GidEntry::gid))
      continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "each device of a port needs an address of its own, and none is left for uroce", device,
        ": add one with ", settings.ips.empty() ? "`ip address add`" : "--ip",
        ", or lower --devices"));
  }
  return set;
}

PortSet::PortSet(Ports ports, uint32_t devices_per_port)
    : ports_(std::move(ports)),
      devices_per_port_(devices_per_port),
      states_(ports_.size() * devices_per_port) {
  for (const auto& port : ports_) {
    port->OnDevicesChanged([this] { Refresh(); });
    port->OnNeighboursChanged([this] { AnnounceNeighbours(); });
    port->OnNote([this](const std::string& packed) {
      for (const roce::Explanation& line : UnpackExplanations(packed)) Note(line);
    });
  }
  Refresh();
}

// An address stays with its device. A new one goes to the device that has the fewest of its family.
std::vector<std::vector<GidEntry>> PortSet::Deal(uint32_t port) const {
  const DeviceState& whole = ports_[port]->devices().front();
  const std::span<const DeviceState> before =
      std::span(states_).subspan(size_t{port} * devices_per_port_, devices_per_port_);
  std::vector<std::vector<GidEntry>> hands(devices_per_port_);
  for (uint32_t place = 1; place < devices_per_port_ && !whole.removed; ++place) {
    hands[place].push_back(whole.gids[0]);
    hands[place].back().gid = roce::Gid::LinkLocalOf(OwnMacOf(whole, place));
  }
  std::vector<GidEntry> later;
  for (const GidEntry& entry : whole.gids) {
    const auto holder = std::ranges::find_if(
        before, [&](const DeviceState& device) { return device.FindGid(entry.gid).has_value(); });
    if (holder != before.end()) {
      hands[holder - before.begin()].push_back(entry);
    } else if (!entry.gid.IsZero()) {
      later.push_back(entry);
    }
  }
  for (const GidEntry& entry : later) {
    const auto held = [&entry](const std::vector<GidEntry>& hand) {
      return std::ranges::count_if(hand, [&entry](const GidEntry& other) {
        return IsRoutable(other.gid) && other.gid.IsIpv4() == entry.gid.IsIpv4();
      });
    };
    (IsRoutable(entry.gid) ? *std::ranges::min_element(hands, {}, held) : hands[0])
        .push_back(entry);
  }
  return hands;
}

// Processes know of only one MTU, and lose their devices all at once. So the devices have the least
// MTU, and one whose interface has gone is only down for as long as another's is left.
void PortSet::Refresh() {
  uint32_t mtu = UINT32_MAX;
  bool all_removed = true;
  for (const auto& port : ports_) {
    mtu = std::min(mtu, port->devices().front().ethernet_mtu);
    all_removed = all_removed && port->devices().front().removed;
  }
  for (uint32_t port = 0; port < ports_.size(); ++port) {
    const DeviceState& whole = ports_[port]->devices().front();
    const std::vector<std::vector<GidEntry>> hands = Deal(port);
    for (uint32_t place = 0; place < devices_per_port_; ++place) {
      const uint32_t device = port * devices_per_port_ + place;
      DeviceState& state = states_[device];
      state.mac = whole.mac;
      state.first_mac = OwnMacOf(whole, place);
      state.link_up = whole.link_up;
      state.removed = all_removed;
      state.ethernet_mtu = mtu;
      AssignGids(state, hands[place], GidsInUse(device));
    }
  }
  Publish(states_);
}

// Only a port knows the VLAN of a multicast route.
void PortSet::Resolve(const RouteQuery& query, RouteCallback done) {
  if (query.destination.IsMulticast()) return ResolveRemote(query, std::move(done));
  DeviceSet::Resolve(query, std::move(done));
}

void PortSet::ResolveRemote(const RouteQuery& query, RouteCallback done) {
  std::optional<uint32_t> device = query.device ? query.device : OwnerOf(query.source);
  RouteQuery asked{{}, query.source, query.destination, query.scope};
  if (device && asked.source.IsZero() && devices_per_port_ > 1) {
    const std::optional<uint32_t> slot = ChooseGid(devices()[*device], query.destination);
    if (!slot) return done(ENETUNREACH, {});
    asked.source = devices()[*device].gids[*slot].gid;
  }
  // Otherwise it is the port that the kernel's route leaves by.
  for (uint32_t first = 0; !device && first < states_.size(); first += devices_per_port_) {
    const bool leads_there = query.destination.IsLinkLocal()
                                 ? states_[first].gids[0].interface_index == query.scope
                                 : !PortOf(first).ReachesElsewhere(query.destination);
    if (leads_there) device = first;
  }
  const uint32_t first = device.value_or(0) / devices_per_port_ * devices_per_port_;
  PortOf(first).Resolve(asked, [this, first, done = std::move(done)](int error, Route route) {
    for (route.device = first; error == 0 && route.device < first + devices_per_port_;
         ++route.device) {
      const DeviceState& state = devices()[route.device];
      const std::optional<uint32_t> slot = state.FindGid(route.envelope.source);
      if (!slot) continue;
      route.gid_index = state.IndexOfSlot(*slot);
      route.ethernet_mtu = std::min(route.ethernet_mtu, state.ethernet_mtu);
      return done(0, route);
    }
    done(error != 0 ? error : EADDRNOTAVAIL, {});
  });
}

bool PortSet::HasElsewhere(const roce::Gid& address) {
  return ports_.front()->HasElsewhere(address);
}

bool PortSet::ReachesElsewhere(const roce::Gid& address) {
  return std::ranges::all_of(ports_,
                             [&](const auto& port) { return port->ReachesElsewhere(address); });
}

Route PortSet::OnPort(Route route) const {
  route.gid_index =
      PortOf(route.device).devices().front().FindGid(route.envelope.source).value_or(0);
  route.device = 0;
  return route;
}

uint8_t PortSet::ServiceLevelFor(const Route& route, uint8_t tos) {
  return PortOf(route.device).ServiceLevelFor(OnPort(route), tos);
}

std::optional<roce::Mac> PortSet::NeighbourAtEndOf(const Route& route) {
  return PortOf(route.device).NeighbourAtEndOf(OnPort(route));
}

bool PortSet::Receive(FrameSink take) {
  bool any = false;
  for (const auto& port : ports_) any |= port->Receive(take);
  return any;
}

uint32_t PortSet::PortFor(roce::Bytes frame) const {
  roce::Packet packet;
  if (ports_.size() == 1 || roce::ParseFrame(frame, packet) != roce::ParseResult::kOk) return 0;
  return OwnerOf(packet.envelope.source).value_or(0) / devices_per_port_;
}

void PortSet::Transmit(std::span<rte_mbuf*> frames) {
  while (!frames.empty()) {
    const uint32_t port = PortFor(BytesOf(frames.front()));
    size_t count = 1;
    while (count < frames.size() && PortFor(BytesOf(frames[count])) == port) ++count;
    ports_[port]->Transmit(frames.first(count));
    frames = frames.subspan(count);
  }
}

bool PortSet::Backlogged() const {
  return std::ranges::any_of(ports_, [](const auto& port) { return port->Backlogged(); });
}

bool PortSet::BackloggedFor(roce::Bytes frame) const {
  return ports_[PortFor(frame)]->Backlogged();
}

// A process has a socket for only one interface, so with several all frames go by way of the
// engine.
PortFacts PortSet::Facts() const {
  const PortFacts facts = ports_.front()->Facts();
  return ports_.size() == 1 ? facts : PortFacts{.receive_buffer_bytes = facts.receive_buffer_bytes};
}

void PortSet::ReportPausesIn(PauseRecords& records) {
  for (const auto& port : ports_) port->ReportPausesIn(records);
}

// The ports are all of one kind.
std::optional<roce::Duration> PortSet::PollInterval() const {
  return ports_.front()->PollInterval();
}

int PortSet::JoinGroup(const roce::Gid& group) {
  for (const auto& port : ports_) {
    const int error = port->devices().front().removed ? 0 : port->JoinGroup(group);
    if (error == 0) continue;
    LeaveGroup(group);
    return error;
  }
  return 0;
}

void PortSet::LeaveGroup(const roce::Gid& group) {
  for (const auto& port : ports_) port->LeaveGroup(group);
}

}  // namespace uroce::pmd
