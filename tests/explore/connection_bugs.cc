// Bugs in the handling of rdma_cm's events.

#include <poll.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include "tests/bugs/frame.h"
#include "tests/verbs/support/child.h"

namespace uroce::tests {
namespace {

constexpr int kPatienceMs = 2000;

void Check(int result, const char* function) { Must(result == 0 ? 0 : errno, function); }

// An id with a channel of its own.
struct Endpoint {
  Endpoint() {
    Require(channel != nullptr, "rdma_create_event_channel failed");
    Check(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
  }

  // It has yet to be acknowledged.
  rdma_cm_event* Next(int timeout_ms = kPatienceMs) const {
    pollfd readable{channel->fd, POLLIN};
    Require(poll(&readable, 1, timeout_ms) == 1, "no event came");
    rdma_cm_event* event = nullptr;
    Check(rdma_get_cm_event(channel, &event), "rdma_get_cm_event");
    return event;
  }

  // Returns the event's id.
  rdma_cm_id* Expect(rdma_cm_event_type type) const {
    rdma_cm_event* event = Next();
    rdma_cm_id* subject = event->id;
    Require(event->event == type, rdma_event_str(event->event));
    rdma_ack_cm_event(event);
    return subject;
  }

  void Resolve(uint16_t port) const {
    sockaddr_in address{AF_INET, port, {htonl(INADDR_LOOPBACK)}};
    Check(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&address), kPatienceMs),
          "rdma_resolve_addr");
  }

  rdma_event_channel* channel = rdma_create_event_channel();
  rdma_cm_id* id = nullptr;
};

// rdma_destroy_id waits until each of the id's events is acknowledged.
void UnacknowledgedEvent(bool fixed) {
  const Endpoint client;
  client.Resolve(htons(7471));
  rdma_cm_event* event = client.Next();
  Require(event->event == RDMA_CM_EVENT_ADDR_RESOLVED, rdma_event_str(event->event));
  const bool routed = rdma_resolve_route(client.id, kPatienceMs) == 0;
  if (routed || fixed) rdma_ack_cm_event(event);
  rdma_destroy_id(client.id);
  Require(routed, "rdma_resolve_route failed");
}
const Bug kUnacknowledgedEvent("unacknowledged-event", UnacknowledgedEvent);

// Without a QP, these connections are only the handshake.
rdma_conn_param Parameters() { return {.qp_num = static_cast<uint32_t>(getpid()) % 1000 + 1000}; }

int Serve(int port_pipe) {
  const Endpoint server;
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  Check(rdma_bind_addr(server.id, reinterpret_cast<sockaddr*>(&address)), "rdma_bind_addr");
  Check(rdma_listen(server.id, 1), "rdma_listen");
  const uint16_t port = rdma_get_src_port(server.id);
  Require(write(port_pipe, &port, sizeof port) == sizeof port, "the client has gone");
  rdma_conn_param parameters = Parameters();
  Check(rdma_accept(server.Expect(RDMA_CM_EVENT_CONNECT_REQUEST), &parameters), "rdma_accept");
  server.Expect(RDMA_CM_EVENT_ESTABLISHED);
  return 0;
}

// It waits for the server's reply, and takes no other event for an answer.
void DeafToRejection(bool fixed) {
  int ends[2];
  Check(pipe(ends), "pipe");
  Child server([&] {
    setenv("UROCE_PROCESS", "server", 1);
    return Serve(ends[1]);
  });
  close(ends[1]);
  uint16_t port = 0;
  Require(read(ends[0], &port, sizeof port) == sizeof port, "the server did not start");
  const Endpoint client;
  client.Resolve(port);
  client.Expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  Check(rdma_resolve_route(client.id, kPatienceMs), "rdma_resolve_route");
  client.Expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  rdma_conn_param parameters = Parameters();
  Check(rdma_connect(client.id, &parameters), "rdma_connect");
  for (rdma_cm_event_type type{}; type != RDMA_CM_EVENT_CONNECT_RESPONSE;) {
    rdma_cm_event* event = client.Next(fixed ? kPatienceMs : -1);
    type = event->event;
    rdma_ack_cm_event(event);
    if (fixed) Require(type == RDMA_CM_EVENT_CONNECT_RESPONSE, rdma_event_str(type));
  }
  Check(rdma_establish(client.id), "rdma_establish");
  Require(server.Wait() == 0, "the server failed");
}
const Bug kDeafToRejection("deaf-to-rejection", DeafToRejection);

}  // namespace
}  // namespace uroce::tests
