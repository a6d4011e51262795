// Many to one: a sender reserves a slot of the receiver's ring by fetch-and-add, then writes it.
// The receiver's memory does not grow with the number of senders, but a message takes three half
// round trips.

#include "examples/channels/channel.h"

namespace channels {
namespace {

struct SharedRingLayout {
  Remote ring;
  Remote reserved;  // How many slots senders have taken.
  Remote consumed;
};

class SharedRingSender : public Sender {
 public:
  SharedRingSender(Connection& connection, size_t words)
      : connection_(connection),
        staging_(connection.domain(), words),
        layout_(connection.Exchange(SharedRingLayout{})) {}

  // One round trip reserves the slots of the whole batch.
  void BeginBatch(uint64_t count) override {
    next_ = connection_.FetchAndAdd(layout_.reserved, count);
    batch_end_ = next_ + count;
  }

  void Send(Words message) override {
    if (next_ == batch_end_) BeginBatch(1);
    const uint64_t number = next_++;
    WaitUntil([&] {
      if (!HasSlot(number, consumed_)) consumed_ = connection_.ReadWord(layout_.consumed);
      return HasSlot(number, consumed_);
    });
    staging_.Write(connection_, message, sent_++, layout_.ring, number);
  }

 private:
  Connection& connection_;
  StampedRing staging_;
  SharedRingLayout layout_;
  uint64_t consumed_ = 0;  // As last read.
  uint64_t sent_ = 0;
  uint64_t next_ = 0;
  uint64_t batch_end_ = 0;
};

class HostCounter {
 public:
  explicit HostCounter(ibv_pd* domain) : word_(domain, 1, IBV_ACCESS_REMOTE_ATOMIC) {}
  Remote remote() const { return word_.remote(); }

 private:
  Buffer word_;
};

// A counter in the device's own memory, which spares hardware a PCIe round trip for each atomic.
class DeviceCounter {
 public:
  explicit DeviceCounter(ibv_pd* domain) {
    const uint64_t zero = 0;
    ibv_alloc_dm_attr attributes = {.length = sizeof zero, .log_align_req = 3};
    memory_.reset(ibv_alloc_dm(domain->context, &attributes));
    Check(memory_ != nullptr, "ibv_alloc_dm");
    errno = ibv_memcpy_to_dm(memory_.get(), 0, &zero, sizeof zero);
    Check(errno == 0, "ibv_memcpy_to_dm");
    constexpr unsigned kAccess =
        IBV_ACCESS_ZERO_BASED | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    region_.reset(ibv_reg_dm_mr(domain, memory_.get(), 0, sizeof zero, kAccess));
    Check(region_ != nullptr, "ibv_reg_dm_mr");
  }
  Remote remote() const { return {.address = 0, .key = region_->rkey}; }

 private:
  std::unique_ptr<ibv_dm, int (*)(ibv_dm*)> memory_{nullptr, ibv_free_dm};
  std::unique_ptr<ibv_mr, int (*)(ibv_mr*)> region_{nullptr, ibv_dereg_mr};
};

template <typename Counter>
class SharedRingReceiver : public Receiver {
 public:
  SharedRingReceiver(Connections connections, size_t words)
      : ring_(connections[0]->domain(), words, IBV_ACCESS_REMOTE_WRITE),
        reserved_(connections[0]->domain()),
        consumed_(connections[0]->domain(), 1, IBV_ACCESS_REMOTE_READ) {
    const SharedRingLayout layout = {ring_.remote(), reserved_.remote(), consumed_.remote()};
    for (const auto& connection : connections) connection->Exchange(layout);
  }

  void Receive(Words message) override {
    const uint64_t number = consumed_[0];
    ring_.Take(number, message);
    std::atomic_ref(consumed_[0]).store(number + 1, std::memory_order_release);
  }

 private:
  StampedRing ring_;
  Counter reserved_;
  Buffer consumed_;
};

}  // namespace

std::unique_ptr<Sender> MakeSharedRingSender(Connections connections, size_t words) {
  return std::make_unique<SharedRingSender>(*connections[0], words);
}

std::unique_ptr<Receiver> MakeSharedRingReceiver(Connections connections, size_t words) {
  return std::make_unique<SharedRingReceiver<HostCounter>>(connections, words);
}

std::unique_ptr<Receiver> MakeDeviceSharedRingReceiver(Connections connections, size_t words) {
  return std::make_unique<SharedRingReceiver<DeviceCounter>>(connections, words);
}

}  // namespace channels
