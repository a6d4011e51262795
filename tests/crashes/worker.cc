// One of several processes that visit each other for ever, for tests that kill some of them.
//
// Usage: crash_worker INDEX COUNT XRC_FILE SEED
//
// A visit connects by rdma_cm, then writes to the host and reads it back, over RC and over XRC. It
// may fail, since the host may die; if not, the worker prints the host's index. The status is 1 for
// a wrong byte or a wait that never ends, and 3 once the device has gone.

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <map>
#include <stdexcept>
#include <thread>

#include "tests/rdma_cm/support.h"
#include "tests/verbs/support/connection.h"
#include "tests/verbs/support/owned.h"
#include "tests/verbs/support/pages.h"

namespace uroce::tests {
namespace {

constexpr int kDeviceGone = 3;
constexpr uint16_t kFirstPort = 7000;
constexpr uint32_t kRoomBytes = 128 * 1024;
constexpr int kPatienceMilliseconds = 30000;
// Retries run out within 35 ms.
constexpr uint8_t kAckTimeout = 10;

[[noreturn]] void Die(const char* reason) {
  std::fprintf(stderr, "crash_worker: %s\n", reason);
  std::_Exit(EXIT_FAILURE);
}

template <typename T>
T* Got(T* object) {
  cm::Check(object == nullptr ? -1 : 0, "a verb");
  return object;
}

void Done(int error) { cm::Check(rdma_seterrno(error), "a verb"); }

cm::Address AddressOfWorker(uint32_t index) {
  return {"127.0.0.1", static_cast<uint16_t>(kFirstPort + index)};
}

// How to reach a room.
struct Key {
  uint64_t address;
  uint32_t rkey;
  uint32_t xrc_srq;
};

struct Room {
  explicit Room(ibv_pd* pd) : mr(Got(ibv_reg_mr(pd, pages.As<void>(), kRoomBytes, kFullAccess))) {}

  Pages pages{kRoomBytes};
  Owned<ibv_mr> mr;
};

class Worker {
 public:
  Worker(uint32_t index, int xrc_file, uint64_t seed)
      : listener_(door_.Listen(AddressOfWorker(index))),
        completions_(Got(ibv_create_comp_channel(context()))),
        cq_(Got(ibv_create_cq(context(), 16, nullptr, completions_.get(), 0))),
        domain_(Got(OpenXrcDomain(context(), xrc_file))),
        srq_(Got(CreateXrcSrq(domain_.get(), listener_->pd, cq_.get(), {1, 1}))),
        random_(seed) {}

  // Returns once the device has gone.
  void Run(uint32_t workers) {
    const std::jthread host([this] { Host(); });
    const std::jthread watch([this] { AwaitDeviceFatal(); });
    while (!device_gone_) {
      try {
        const uint32_t index = random_.Below(workers);
        Visit(AddressOfWorker(index));
        std::printf("%u", index);
      } catch (const std::runtime_error&) {
        continue;
      }
    }
  }

 private:
  struct Guest {
    explicit Guest(rdma_cm_id* request) : id(request) {}

    std::optional<Room> room;
    cm::Id id;
  };

  ibv_context* context() const { return listener_->verbs; }

  Key KeyOf(const Room& room) const {
    Key key{AddressOf(room.mr->addr), room.mr->rkey};
    Done(ibv_get_srq_num(srq_.get(), &key.xrc_srq));
    return key;
  }

  void AwaitDeviceFatal() {
    for (ibv_async_event event{}; event.event_type != IBV_EVENT_DEVICE_FATAL;) {
      if (ibv_get_async_event(context(), &event) != 0) Die("no DEVICE_FATAL came");
      ibv_ack_async_event(&event);
    }
    device_gone_ = true;
  }

  void Host() {
    std::map<rdma_cm_id*, Guest> guests;
    for (rdma_cm_event* event = nullptr; rdma_get_cm_event(door_.get(), &event) == 0;) {
      rdma_cm_id* id = event->id;
      const rdma_cm_event_type type = event->event;
      rdma_ack_cm_event(event);
      const bool stays = type == RDMA_CM_EVENT_CONNECT_REQUEST
                             ? Admit(guests.try_emplace(id, id).first->second)
                             : type == RDMA_CM_EVENT_ESTABLISHED;
      if (!stays) guests.erase(id);
    }
  }

  bool Admit(Guest& guest) const {
    try {
      const Key key = KeyOf(guest.room.emplace(listener_->pd));
      cm::CreateQp(guest.id, cq_.get());
      rdma_conn_param answer{&key, sizeof key, 1, 1};
      return rdma_accept(guest.id.get(), &answer) == 0;
    } catch (const std::runtime_error&) {
      return false;
    }
  }

