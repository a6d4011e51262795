// One end of an rdma_cm connection on which something goes wrong. It prints what it sees, so that
// a test can compare devices.
//
// Usage: rdma_cm_mishap listen|connect ADDRESS PORT MISHAP

#include <poll.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <stdexcept>
#include <thread>

#include "tests/rdma_cm/support.h"

namespace uroce::tests::cm {
namespace {

enum class Mishap : uint8_t {
  kNoReceive,
  kLateReceive,
  kShortReceive,
  kWrongKey,
  kReadPastEnd,
  kReject,
  kClientDisconnects,
  kServerDisconnects
};

Mishap MishapNamed(const std::string& name) {
  const std::map<std::string, Mishap> mishaps{{"no-receive", Mishap::kNoReceive},
                                              {"late-receive", Mishap::kLateReceive},
                                              {"short-receive", Mishap::kShortReceive},
                                              {"wrong-key", Mishap::kWrongKey},
                                              {"read-past-end", Mishap::kReadPastEnd},
                                              {"reject", Mishap::kReject},
                                              {"client-disconnects", Mishap::kClientDisconnects},
                                              {"server-disconnects", Mishap::kServerDisconnects}};
  const auto found = mishaps.find(name);
  if (found == mishaps.end()) throw std::runtime_error("there is no mishap named " + name);
  return found->second;
}

constexpr uint32_t kMessageBytes = 64;

// The server's memory, which it announces once it is ready.
struct Invitation {
  uint64_t address;
  uint32_t rkey;
};

class End {
 public:
  explicit End(Mishap mishap) : mishap_(mishap) {}

