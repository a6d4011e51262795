#include "pmd/engine/verbs_service.h"

#include "pmd/ipc/os/clock.h"

namespace uroce::pmd {
namespace {

constexpr size_t kKiB = 1024;
constexpr size_t kUplinkBytes = 512 * kKiB;
// Nothing holds the wire back, so its frames need more room to wait in.
constexpr size_t kLocalDownlinkBytes = 2048 * kKiB;
constexpr size_t kWireDownlinkBytes = 8192 * kKiB;

// A process's first links are large for speed, and later ones small, so that many processes can
// all talk to each other. Past the last, it uses its uplink.
constexpr uint32_t kLargeLinks = 8;
constexpr size_t kLargeLinkBytes = 512 * kKiB;
constexpr size_t kSmallLinkBytes = 128 * kKiB;
constexpr uint32_t kMaxLinks = 256;

}  // namespace

template <typename Request>
void VerbsService::Handle(void (VerbsService::*handler)(Process&, Connection&, const Request&)) {
  server_.Handle<Request>(
      [this, handler](Connection& connection, const Request& request, Message&) {
        Process* process = processes_.Find(connection.id());
        if (process == nullptr) return connection.Refuse(EPROTO);
        if constexpr (requires { request.device; }) {
          if (request.device >= network_.devices().size()) return connection.Refuse(ENODEV);
        }
        (this->*handler)(*process, connection, request);
      });
}

VerbsService::VerbsService(const Settings& settings, EventLoop& loop, ControlServer& server,
                           Network& network, ProcessTable& processes, QpTable& qps,
                           MulticastGroups& groups, SwitchFaults& faults, Inlets& inlets,
                           DirectLinks& direct_links)
    : settings_(settings),
      loop_(loop),
      server_(server),
      network_(network),
      processes_(processes),
      qps_(qps),
      groups_(groups),
      faults_(faults),
      inlets_(inlets),
      direct_links_(direct_links) {
  server_.Handle<Attach>([this](Connection& connection, auto&&...) { OnAttach(connection); });
  Handle(&VerbsService::OnQueryDevice);
  Handle(&VerbsService::OnAllocateQp);
  Handle(&VerbsService::OnReleaseQp);
  Handle(&VerbsService::OnSetRetryPeriod);
  Handle(&VerbsService::OnResolvePath);
  Handle(&VerbsService::OnLocateQp);
  Handle(&VerbsService::OnOpenLink);
  Handle(&VerbsService::OnSetMembership);
  network_.OnDevicesChanged([this] { AnnounceDevices(); });
}

void VerbsService::OnAttach(Connection& connection) {
  const ProcessId id = connection.id();
  if (processes_.Find(id) != nullptr) return connection.Refuse(EPROTO);
  const Descriptor uplink_file = CreateRingFile(kUplinkBytes);
  const Descriptor downlink_file =
      CreateRingFile(settings_.HasWire() ? kWireDownlinkBytes : kLocalDownlinkBytes);
  RingReader uplink(uplink_file);
  RingWriter downlink(downlink_file);
  auto [notices, their_notices] = Channel::Pair();
  if (!uplink.valid() || !downlink.valid() || !notices.valid()) return connection.Refuse(ENOMEM);
  Process* process = processes_.Add(id, connection.pid());
  if (process == nullptr) return connection.Refuse(EUSERS);

  process->downlink = std::move(downlink);
  // A process never writes to this socket, so it is readable only once the process is done with it.
  process->notices = std::make_unique<Connection>(
      loop_, std::move(notices), id, connection.pid(), [this, process] {
        Message unread;
        if (process->notices->Receive(unread) != EAGAIN) {
          server_.Close(process->id);
        }
      });
  inlets_.Add(std::move(uplink), id, kEngineId);
  const int files[Attach::kFileCount] = {processes_.board_fd(),         process->bell.fd(),
                                         processes_.engine_bell().fd(), uplink_file.get(),
                                         downlink_file.get(),           their_notices.fd()};
  connection.Reply(
      Attach::Reply{.id = id,
                    .slot = process->slot,
                    .devices = static_cast<uint32_t>(network_.devices().size()),
                    .real_timeouts = settings_.real_timeouts,
                    .may_lose_frames = settings_.HasWire() || !settings_.faults.empty(),
                    .bypasses_engine = settings_.BypassesEngine() && !settings_.HasWire()},
      Serialize(settings_), files);
}

void VerbsService::Detach(ProcessId id) {
  groups_.LeaveAll(id);
  qps_.CloseAllOf(id, Now());
  ExpireClosedQps();
  processes_.Remove(id);
  for (const auto& [other_id, other] : processes_.all()) other.Notify(PeerGone{id});
}

void VerbsService::OnQueryDevice(Process& /*process*/, Connection& connection,
                                 const QueryDevice& request) {
  connection.Reply(network_.devices()[request.device]);
}

void VerbsService::OnAllocateQp(Process& process, Connection& connection,
                                const AllocateQp& request) {
  const uint32_t qp = qps_.Allocate(process.id, request.device);
  qp != 0 ? connection.Reply(qp) : connection.Refuse(ENOMEM);
}

void VerbsService::OnReleaseQp(Process& process, Connection& connection, const ReleaseQp& request) {
  if (qps_.FindOwned(request.qp, process.id) == nullptr) return connection.Refuse(ENOENT);
  qps_.Close(request.qp, Now());
  ExpireClosedQps();
  connection.Reply();
}

void VerbsService::OnSetRetryPeriod(Process& process, Connection& connection,
                                    const SetRetryPeriod& request) {
  QpEntry* entry = qps_.FindOwned(request.qp, process.id);
  if (entry == nullptr) return connection.Refuse(ENOENT);
  entry->retry_period = request.period;
  connection.Reply();
}

void VerbsService::OnResolvePath(Process& process, Connection& connection,
                                 const ResolvePath& request) {
  const DeviceState& device = network_.devices()[request.device];
  if (request.gid_index >= device.gids.size()) return connection.Refuse(EINVAL);
  const GidEntry& source = device.gids[request.gid_index];
  if (source.gid.IsZero()) return connection.Refuse(ENODATA);
  const RouteQuery query{request.device, source.gid, request.destination, source.interface_index};
  network_.Resolve(query, [this, id = process.id](int error, const Route& route) {
    Connection* asker = server_.Find(id);
    if (asker == nullptr) return;
    if (error != 0) return asker->Refuse(error);
    asker->Reply(ResolvePath::Reply{
        route, network_.devices()[route.device].active_mtu(),
        route.local ? network_.OwnerOf(route.envelope.destination).value_or(0) : 0});
  });
}

void VerbsService::OnLocateQp(Process& /*process*/, Connection& connection,
                              const LocateQp& request) {
  const QpEntry* entry = qps_.Find(request.qp);
  const bool found = entry != nullptr && !entry->closed && entry->device == request.device;
  found ? connection.Reply(entry->owner) : connection.Refuse(ENOENT);
}

void VerbsService::OnOpenLink(Process& process, Connection& connection, const OpenLink& request) {
  const Process* peer = processes_.Find(request.peer);
  if (peer == nullptr) return connection.Refuse(ENOENT);
  std::erase_if(process.linked_peers, [&](ProcessId id) { return processes_.Find(id) == nullptr; });
  const size_t open_links = process.linked_peers.size();
  const size_t ring_bytes = open_links < kLargeLinks ? kLargeLinkBytes : kSmallLinkBytes;
  const Descriptor file = CreateRingFile(ring_bytes);
  if (open_links == kMaxLinks || !file.valid() || !process.linked_peers.insert(peer->id).second) {
    return connection.Refuse(ENOSPC);
  }

  if (settings_.BypassesEngine()) {
    if (!peer->Notify(LinkOpened{process.id, process.slot}, {},
                      {{file.get(), process.bell.fd()}})) {
      return connection.Refuse(ENOSPC);
    }
    direct_links_.Add(process.id, peer->id, ring_bytes);
    return connection.Reply(OpenLink::Reply{peer->slot}, {}, {{file.get(), peer->bell.fd()}});
  }
  RingReader ring(file);
  if (!ring.valid()) return connection.Refuse(ENOSPC);
  inlets_.Add(std::move(ring), process.id, peer->id);
  connection.Reply(OpenLink::Reply{kEngineSlot}, {}, {{file.get(), processes_.engine_bell().fd()}});
}

void VerbsService::OnSetMembership(Process& process, Connection& connection,
                                   const SetMembership& request) {
  if (!request.group.IsMulticast()) return connection.Refuse(EINVAL);
  const int error = request.member != 0 ? groups_.Join(request.group, process.id)
                                        : groups_.Leave(request.group, process.id);
  error == 0 ? connection.Reply() : connection.Refuse(error);
}

void VerbsService::ExpireClosedQps() {
  qps_.Expire(Now(), [this](uint32_t qp) { faults_.ForgetQp(qp); });
}

void VerbsService::AnnounceDevices() const {
  for (const auto& [id, process] : processes_.all()) {
    for (uint32_t device = 0; device < network_.devices().size(); ++device) {
      process.Notify(DeviceChanged{device, network_.devices()[device]});
    }
  }
}

void VerbsService::Announce(const std::string& text) const {
  for (const auto& [id, process] : processes_.all()) process.Notify(Remark{}, text);
}

}  // namespace uroce::pmd
