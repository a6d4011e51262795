// One to one, by send and receive. A message takes half a round trip.

#include "examples/channels/channel.h"

namespace channels {
namespace {

class SendSender : public Sender {
 public:
  SendSender(Connection& connection, size_t words)
      : connection_(connection),
        slots_(connection.domain(), kSlots * words),
        consumed_(connection.domain(), 1, IBV_ACCESS_REMOTE_WRITE) {
    connection_.Exchange(consumed_.remote());
  }

  void Send(Words message) override {
    // Sending with no receive posted would cost a NAK and a pause.
    WaitUntil([&] { return HasSlot(sent_, Load(consumed_[0])); });
    const size_t start = sent_++ % kSlots * message.size();
    std::ranges::copy(message, &slots_[start]);
    connection_.Send(slots_.Piece(start, message.size()));
  }

 private:
  Connection& connection_;
  Buffer slots_;
  Buffer consumed_;
  uint64_t sent_ = 0;
};

class SendReceiver : public Receiver {
 public:
  SendReceiver(Connection& connection, size_t words)
      : connection_(connection),
        slots_(connection.domain(), kSlots * words),
        senders_copy_(connection.Exchange(Remote{})) {
    for (size_t slot = 0; slot < kSlots; ++slot)
      connection_.PostReceive(slots_.Piece(slot * words, words));
  }

  void Receive(Words message) override {
    connection_.WaitForReceive();
    const size_t start = consumed_++ % kSlots * message.size();
    std::ranges::copy(slots_.Span(start, message.size()), message.begin());
    connection_.PostReceive(slots_.Piece(start, message.size()));
    ReportConsumed(connection_, consumed_, senders_copy_);
  }

 private:
  Connection& connection_;
  Buffer slots_;
  Remote senders_copy_;
  uint64_t consumed_ = 0;
};

}  // namespace

std::unique_ptr<Sender> MakeSendSender(Connections connections, size_t words) {
  return std::make_unique<SendSender>(*connections[0], words);
}

std::unique_ptr<Receiver> MakeSendReceiver(Connections connections, size_t words) {
  return std::make_unique<SendReceiver>(*connections[0], words);
}

}  // namespace channels
