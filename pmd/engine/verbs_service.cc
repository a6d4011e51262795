#include "pmd/engine/verbs_service.h"

#include "pmd/ipc/os/clock.h"

namespace uroce::pmd {
template <typename Request>
void VerbsService::Handle(void (VerbsService::*handler)(Process&, Connection&, const Request&)) {
  server_.Handle<Request>([this, handler](Connection& connection, Request request, Message&) {
    Process* process = processes_.Find(connection.id());
    if (process == nullptr) return connection.Refuse(EPROTO);
    if constexpr (requires { request.device; }) {
      if (request.device >= network_.devices_per_host()) return connection.Refuse(ENODEV);
      request.device = processes_.DeviceOf(*process, request.device);
    }
    if constexpr (requires { request.lane; }) {
      if (request.lane >= process->lanes.size()) return connection.Refuse(EPROTO);
    }
    (this->*handler)(*process, connection, request);
  });
}

VerbsService::VerbsService(const Settings& settings, EventLoop& loop, ControlServer& server,
                           Network& network, ProcessTable& processes, QpTable& qps,
                           MulticastGroups& groups, SwitchFaults& faults, Inlets& inlets)
    : settings_(settings),
      loop_(loop),
      server_(server),
      network_(network),
      processes_(processes),
      qps_(qps),
      groups_(groups),
      faults_(faults),
      inlets_(inlets) {
  server_.Handle<Attach>([this](Connection& connection, auto&&...) { OnAttach(connection); });
  server_.Handle<AddLane>([this](Connection& connection, const AddLane&, Message& message) {
    OnAddLane(connection, message.descriptors);
  });
  server_.Handle<ShareResources>([this](Connection& connection, auto, Message& message) {
    OnShareResources(connection, message.descriptors);
  });
  Handle(&VerbsService::OnQueryDevice);
  Handle(&VerbsService::OnAllocateQp);
  Handle(&VerbsService::OnReleaseQp);
  Handle(&VerbsService::OnSetRetryPeriod);
  Handle(&VerbsService::OnResolvePath);
  Handle(&VerbsService::OnSetMembership);
  for (uint32_t host = 0; host < network_.hosts(); ++host) {
    network_.OfHost(host).OnDevicesChanged([this, host] { AnnounceDevices(host); });
  }
}

void VerbsService::OnAttach(Connection& connection) {
  const ProcessId id = connection.id();
  if (processes_.Find(id) != nullptr) return connection.Refuse(EPROTO);
  if (network_.devices().front().removed) return connection.Refuse(ENODEV);
  auto [notices, their_notices] = Channel::Pair();
  if (!notices.valid()) return connection.Refuse(ENFILE);
  Process* process = processes_.Add(id, connection.pid(), connection.host());
  if (process == nullptr) return connection.Refuse(EUSERS);

  // A process never writes to this socket, so it is readable only once the process is done with it.
  process->notices = std::make_unique<Connection>(loop_, std::move(notices), id, connection.pid(),
                                                  [&connection, process] {
                                                    Message unread;
                                                    if (process->notices->Receive(unread) != EAGAIN)
                                                      connection.StopReceiving();
                                                  });
  const int files[Attach::kFileCount] = {processes_.board_fd(), processes_.board().engine_bell_fd(),
                                         processes_.ledger().fd(), their_notices.fd()};
  connection.Reply(Attach::Reply{id, network_.devices_per_host(), pace_}, Serialize(settings_),
                   files);
}

void VerbsService::OnAddLane(Connection& connection, const std::vector<Descriptor>& rings) {
  Process* process = processes_.Find(connection.id());
  if (process == nullptr || process->lanes.size() == kMaxLanes || rings.size() != 2) {
    return connection.Refuse(EPROTO);
  }
  RingReader uplink(rings[0]);
  RingWriter downlink(rings[1]);
  if (!uplink.valid() || !downlink.valid()) return connection.Refuse(ENOMEM);
  const LaneId id{process->id, static_cast<uint32_t>(process->lanes.size())};
  const Lane& lane = processes_.AddLane(*process, std::move(downlink));
  inlets_.Add(std::move(uplink), {id, {kEngineId}});
  connection.Reply(AddLane::Reply{lane.slot});
}

void VerbsService::OnShareResources(Connection& connection, const std::vector<Descriptor>& files) {
  Process* process = processes_.Find(connection.id());
  if (process == nullptr || files.size() != 1) return connection.Refuse(EPROTO);
  SharedMemory table(files.front());
  if (table.size() != sizeof(ResourceTable)) return connection.Refuse(ENOMEM);
  process->resources = std::move(table);
  connection.Reply();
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
  const uint32_t qp = qps_.Allocate({process.id, request.lane}, request.device);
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

void VerbsService::OnResolvePath(Process& /*process*/, Connection& connection,
                                 const ResolvePath& request) {
  const DeviceState& device = network_.devices()[request.device];
  if (request.gid_index >= device.gids.size()) return connection.Refuse(EINVAL);
  const GidEntry& source = device.gids[request.gid_index];
  if (source.gid.IsZero()) return connection.Refuse(ENODATA);
  const RouteQuery query{request.device, source.gid, request.destination, source.interface_index};
  struct Lookup {
    std::optional<Message> reply;
    Channel later;
  };
  const auto lookup = std::make_shared<Lookup>();
  network_.Resolve(query, [this, lookup](int error, const Route& route) {
    lookup->reply = error != 0 ? Message{.error = error} : Message::Of(kReplyType, ReplyFor(route));
    if (lookup->later.valid()) lookup->later.Send(*lookup->reply, Channel::Wait::kNo);
  });
  if (lookup->reply) return connection.Send(*std::move(lookup->reply));
  Channel theirs;
  std::tie(lookup->later, theirs) = Channel::Pair();
  if (!theirs.valid()) return connection.Refuse(ENFILE);
  connection.Reply(ResolvePath::Reply{}, {}, {{theirs.fd()}});
}

ResolvePath::Reply VerbsService::ReplyFor(const Route& route) const {
  return {route, network_.devices()[route.device].active_mtu(),
          route.local ? processes_.ledger().LabelOf(
                            network_.OwnerOf(route.envelope.destination).value_or(0))
                      : 0};
}

void VerbsService::OnSetMembership(Process& process, Connection& connection,
                                   const SetMembership& request) {
  if (!request.group.IsMulticast()) return connection.Refuse(EINVAL);
  const int error = request.member != 0 ? groups_.Join(request.group, {process.id, request.lane})
                                        : groups_.Leave(request.group, {process.id, request.lane});
  error == 0 ? connection.Reply() : connection.Refuse(error);
}

void VerbsService::ExpireClosedQps() {
  qps_.Expire(Now(), [this](uint32_t qp) { faults_.ForgetQp(qp); });
}

void VerbsService::AnnounceDevices(uint32_t host) const {
  const std::span<const DeviceState> devices = network_.OfHost(host).devices();
  for (const auto& [id, process] : processes_.all()) {
    for (uint32_t device = 0; process.host == host && device < devices.size(); ++device) {
      process.Notify(DeviceChanged{device, devices[device]});
    }
  }
}

void VerbsService::Announce(const std::string& text) const {
  for (const auto& [id, process] : processes_.all()) process.Notify(Remark{}, text);
}

}  // namespace uroce::pmd
