// One to one: the sender writes into the receiver's ring, and the receiver polls its own memory.
// A message takes half a round trip and no receive request.

#include "examples/channels/channel.h"

namespace channels {
namespace {

class WriteRingSender : public Sender {
 public:
  WriteRingSender(Connection& connection, size_t words)
      : connection_(connection),
        staging_(connection.domain(), words),
        consumed_(connection.domain(), 1, IBV_ACCESS_REMOTE_WRITE),
        ring_(connection.Exchange(consumed_.remote())) {}

  void Send(Words message) override {
    WaitUntil([&] { return HasSlot(sent_, Load(consumed_[0])); });
    staging_.Write(connection_, message, sent_, ring_, sent_);
    ++sent_;
  }

 private:
  Connection& connection_;
  StampedRing staging_;
  Buffer consumed_;
  Remote ring_;
  uint64_t sent_ = 0;
};

class WriteRingReceiver : public Receiver {
 public:
  WriteRingReceiver(Connection& connection, size_t words)
      : connection_(connection),
        ring_(connection.domain(), words, IBV_ACCESS_REMOTE_WRITE),
        senders_copy_(connection.Exchange(ring_.remote())) {}

  void Receive(Words message) override {
    ring_.Take(consumed_++, message);
    ReportConsumed(connection_, consumed_, senders_copy_);
  }

 private:
  Connection& connection_;
  StampedRing ring_;
  Remote senders_copy_;
  uint64_t consumed_ = 0;
};

}  // namespace

std::unique_ptr<Sender> MakeWriteRingSender(Connections connections, size_t words) {
  return std::make_unique<WriteRingSender>(*connections[0], words);
}

std::unique_ptr<Receiver> MakeWriteRingReceiver(Connections connections, size_t words) {
  return std::make_unique<WriteRingReceiver>(*connections[0], words);
}

}  // namespace channels