  static cm::Event Await(const cm::Channel& channel, rdma_cm_event_type type) {
    if (!channel.Readable(kPatienceMilliseconds)) Die("no rdma_cm event came");
    return channel.Expect(type);
  }

  void Visit(const cm::Address& host) {
    const cm::Channel channel;
    const cm::Id id = channel.Resolve(host);
    uint8_t timeout = kAckTimeout;
    cm::Check(rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1),
              "rdma_set_option");
    cm::CreateQp(id, cq_.get());
    rdma_conn_param offer{.responder_resources = 1, .initiator_depth = 1, .retry_count = 7};
    cm::Check(rdma_connect(id.get(), &offer), "rdma_connect");
    Key key{};
    std::memcpy(&key, Await(channel, RDMA_CM_EVENT_ESTABLISHED).private_data.data(), sizeof key);

    const Room own(id->pd);
    Exchange(id->qp, own, key);
    ExchangeOverXrc(id, own, key);
    // Otherwise the id is destroyed while it is connected.
    if (random_.OneIn(2) && rdma_disconnect(id.get()) == 0) {
      Await(channel, RDMA_CM_EVENT_DISCONNECTED);
    }
  }

  // One target is lent to the host, to this process, and to the host again.
  void ExchangeOverXrc(const cm::Id& id, const Room& own, const Key& key) {
    const Room spare(id->pd);
    ibv_qp_init_attr_ex shape{.send_cq = cq_.get(),
                              .cap = {4, 0, 1},
                              .qp_type = IBV_QPT_XRC_SEND,
                              .comp_mask = IBV_QP_INIT_ATTR_PD,
                              .pd = id->pd};
    const Owned<ibv_qp> sender(Got(ibv_create_qp_ex(context(), &shape)));
    const Owned<ibv_qp> target(Got(CreateXrcTarget(context(), domain_.get())));
    const ibv_global_route route = cm::QueryQp(id->qp).ah_attr.grh;
    // The timer towards an XRC target is real, so it allows for a busy machine.
    const QpOptions options{.timeout = 14};
    Done(BringUp(sender.get(), {route.sgid_index, route.dgid, target->qp_num}, options));
    Done(BringUp(target.get(), {route.sgid_index, route.dgid, sender->qp_num}, options));
    for (const Key& next : {key, KeyOf(spare), key}) Exchange(sender.get(), own, next);
  }

  void Exchange(ibv_qp* qp, const Room& own, const Key& key) {
    const Bytes bytes = own.pages.bytes().first(random_.Between(1, kRoomBytes));
    const uint64_t pattern = random_.Next();
    ibv_sge piece{AddressOf(bytes.data()), static_cast<uint32_t>(bytes.size()), own.mr->lkey};
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
      FillPattern(bytes, opcode == IBV_WR_RDMA_WRITE ? pattern : ~pattern);
      ibv_send_wr request{
          .sg_list = &piece, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
      SetRemote(request, key.address, key.rkey);
      request.qp_type.xrc.remote_srqn = key.xrc_srq;
      ibv_send_wr* refused = nullptr;
      Done(ibv_post_send(qp, &request, &refused));
      if (AwaitCompletion() != IBV_WC_SUCCESS) throw std::runtime_error("the host has gone");
    }
    if (FindPatternMismatch(bytes, pattern)) Die("a wrong byte came back");
  }

  // A wait that never ends shows as a worker that prints no more.
  ibv_wc_status AwaitCompletion() const {
    for (bool may_wait = true;;) {
      ibv_req_notify_cq(cq_.get(), 0);
      if (ibv_wc completion{}; ibv_poll_cq(cq_.get(), 1, &completion) == 1)
        return completion.status;
      if (!may_wait) Die("a request was never completed");
      ibv_cq* cq = nullptr;
      void* unused = nullptr;
      may_wait = ibv_get_cq_event(completions_.get(), &cq, &unused) == 0;
      if (may_wait) ibv_ack_cq_events(cq, 1);
    }
  }

  const cm::Channel door_;
  const cm::Id listener_;
  const Owned<ibv_comp_channel> completions_;
  const Owned<ibv_cq> cq_;
  const Owned<ibv_xrcd> domain_;
  const Owned<ibv_srq> srq_;
  Random random_;
  std::atomic<bool> device_gone_ = false;
};

}  // namespace
}  // namespace uroce::tests

int main(int argc, char** argv) {
  if (argc != 5) uroce::tests::Die("usage: crash_worker INDEX COUNT XRC_FILE SEED");
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  try {
    const int xrc_file = open(argv[3], O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    uroce::tests::Worker(std::atoi(argv[1]), xrc_file, std::atoi(argv[4])).Run(std::atoi(argv[2]));
  } catch (const std::runtime_error& error) {
    std::fprintf(stderr, "crash_worker: cannot start: %s\n", error.what());
  }
  return uroce::tests::kDeviceGone;
}
