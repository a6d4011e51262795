// Bugs that show when a request or a packet meets a fault.

#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <fstream>
#include <semaphore>
#include <thread>

#include "tests/bugs/frame.h"

namespace uroce::tests {
namespace {

constexpr uint32_t kBytes = 64;
// Its retries end soon.
constexpr QpOptions kQuick{.timeout = 12};

// A QP that is its own peer.
struct Loop {
  explicit Loop(const QpOptions& options = kQuick) {
    Must(BringUp(end.qp.get(), end.Address(), options), "ibv_modify_qp");
  }

  // Returns an errno.
  int Write(ibv_sge piece) const {
    ibv_send_wr request{.sg_list = &piece,
                        .num_sge = 1,
                        .opcode = IBV_WR_RDMA_WRITE,
                        .send_flags = IBV_SEND_SIGNALED};
    SetRemote(request, AddressOf(end.buffer + kBytes), end.mr->rkey);
    ibv_send_wr* refused = nullptr;
    return ibv_post_send(end.qp.get(), &request, &refused);
  }

  Owned<ibv_context> context = OpenFirstDevice();
  End end{context.get()};
};

void IgnoredPost(bool fixed) {
  const Loop loop;
  const int error = loop.Write(loop.end.Piece(0, kBytes));
  if (fixed) Must(error, "ibv_post_send");
  loop.end.Await();
}
const Bug kIgnoredPost("ignored-post", IgnoredPost);

// It writes what has arrived to $TMPDIR/result, which only the user's own check can judge.
void UncheckedStatus(bool fixed) {
  const Loop loop;
  std::memset(loop.end.buffer, 'x', kBytes);
  Must(loop.Write(loop.end.Piece(0, kBytes)), "ibv_post_send");
  fixed ? loop.end.Await() : loop.end.AwaitAny();
  const char* folder = std::getenv("TMPDIR");
  std::ofstream(std::string(folder != nullptr ? folder : ".") + "/result")
      << loop.end.buffer[kBytes];
}
const Bug kUncheckedStatus("unchecked-status", UncheckedStatus);

void NoRetries(bool fixed) {
  const Loop loop({.timeout = 14, .retry_count = static_cast<uint8_t>(fixed ? 7 : 0)});
  Must(loop.Write(loop.end.Piece(0, kBytes)), "ibv_post_send");
  loop.end.Await();
}
const Bug kNoRetries("no-retries", NoRetries);

// When the receive cannot be posted, the send that waits for it is still outstanding.
void FreedInFlight(bool fixed) {
  Loop loop;
  auto* buffer = new uint8_t[kBytes]();
  const auto mr = Must(ibv_reg_mr(loop.end.pd.get(), buffer, kBytes, kFullAccess), "ibv_reg_mr");
  loop.end.Send({AddressOf(buffer), kBytes, mr->lkey});
  ibv_sge room = loop.end.Piece(0, kBytes);
  ibv_recv_wr receive{.sg_list = &room, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  const int error = ibv_post_recv(loop.end.qp.get(), &receive, &refused);
  for (int awaited = 0; error == 0 && awaited < 2; ++awaited) loop.end.Await();
  if (fixed) loop.end.qp.reset();
  delete[] buffer;
  Must(error, "ibv_post_recv");
}
const Bug kFreedInFlight("freed-in-flight", FreedInFlight);

// An answer can overtake the ACK of its request.
void CompletionOrder(bool fixed) {
  const Pair pair({}, kQuick);
  pair.a.Receive(pair.a.Piece(0, kBytes));
  pair.b.Receive(pair.b.Piece(0, kBytes));
  pair.a.Send(pair.a.Piece(kBytes, kBytes));
  // The request's failure shows only at its sender.
  ibv_wc first{};
  ibv_wc request{};
  int early = 0;
  for (int arrived = 0; arrived == 0;) {
    if (early == 0) early = ibv_poll_cq(pair.a.cq.get(), 1, &first);
    arrived = ibv_poll_cq(pair.b.cq.get(), 1, &request);
    Require(early >= 0 && arrived >= 0 && first.status == 0 && request.status == 0,
            "the request failed");
  }
  pair.b.Send(pair.b.Piece(kBytes, kBytes));
  pair.b.Await();
  if (early == 0) first = pair.a.Await();
  pair.a.Await();
  Require(fixed || first.opcode == IBV_WC_SEND, "the answer came before the send had completed");
}
const Bug kCompletionOrder("completion-order", CompletionOrder);

// A completion that comes between the poll and the arming raises no event.
void LostWakeup(bool fixed) {
  constexpr useconds_t kMicrosecondsOfWork = 20'000;
  const Owned<ibv_context> context = OpenFirstDevice();
  const auto channel = Must(ibv_create_comp_channel(context.get()), "ibv_create_comp_channel");
  const End end(context.get(), {.channel = channel.get()});
  Must(BringUp(end.qp.get(), end.Address(), kQuick), "ibv_modify_qp");
  std::binary_semaphore go(0);
  std::jthread worker([&] {
    go.acquire();
    usleep(kMicrosecondsOfWork);
    end.Write(end.Piece(0, kBytes), end, kBytes);
  });
  ibv_wc completion{};
  Require(ibv_poll_cq(end.cq.get(), 1, &completion) == 0, "ibv_poll_cq failed");
  go.release();
  Must(ibv_req_notify_cq(end.cq.get(), 0), "ibv_req_notify_cq");
  if (fixed && ibv_poll_cq(end.cq.get(), 1, &completion) != 0) return;
  ibv_cq* cq = nullptr;
  void* ignored = nullptr;
  Require(ibv_get_cq_event(channel.get(), &cq, &ignored) == 0, "ibv_get_cq_event failed");
  ibv_ack_cq_events(cq, 1);
  end.Await();
}
const Bug kLostWakeup("lost-wakeup", LostWakeup);

}  // namespace
}  // namespace uroce::tests
