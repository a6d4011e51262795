#include "tools/conform/management.h"

#include "absl/strings/str_cat.h"
#include "roce/cm/ip_addressing.h"
#include "roce/cm/messages.h"
#include "roce/wire/frame_builder.h"

namespace uroce::conform {
namespace {

namespace cm = roce::cm;

constexpr uint16_t kTcpPortSpace = 0x0106;
constexpr uint8_t kUsualCmTimeout = 22;  // 17 s, so that a slow host draws no repeat.

// The ID and the transaction of the runner's end.
uint32_t RunnersId(const Connection& connection) { return 0xC0000000 | connection.setup.peer_qp; }

cm::QpOffer OfferFor(const Pattern& message, const Connection& connection) {
  const QpSetup& setup = connection.setup;
  return {.ca_guid = roce::Eui64Of(connection.envelope.source_mac),
          .qp = setup.peer_qp,
          .starting_psn = setup.send_psn,
          .responder_resources =
              static_cast<uint8_t>(message.Get("responder_resources", setup.read_depth)),
          .initiator_depth =
              static_cast<uint8_t>(message.Get("initiator_depth", setup.responder_depth)),
          .rnr_retry_count = static_cast<uint8_t>(setup.rnr_retry)};
}

cm::Req ReqFor(const Pattern& message, const Connection& connection) {
  const roce::Envelope& envelope = connection.envelope;
  cm::Req req{OfferFor(message, connection), RunnersId(connection)};
  req.service_id = cm::ServiceIdFor(
      kTcpPortSpace, static_cast<uint16_t>(connection.listening_port + message.Get("service")));
  req.remote_response_timeout = kUsualCmTimeout;
  req.local_response_timeout = static_cast<uint8_t>(message.Get("timeout", kUsualCmTimeout));
  req.max_cm_retries = 15;
  req.retry_count = static_cast<uint8_t>(connection.setup.retry_count);
  req.mtu_code = roce::CodeOfPathMtu(connection.setup.mtu);
  req.local_gid = envelope.source;
  req.remote_gid = envelope.destination;
  req.hop_limit = envelope.hop_limit;
  req.ack_timeout = kUsualCmTimeout;
  cm::IpHeader{envelope.source, envelope.destination, RunnersPort(connection)}.WriteTo(
      req.private_data);
  return req;
}

cm::Body BodyFor(const Pattern& message, const Connection& connection) {
  const cm::CommunicationIds ids{RunnersId(connection), connection.remote_id};
  if (message.name == "REQ") return ReqFor(message, connection);
  if (message.name == "REP") return cm::Rep{ids, OfferFor(message, connection)};
  if (message.name == "RTU") return cm::Rtu{ids};
  if (message.name == "DREP") return cm::Drep{ids};
  if (message.name == "DREQ")
    return cm::Dreq{ids, (connection.opened.qp + message.Get32("qp")) & roce::kLow24Bits};
  if (message.name == "MRA") return cm::Mra{ids, cm::Subject::kReq, kUsualCmTimeout};
  return cm::Rej{ids, cm::Subject::kReq,
                 static_cast<cm::RejectReason>(
                     message.Get("reason", static_cast<uint64_t>(cm::RejectReason::kConsumer)))};
}

bool IsForRunner(const cm::Body& body, const Connection& connection) {
  return std::visit(
      [&]<typename Message>(const Message& message) {
        if constexpr (std::is_same_v<Message, cm::Req>) {
          return message.service_id == cm::ServiceIdFor(kTcpPortSpace, RunnersPort(connection));
        } else if constexpr (std::is_base_of_v<cm::CommunicationIds, Message>) {
          return message.remote_id == RunnersId(connection);
        } else {
          return false;
        }
      },
      body);
}

// Returns what is wrong with the offer, or nothing.
const char* TakeOffer(const cm::QpOffer& offer, uint32_t id, Connection& connection,
                      Observation& seen) {
  connection.remote_id = id;
  connection.setup.receive_psn = offer.starting_psn;
  seen.fields = {{"responder_resources", offer.responder_resources},
                 {"initiator_depth", offer.initiator_depth}};
  return offer.qp != connection.opened.qp ? "a wrong QP number" : nullptr;
}

const char* TakeReq(const cm::Req& req, Connection& connection, Observation& seen) {
  const char* fault = TakeOffer(req, req.local_id, connection, seen);
  seen.fields.emplace_back("retry_cnt", req.retry_count);
  const std::optional<cm::IpHeader> header = cm::IpHeader::Parse(req.private_data);
  const roce::Envelope& envelope = connection.envelope;
  if (req.local_gid != envelope.destination || req.remote_gid != envelope.source)
    return "a wrong GID";
  if (!header || header->source != envelope.destination || header->destination != envelope.source) {
    return "a wrong address in its private data";
  }
  if (roce::PathMtuFromCode(req.mtu_code) == 0) return "a wrong path MTU";
  connection.setup.mtu = roce::PathMtuFromCode(req.mtu_code);
  return fault;
}

}  // namespace

bool IsManagementName(const std::string& name) {
  return std::ranges::count(Words("REQ MRA REJ REP RTU DREQ DREP"), name) > 0;
}

std::string ManagementFields(const std::string& name, bool injected) {
  std::string offer = "responder_resources initiator_depth";
  if (name == "REQ") return offer + (injected ? " service timeout" : " retry_cnt");
  if (name == "REP") return offer;
  if (name == "DREQ") return injected ? "qp" : "";
  return name == "REJ" ? "reason" : "";
}

uint16_t RunnersPort(const Connection& connection) {
  constexpr uint32_t kFirstPort = 20000;
  return static_cast<uint16_t>(kFirstPort + connection.setup.peer_qp % kFirstPort);
}

std::vector<uint8_t> ManagementFrameFor(const Pattern& message, const Connection& connection) {
  const bool asks = message.name == "REQ" || message.name == "DREQ" || connection.transaction == 0;
  const cm::Mad mad{asks ? RunnersId(connection) : connection.transaction,
                    BodyFor(message, connection)};
  return BuildFrame(connection.envelope, cm::ManagementHeaders({}), cm::Encode(mad));
}

absl::StatusOr<Observation> ObserveManagement(const roce::Packet& packet, Connection& connection) {
  const std::optional<cm::Mad> mad = cm::Decode(packet.payload);
  if (packet.opcode != cm::ManagementHeaders({}).opcode || !mad ||
      !IsForRunner(mad->body, connection)) {
    return Observation{};
  }
  Observation seen{std::string(NameOf(mad->body))};
  const char* fault = nullptr;
  if (const auto* req = std::get_if<cm::Req>(&mad->body)) {
    fault = TakeReq(*req, connection, seen);
    connection.transaction = mad->transaction;
  } else if (const auto* rep = std::get_if<cm::Rep>(&mad->body)) {
    fault = TakeOffer(*rep, rep->local_id, connection, seen);
  } else if (const auto* rej = std::get_if<cm::Rej>(&mad->body)) {
    seen.fields = {{"reason", static_cast<uint64_t>(rej->reason)}};
  } else if (const auto* dreq = std::get_if<cm::Dreq>(&mad->body)) {
    if (dreq->remote_qp != connection.setup.peer_qp) fault = "a wrong QP number";
    connection.transaction = mad->transaction;
  }
  if ((seen.name == "REP" || seen.name == "DREP") && mad->transaction != RunnersId(connection)) {
    fault = "a transaction ID other than its request's";
  }
  if (packet.queue_key != cm::kManagementQueueKey) fault = "a wrong Q_Key";
  if (fault != nullptr) return absl::AbortedError(absl::StrCat("a ", seen.name, " with ", fault));
  return seen;
}

}  // namespace uroce::conform
