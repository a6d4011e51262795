#include "tools/conform/local_cm.h"

#include "roce/cm/ip_addressing.h"
#include "roce/wire/frame_builder.h"
#include "roce/wire/icrc.h"

namespace uroce::conform {
namespace {

constexpr uint16_t kLocalPort = 7471;
constexpr uint64_t ServiceAt(uint16_t port) { return roce::cm::ServiceIdFor(0x0106, port); }

}  // namespace

roce::cm::QpOffer LocalCm::Offer() const {
  return {.ca_guid = roce::Eui64Of(attributes_.path.envelope.source_mac),
          .qp = qp_.config().number,
          .responder_resources = attributes_.responder_depth,
          .initiator_depth = attributes_.read_depth,
          .rnr_retry_count = attributes_.rnr_retry};
}

bool LocalCm::Connect(uint16_t port) {
  const roce::Envelope& envelope = attributes_.path.envelope;
  roce::cm::Req req{Offer()};
  req.service_id = ServiceAt(port);
  req.retry_count = attributes_.retry_count;
  req.mtu_code = roce::CodeOfPathMtu(attributes_.path_mtu);
  roce::cm::IpHeader{envelope.source, envelope.destination, kLocalPort}.WriteTo(req.private_data);
  handle_ = manager_.Connect(now_, envelope, req).value_or(0);
  return handle_ != 0;
}

bool LocalCm::Accept() {
  const roce::cm::Connection* connection = manager_.Find(handle_);
  if (connection == nullptr || !connection->KnowsPeer()) return false;
  const roce::cm::QpParameters agreed = connection->Parameters();
  attributes_.receive_psn = roce::Psn(agreed.receive_psn);
  attributes_.send_psn = roce::Psn(agreed.send_psn);
  for (const roce::QpState state : {roce::QpState::kRtr, roce::QpState::kRts}) {
    attributes_.state = state;
    const uint32_t required = RequiredAttributes(qp_.config().type, qp_.state(), state);
    if (!qp_.Modify(attributes_, roce::kAttrState | required).empty()) return false;
  }
  return connection->active ? manager_.Confirm(handle_)
                            : manager_.Accept(now_, handle_, {{}, Offer()});
}

Reply LocalCm::Take(uint32_t step, uint16_t port) {
  using roce::cm::Rej;
  listens_ |= step == kListen;
  const bool taken =
      step == kListen || (step == kConnect && Connect(port)) || (step == kAccept && Accept()) ||
      (step == kReject &&
       manager_.Reject(now_, handle_, Rej::For(roce::cm::RejectReason::kConsumer))) ||
      (step == kDisconnect && manager_.Disconnect(now_, handle_));
  return taken ? Reply{.value = kLocalPort}
               : Refusal(EINVAL, "the connection is not ready for that");
}

Reply LocalCm::PollEvent() {
  if (events_.empty()) return {};
  const uint32_t event = events_.front();
  events_.pop_front();
  return {.found = 1, .value = kCmEvents + event};
}

void LocalCm::Receive(const roce::Packet& packet) {
  const std::optional<roce::cm::Mad> mad = roce::cm::Decode(packet.payload);
  if (mad && HasValidIcrc(packet)) manager_.Receive(now_, packet.envelope, *mad);
}

void LocalCm::OnEvent(const roce::cm::Event& event) {
  using enum roce::cm::Event::Kind;
  if (event.kind == kRequested) {
    if (!listens_ || manager_.Find(event.handle)->req.service_id != ServiceAt(kLocalPort)) {
      manager_.Reject(now_, event.handle,
                      roce::cm::Rej::For(roce::cm::RejectReason::kInvalidServiceId));
      return manager_.Release(now_, event.handle);
    }
    handle_ = event.handle;
  }
  // With the numbers that rdma_cm gives them.
  constexpr std::pair<roce::cm::Event::Kind, uint32_t> kNumbers[] = {
      {kRequested, 4}, {kReplied, 5},     {kUnreachable, 7},
      {kRejected, 8},  {kEstablished, 9}, {kDisconnected, 10}};
  for (const auto& [kind, number] : kNumbers) {
    if (kind == event.kind) events_.push_back(number);
  }
}

std::optional<std::vector<uint8_t>> LocalCm::NextFrame() {
  manager_.FireTimers(now_);
  while (const std::optional<roce::cm::Event> event = manager_.NextEvent()) OnEvent(*event);
  const std::optional<roce::cm::Datagram> datagram = manager_.NextDatagram();
  if (!datagram) return std::nullopt;
  return BuildFrame(datagram->envelope, roce::cm::ManagementHeaders({}), Encode(datagram->mad));
}

}  // namespace uroce::conform
