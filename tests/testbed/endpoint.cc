#include "tests/testbed/endpoint.h"

#include <utility>

#include "roce/explain/describe.h"

namespace uroce::sim {
namespace {

std::string BringUp(Endpoint& self, Endpoint& peer, roce::QpAttributes attributes) {
  attributes.path = self.path();
  attributes.destination_qp = peer.qp().config().number;
  return Describe(self.qp().BringUp(attributes));
}

}  // namespace

Endpoint::Endpoint(const QpPlace& place, roce::QpType type, size_t buffer_bytes)
    : place_(place),
      buffer_(buffer_bytes),
      key_(place.adapter.memory().keys().Add(
          roce::KeyKind::kRegion,
          {.access = roce::kLocalWrite | roce::kRemoteAccess | roce::kWindowBind,
           .start = kBufferAddress,
           .length = buffer_bytes,
           .host = reinterpret_cast<uintptr_t>(buffer_.data())})),
      qp_(&place.adapter.CreateQp({.number = place.number,
                                   .type = type,
                                   .send_cq = &cq_,
                                   .receive_cq = &cq_,
                                   .send = {kDepth, roce::kMaxSge, roce::kMaxInlineBytes},
                                   .receive_depth = kDepth,
                                   .receive_sge = roce::kMaxSge})) {}

Endpoint::~Endpoint() {
  place_.adapter.DestroyQp(qp_->config().number);
  place_.adapter.memory().keys().Remove(key_);
}

std::string Connect(Endpoint& a, Endpoint& b, roce::QpAttributes attributes) {
  if (std::string refusal = BringUp(a, b, attributes); !refusal.empty()) return refusal;
  std::swap(attributes.send_psn, attributes.receive_psn);
  std::swap(attributes.read_depth, attributes.responder_depth);
  return BringUp(b, a, attributes);
}

}  // namespace uroce::sim
