// What the connector does with each event of the CM protocol.

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_format.h"
#include "pmd/cm/connector.h"
#include "pmd/cm/responses.h"
#include "pmd/ipc/os/clock.h"
#include "roce/cm/ip_addressing.h"
#include "roce/invariant.h"

namespace uroce::pmd::cm {

namespace wire = roce::cm;

// A REQ or SIDR_REQ on its way to a listener.
struct Connector::Request {
  wire::Handle handle = 0;
  uint64_t service_id = 0;
  ibv_qp_type qp_type = IBV_QPT_UD;  // Of the QP that would serve it.
  wire::IpHeader addresses;
  std::vector<uint8_t> private_data;  // What follows the addresses.
};

namespace {

constexpr roce::Duration kHoldTime = std::chrono::milliseconds(500);
constexpr size_t kMaxHeldRequests = 256;

ibv_qp_type ServingQpType(const wire::Req& req) {
  if (req.IsXrc()) return IBV_QPT_XRC_RECV;
  return req.transport == wire::Transport::kUc ? IBV_QPT_UC : IBV_QPT_RC;
}

void PostReplied(const Id& id, const wire::Connection& connection) {
  EventData event = ConnectionEvent(EventType::kConnectResponse, 0, connection.rep.private_data);
  AddPeerOffer(event, connection);
  id.Post(event);
}

void PostRejected(const Id& id, const wire::Rej& rej) {
  if (rej.reason == wire::RejectReason::kInvalidPathMtu) {
    id.file->Note({"path-mtu-refused",
                   absl::StrFormat("%s refused a path MTU of %d. Give both ports the same MTU.",
                                   id.remote.ip.ToString(), id.path_mtu),
                   {{"peer", id.remote.ip.ToString()}, {"offered", id.path_mtu}}});
  }
  id.Post(ConnectionEvent(EventType::kRejected, static_cast<int>(rej.reason), rej.private_data));
}

void PostLookedUp(const Id& id, const wire::SidrRep& rep) {
  const bool found = rep.status == wire::LookupStatus::kValid;
  EventData event = DatagramEvent(found ? EventType::kEstablished : EventType::kUnreachable,
                                  static_cast<int>(rep.status), rep.private_data);
  if (found) AddDestination(event, id.route, id.service_level, rep.qp, rep.queue_key);
  id.Post(event);
}

void PostDisconnected(Id& id, int status) {
  id.state = Id::State::kDisconnected;
  id.Post(MakeEvent(EventType::kDisconnected, status));
}

void LowerPathMtu(Id& id, uint32_t lowered) {
  id.file->Note(
      {"path-mtu-lowered",
       absl::StrFormat("%s cannot take a path MTU of %d, so connections to it use %d. Linux would "
                       "not negotiate: "
                       "give both ports the same MTU before you run on hardware.",
                       id.remote.ip.ToString(), id.path_mtu, lowered),
       {{"peer", id.remote.ip.ToString()}, {"offered", id.path_mtu}, {"path_mtu", lowered}}});
  id.path_mtu = lowered;
}

}  // namespace

void Connector::OnEvent(const wire::Event& event) {
  using Kind = wire::Event::Kind;
  if (event.kind == Kind::kRequested) {
    if (!HoldForListener(event)) OnRequested(event);
    return;
  }
  // A request whose route is still being resolved has no id yet.
  const auto found = by_connection_.find(event.handle);
  if (found == by_connection_.end()) return;
  Id& id = *found->second;
  UROCE_ASSERT(id.connection == event.handle);
  switch (event.kind) {
    case Kind::kReplied:
      return PostReplied(id, *ConnectionOf(id));
    case Kind::kEstablished:
      return id.Post(MakeEvent(EventType::kEstablished));
    case Kind::kRejected:
      return PostRejected(id, std::get<wire::Rej>(event.cause));
    case Kind::kUnreachable:
      return id.Post(MakeEvent(EventType::kUnreachable, -ETIMEDOUT));
    case Kind::kDisconnected:
      return PostDisconnected(id, 0);
    case Kind::kDisconnectTimedOut:
      return PostDisconnected(id, -ETIMEDOUT);
    case Kind::kTimeWaitOver:
      if (id.state == Id::State::kDisconnected) id.Post(MakeEvent(EventType::kTimeWaitExit));
      return;
    case Kind::kLookedUp:
      return PostLookedUp(id, std::get<wire::SidrRep>(event.cause));
    case Kind::kMtuLowered:
      return LowerPathMtu(id, roce::PathMtuFromCode(ConnectionOf(id)->req.mtu_code));
    case Kind::kRequested:
      return;
  }
}

// Some servers close a listener and open it again while their client is already connecting. On
// hardware they win that race, but here each of their calls waits its turn for a busy CPU.
bool Connector::HoldForListener(const wire::Event& event) {
  const uint64_t service_id = manager_.Find(event.handle)->req.service_id;
  if (ports_.HasListener(service_id) || !ports_.HadListenerLately(service_id) ||
      held_.size() >= kMaxHeldRequests) {
    return false;
  }
  held_.emplace_back(network_.clock().Now() + kHoldTime, event);
  return true;
}

void Connector::ResumeHeldRequests() {
  const auto is_due = [this](const auto& held) {
    return ports_.HasListener(manager_.Find(held.second.handle)->req.service_id) ||
           held.first <= network_.clock().Now();
  };
  // Searched anew each time, because resuming one can come back here.
  for (auto due = held_.end();
       (due = std::find_if(held_.begin(), held_.end(), is_due)) != held_.end();) {
    const wire::Event event = due->second;
    held_.erase(due);
    OnRequested(event);
  }
}

void Connector::OnRequested(const wire::Event& event) {
  const wire::Connection& connection = *manager_.Find(event.handle);
  Request request{.handle = event.handle, .service_id = connection.req.service_id};
  const auto* lookup = std::get_if<wire::SidrReq>(&event.cause);
  if (lookup == nullptr) request.qp_type = ServingQpType(connection.req);
  const roce::Bytes private_data =
      lookup != nullptr ? roce::Bytes(lookup->private_data) : connection.req.private_data;

  const roce::Envelope& back = connection.envelope;
  RouteQuery query{network_.OwnerOf(back.source), back.source, back.destination};
  if (!ports_.HasListener(request.service_id, query.device)) {
    manager_.AnswerLookUp(network_.clock().Now(), event.handle,
                          {.status = wire::LookupStatus::kUnsupported});
    return Refuse(event.handle, wire::Rej::For(wire::RejectReason::kInvalidServiceId));
  }
  const std::optional<wire::IpHeader> addresses = wire::IpHeader::Parse(private_data);
  if (!addresses) return Refuse(event.handle, {});
  request.addresses = *addresses;
  request.private_data.assign(private_data.begin() + wire::IpHeader::kBytes, private_data.end());

  if (query.device) {
    const DeviceState& device = network_.devices()[*query.device];
    if (const auto index = device.FindGid(back.source)) {
      query.scope = device.gids[*index].interface_index;
    }
  }
  network_.Resolve(query, [this, request](int error, const Route& route) {
    if (error == 0) {
      OnRouteToRequester(request, route);
    } else {
      Refuse(request.handle, wire::Rej::For(wire::RejectReason::kInvalidGid));
    }
    Flush();
  });
}

void Connector::OnRouteToRequester(const Request& request, const Route& route) {
  const wire::State state = manager_.Find(request.handle)->state;
  const bool still_wanted =
      state == wire::State::kReqReceived || state == wire::State::kSidrReqReceived;
  // Only this machine can mean a loopback address of ours.
  const bool reachable =
      route.local || !SocketAddress::Of(request.addresses.destination, 0, 0).IsLoopback();
  Id* listener = still_wanted && reachable ? FindListener(request) : nullptr;
  if (listener == nullptr) return Refuse(request.handle, {});
  if (!RefusePathMtu(request, route, *listener)) Deliver(request, route, *listener);
}

Id* Connector::FindListener(const Request& request) const {
  Id* listener = ports_.FindListener(request.service_id, request.addresses.destination);
  // One in the IB port space that names no QP type takes any.
  const bool fits =
      listener != nullptr && (listener->qp_type == request.qp_type || listener->qp_type == 0);
  return fits ? listener : nullptr;
}

// Only a requester that will ask again is refused. Any other is accepted, as Linux would accept it.
bool Connector::RefusePathMtu(const Request& request, const Route& route, Id& listener) {
  const wire::Connection& connection = *manager_.Find(request.handle);
  const uint32_t offered = roce::PathMtuFromCode(connection.req.mtu_code);
  const uint32_t acceptable =
      std::min(roce::PathMtuFor(route.ethernet_mtu), network_.devices()[route.device].active_mtu());
  if (offered <= acceptable) return false;
  const std::string peer = route.envelope.destination.ToString();
  if (!negotiate_mtu_ || !connection.requester_negotiates()) {
    listener.file->Note(
        {"path-mtu-too-large",
         absl::StrFormat("%s offered a path MTU of %d, and only %d fits here. As on Linux, the "
                         "connection will lose its larger packets: give both ports the same MTU.",
                         peer, offered, acceptable),
         {{"peer", peer}, {"offered", offered}, {"fits", acceptable}}});
    return false;
  }
  listener.file->Note(
      {"path-mtu-lowered",
       absl::StrFormat("%s offered a path MTU of %d and was asked to retry with %d, the most that "
                       "fits here. Linux would not negotiate: give both ports the same MTU before "
                       "you run on hardware.",
                       peer, offered, acceptable),
       {{"peer", peer}, {"offered", offered}, {"path_mtu", acceptable}}});
  Refuse(request.handle, wire::Rej::ForPathMtu(acceptable));
  return true;
}

void Connector::Deliver(const Request& request, const Route& route, Id& listener) {
  UROCE_ASSERT(listener.state == Id::State::kListening);
  Id* id = listener.backlog > 0 ? ids_.Create() : nullptr;
  if (id == nullptr) {
    // As in Linux, a full backlog refuses only a SIDR_REQ. The retry of a REQ may find room.
    return request.qp_type == IBV_QPT_UD ? Refuse(request.handle, {})
                                         : manager_.Forget(request.handle);
  }
  --listener.backlog;

  const wire::Connection& connection = *manager_.Find(request.handle);
  const uint32_t scope = network_.devices()[route.device].GidAt(route.gid_index).interface_index;
  const wire::IpHeader& addresses = request.addresses;
  id->file = listener.file;
  id->seen = false;
  id->port_space = listener.port_space;
  id->qp_type = request.qp_type;
  id->local = SocketAddress::Of(addresses.destination, wire::PortOf(request.service_id), scope);
  id->remote = SocketAddress::Of(addresses.source, addresses.source_port, scope);
  id->device = route.device;
  id->route = route;
  id->route.envelope.traffic_class = connection.req.traffic_class;
  id->route.envelope.flow_label = connection.req.flow_label;
  id->path_mtu = roce::PathMtuFromCode(connection.req.mtu_code);
  id->service_level = connection.req.service_level;
  id->packet_life_time = std::max<uint8_t>(connection.req.ack_timeout, 1) - 1;
  Attach(*id, request.handle);

  const auto make_event = id->IsDatagram() ? DatagramEvent : ConnectionEvent;
  EventData event = make_event(EventType::kConnectRequest, 0, request.private_data);
  if (!id->IsDatagram()) AddPeerOffer(event, connection);
  event.uid = listener.context;
  event.id = id->number;
  listener.file->Push({listener.number, event});
}

// A SIDR_REQ takes no REJ, and is refused by its release.
void Connector::Refuse(wire::Handle handle, const wire::Rej& rej) {
  manager_.Reject(network_.clock().Now(), handle, rej);
  manager_.Release(network_.clock().Now(), handle);
}

}  // namespace uroce::pmd::cm