  void Serve(const Address& address) {
    listener_ = channel_.Listen(address);
    id_.reset(channel_.Expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    if (mishap_ == Mishap::kReject) {
      return Check(rdma_reject(id_.get(), "busy", sizeof "busy"), "rdma_reject");
    }
    Prepare();
    rdma_conn_param parameters = Parameters();
    Check(rdma_accept(id_.get(), &parameters), "rdma_accept");
    channel_.Expect(RDMA_CM_EVENT_ESTABLISHED);
    ShortenRnrTimer();
    const bool ready = mishap_ != Mishap::kNoReceive && mishap_ != Mishap::kLateReceive;
    if (ready) PostReceive(mishap_ == Mishap::kShortReceive ? kMessageBytes / 2 : kMessageBytes);
    Invite();

    if (mishap_ == Mishap::kLateReceive) {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      PostReceive(kMessageBytes);
    }
    if (mishap_ == Mishap::kServerDisconnects) Disconnect();
    ReportEvent();
    ReportAsyncEvents();
    if (mishap_ != Mishap::kServerDisconnects) Disconnect();
    if (mishap_ != Mishap::kNoReceive) Report("receive", id_->recv_cq);
  }

  void Connect(const Address& address) {
    id_ = channel_.Resolve(address);
    Prepare();
    PostReceive(kMessageBytes);
    rdma_conn_param parameters = Parameters();
    Check(rdma_connect(id_.get(), &parameters), "rdma_connect");
    if (ReportEvent() != RDMA_CM_EVENT_ESTABLISHED) return;
    Await("the invitation", id_->recv_cq);
    Invitation invitation{};
    std::memcpy(&invitation, memory_.data(), sizeof invitation);
    PostReceive(kMessageBytes);

    if (PostRequest(invitation)) Report("request", id_->send_cq);
    if (mishap_ != Mishap::kServerDisconnects) Disconnect();
    ReportEvent();
    if (mishap_ == Mishap::kServerDisconnects) Disconnect();
    Report("receive", id_->recv_cq);
  }

 private:
  void Prepare() {
    CreateQp(id_);
    constexpr int kAccess =
        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    mr_.reset(ibv_reg_mr(id_->pd, memory_.data(), memory_.size(), kAccess));
    Check(mr_ ? 0 : -1, "ibv_reg_mr");
  }

  // The RNR retry count is for the peer's sends, and 7 is without end.
  rdma_conn_param Parameters() const {
    return {.responder_resources = 1,
            .initiator_depth = 1,
            .retry_count = 7,
            .rnr_retry_count = static_cast<uint8_t>(mishap_ == Mishap::kNoReceive ? 2 : 7)};
  }

  // rdma_cm asks for 655 ms.
  void ShortenRnrTimer() const {
    constexpr uint8_t kFortyMilliseconds = 24;
    ibv_qp_attr attributes{.min_rnr_timer = kFortyMilliseconds};
    Check(rdma_seterrno(ibv_modify_qp(id_->qp, &attributes, IBV_QP_MIN_RNR_TIMER)),
          "ibv_modify_qp");
  }

  void Invite() {
    Invitation invitation{};
    invitation.address = reinterpret_cast<uintptr_t>(memory_.data());
    invitation.rkey = mr_->rkey;
    Check(rdma_post_send(id_.get(), nullptr, &invitation, sizeof invitation, nullptr,
                         IBV_SEND_INLINE),
          "rdma_post_send");
    Await("the invitation", id_->send_cq);
  }

  // Returns false if the mishap needs no request.
  bool PostRequest(const Invitation& invitation) {
    void* data = memory_.data();
    switch (mishap_) {
      case Mishap::kClientDisconnects:
      case Mishap::kServerDisconnects:
        return false;
      case Mishap::kWrongKey:
        Check(rdma_post_write(id_.get(), nullptr, data, kMessageBytes, mr_.get(), 0,
                              invitation.address, invitation.rkey ^ 1),
              "rdma_post_write");
        return true;
      case Mishap::kReadPastEnd:
        Check(rdma_post_read(id_.get(), nullptr, data, kMessageBytes, mr_.get(), 0,
                             invitation.address + 1, invitation.rkey),
              "rdma_post_read");
        return true;
      default:
        Check(rdma_post_send(id_.get(), nullptr, data, kMessageBytes, mr_.get(), 0),
              "rdma_post_send");
        return true;
    }
  }

  void PostReceive(uint32_t size) {
    Check(rdma_post_recv(id_.get(), nullptr, memory_.data(), size, mr_.get()), "rdma_post_recv");
  }

  void Disconnect() const { Check(rdma_disconnect(id_.get()), "rdma_disconnect"); }

  static void Await(const std::string& what, ibv_cq* cq) {
    const ibv_wc_status status = AwaitCompletion(cq).status;
    if (status != IBV_WC_SUCCESS) throw std::runtime_error(what + ": " + ibv_wc_status_str(status));
  }

  static void Report(const char* what, ibv_cq* cq) {
    std::printf("%s: %s\n", what, ibv_wc_status_str(AwaitCompletion(cq).status));
  }

  rdma_cm_event_type ReportEvent() const {
    const Event event = channel_.Next();
    std::printf("%s, status %d\n", rdma_event_str(event.event), event.status);
    if (event.event == RDMA_CM_EVENT_REJECTED) {
      std::printf("reason: '%s'\n", event.private_data.c_str());
    }
    return event.event;
  }

  void ReportAsyncEvents() const {
    pollfd events{.fd = id_->verbs->async_fd, .events = POLLIN};
    for (ibv_async_event event{}; poll(&events, 1, 0) == 1; ibv_ack_async_event(&event)) {
      Check(ibv_get_async_event(id_->verbs, &event), "ibv_get_async_event");
      std::printf("event: %s\n", ibv_event_type_str(event.event_type));
    }
    std::printf("QP failed: %s\n", QueryQp(id_->qp).qp_state == IBV_QPS_ERR ? "yes" : "no");
  }

  Mishap mishap_;
  Channel channel_;
  Id listener_;
  Id id_;
  std::array<char, kMessageBytes> memory_{};
  Owned<ibv_mr> mr_;
};

}  // namespace
}  // namespace uroce::tests::cm

int main(int argc, char** argv) {
  namespace cm = uroce::tests::cm;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    if (arguments.size() != 4) {
      throw std::runtime_error("Usage: rdma_cm_mishap listen|connect ADDRESS PORT MISHAP");
    }
    const cm::Address address(arguments[1], static_cast<uint16_t>(std::stoi(arguments[2])));
    cm::End end(cm::MishapNamed(arguments[3]));
    arguments[0] == "listen" ? end.Serve(address) : end.Connect(address);
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return EXIT_FAILURE;
  }
}
