#include "pmd/cm/connector.h"

#include <algorithm>
#include <cerrno>

#include "pmd/ipc/os/clock.h"
#include "roce/cm/ip_addressing.h"
#include "roce/invariant.h"

namespace uroce::pmd::cm {
namespace {

namespace wire = roce::cm;

constexpr uint8_t kMaxRetryCount = 7;
// Time for eight tries of a DREQ, ours or the peer's.
constexpr roce::Duration kFarewell = std::chrono::seconds(2);

template <typename Parameters>
roce::Bytes PrivateDataOf(const Parameters& parameters) {
  return {parameters.private_data, parameters.private_data_len};
}

// Returns false, having given the reason, if it doesn't.
bool CopyIfFits(const Id& id, roce::Bytes data, roce::MutableBytes room) {
  if (data.size() > room.size()) {
    id.Refuse(EINVAL, "private_data_len is ", data.size(), ", and the message holds ", room.size());
    return false;
  }
  std::copy(data.begin(), data.end(), room.begin());
  return true;
}

int RefuseWithoutRequest(const Id& id) {
  return id.Refuse(EINVAL, "the id has no request or reply that waits for an answer");
}

// Fills in what a REQ and a SIDR_REQ have in common.
template <typename Request>
bool Address(Request& request, const Id& id, roce::Bytes private_data) {
  request.service_id = wire::ServiceIdFor(id.port_space, id.remote.port);
  const wire::IpHeader header{id.local.ip, id.remote.ip, id.local.port};
  header.WriteTo(request.private_data);
  return CopyIfFits(id, private_data,
                    std::span(request.private_data).subspan(wire::IpHeader::kBytes));
}

wire::QpOffer OfferOf(const rdma_ucm_conn_param& parameters, const rdma_ucm_ece& ece,
                      const DeviceState& device) {
  return {.ca_guid = device.guid(),
          .qp = parameters.qp_num & roce::kLow24Bits,
          .responder_resources = parameters.responder_resources,
          .initiator_depth = parameters.initiator_depth,
          .rnr_retry_count = std::min(parameters.rnr_retry_count, kMaxRetryCount),
          .flow_control = (parameters.flow_control & 1) != 0,
          .srq = parameters.srq != 0,
          .vendor_id = ece.vendor_id,
          .vendor_options = ece.attr_mod};
}

std::optional<wire::Req> MakeReq(const Id& id, const rdma_ucm_connect& command,
                                 const DeviceState& device) {
  wire::Req req{OfferOf(command.conn_param, command.ece, device)};
  if (id.qp_type == IBV_QPT_UC) {
    req.transport = wire::Transport::kUc;
  } else if (id.qp_type == IBV_QPT_XRC_SEND) {
    req.transport = wire::Transport::kExtended;
    req.extended_transport = wire::kExtendedTransportXrc;
  } else if (id.qp_type != IBV_QPT_RC) {
    id.Refuse(EINVAL, "a QP of type ", id.qp_type, " cannot start a connection");
    return std::nullopt;
  }
  req.retry_count = std::min(command.conn_param.retry_count, kMaxRetryCount);
  req.mtu_code = roce::CodeOfPathMtu(id.path_mtu);
  req.service_level = id.service_level;
  if (!Address(req, id, PrivateDataOf(command.conn_param))) return std::nullopt;
  return req;
}

}  // namespace

Connector::Connector(EventLoop& loop, Network& network, NumberedTable<Id>& ids, PortTable& ports,
                     const wire::Manager::Options& options, SendDatagram send)
    : network_(network),
      ids_(ids),
      ports_(ports),
      negotiate_mtu_(options.negotiate_mtu),
      send_(std::move(send)),
      manager_(options),
      timer_(loop, [this] {
        manager_.FireTimers(network_.clock().Now());
        Flush();
      }) {}

int Connector::Connect(Id& id, const rdma_ucm_connect& command) {
  if (command.conn_param.valid == 0) return id.Refuse(EINVAL, "it has no connection parameters");
  if (id.state != Id::State::kRouteResolved)
    return id.RefuseInState("have just resolved its route");
  std::optional<wire::Handle> handle;
  if (id.IsDatagram()) {
    wire::SidrReq req;
    if (!Address(req, id, PrivateDataOf(command.conn_param))) return EINVAL;
    handle = manager_.LookUp(network_.clock().Now(), id.route.envelope, req);
  } else {
    const auto req = MakeReq(id, command, network_.devices()[id.route.device]);
    if (!req) return EINVAL;
    handle = manager_.Connect(network_.clock().Now(), id.route.envelope, *req, id.packet_life_time);
  }
  if (!handle) return id.Refuse(ENOMEM, "the engine has no room for another connection");
  Attach(id, *handle);
  return 0;
}

int Connector::Accept(Id& id, const rdma_ucm_accept& command) {
  if (id.state != Id::State::kConnecting)
    return id.RefuseInState("come from a CONNECT_REQUEST event");
  const bool has_parameters = command.conn_param.valid != 0;
  int error = 0;
  if (id.IsDatagram()) {
    error = AnswerLookUp(id, {.qp = command.conn_param.qp_num, .queue_key = kDatagramQueueKey},
                         PrivateDataOf(command.conn_param));
  } else if (has_parameters) {
    error = SendRep(id, command);
  } else if (!manager_.Confirm(id.connection)) {
    error = RefuseWithoutRequest(id);
  }
  if (error != 0) {
    // The program hears why it could not accept, whatever becomes of this.
    id.IsDatagram() ? manager_.AnswerLookUp(network_.clock().Now(), id.connection,
                                            {.status = wire::LookupStatus::kRejected})
                    : manager_.Reject(network_.clock().Now(), id.connection,
                                      wire::Rej::For(wire::RejectReason::kConsumer));
  } else if (has_parameters) {
    id.context = command.uid;
  }
  return error;
}

int Connector::Reject(Id& id, const rdma_ucm_reject& command) {
  using wire::RejectReason;
  const auto reason = command.reason == 0 ? RejectReason::kConsumer : RejectReason{command.reason};
  if (reason != RejectReason::kConsumer && reason != RejectReason::kVendorOption)
    return id.Refuse(EINVAL, "a program may not give the reason ", command.reason);
  if (id.IsDatagram()) {
    return AnswerLookUp(id, {.status = wire::LookupStatus::kRejected}, PrivateDataOf(command));
  }
  wire::Rej rej = wire::Rej::For(reason);
  if (!CopyIfFits(id, PrivateDataOf(command), rej.private_data)) return EINVAL;
  if (manager_.Reject(network_.clock().Now(), id.connection, rej)) return 0;
  // A requester may give up at any time, as ofi_rxm's does when both sides connect at once.
  const int error = RefuseWithoutRequest(id);
  return id.context == 0 ? id.file->AsProbe(error) : error;
}

int Connector::Disconnect(Id& id) {
  if (id.state == Id::State::kListening && id.device) return 0;
  // Programs disconnect whatever they clean up.
  if (id.connection == 0) return id.file->AsProbe(id.RefuseInState("be connected"));
  // With nothing to end, Linux reports success too.
  manager_.Disconnect(network_.clock().Now(), id.connection);
  return 0;
}

int Connector::Notify(Id& id, uint32_t qp_event) {
  const wire::Connection* connection = ConnectionOf(id);
  if (connection == nullptr) return id.RefuseInState("be connecting");
  if (qp_event != IBV_EVENT_COMM_EST)
    return id.Refuse(EINVAL, "event ", qp_event, " is not IBV_EVENT_COMM_EST");
  if (connection->state == wire::State::kEstablished) {
    // The event races with the peer's RTU, and the man page says to ignore this.
    return id.file->AsProbe(id.Refuse(EISCONN, "the connection is established already"));
  }
  return manager_.NotifyEstablished(id.connection)
             ? 0
             : id.Refuse(EINVAL, "the id has sent no reply that waits for its peer");
}

void Connector::Release(Id& id) {
  if (id.connection == 0) return;
  if (!id.route.local) needed_until_ = Now() + kFarewell;
  UROCE_ASSERT(by_connection_.at(id.connection) == &id);
  by_connection_.erase(id.connection);
  manager_.Release(network_.clock().Now(), std::exchange(id.connection, 0));
}

void Connector::Receive(const roce::Envelope& envelope, const wire::Mad& mad) {
  manager_.Receive(network_.clock().Now(), envelope, mad);
}

void Connector::Flush() {
  ResumeHeldRequests();
  while (const std::optional<wire::Event> event = manager_.NextEvent()) OnEvent(*event);
  while (const std::optional<wire::Datagram> datagram = manager_.NextDatagram()) send_(*datagram);
  timer_.Set(network_.clock().RealTimeOf(
      std::min(manager_.NextDeadline(), held_.empty() ? roce::kNever : held_[0].first)));
}

int Connector::AnswerLookUp(const Id& id, wire::SidrRep rep, roce::Bytes private_data) {
  if (!CopyIfFits(id, private_data, rep.private_data)) return EINVAL;
  return manager_.AnswerLookUp(network_.clock().Now(), id.connection, rep)
             ? 0
             : RefuseWithoutRequest(id);
}

int Connector::SendRep(Id& id, const rdma_ucm_accept& command) {
  wire::Rep rep{{}, OfferOf(command.conn_param, command.ece, network_.devices()[id.route.device])};
  if (!CopyIfFits(id, PrivateDataOf(command.conn_param), rep.private_data)) return EINVAL;
  return manager_.Accept(network_.clock().Now(), id.connection, rep) ? 0 : RefuseWithoutRequest(id);
}

void Connector::Attach(Id& id, wire::Handle handle) {
  UROCE_ASSERT(id.connection == 0 && !by_connection_.contains(handle));
  id.connection = handle;
  id.state = Id::State::kConnecting;
  by_connection_[handle] = &id;
}

}  // namespace uroce::pmd::cm
