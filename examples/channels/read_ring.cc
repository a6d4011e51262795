// One to many: the sender only fills its own ring. Each receiver polls the count of messages with
// one read and fetches the new ones with another, so a message takes at least three half round
// trips: the count's reply, and the second read.

#include "examples/channels/channel.h"

namespace channels {
namespace {

struct ReadRingLayout {
  Remote ring;
  Remote published;
  Remote consumed;  // This receiver's own word.
};

class ReadRingSender : public Sender {
 public:
  ReadRingSender(Connections connections, size_t words)
      : receivers_(connections.size()),
        ring_(connections[0]->domain(), kSlots * words, IBV_ACCESS_REMOTE_READ),
        published_(connections[0]->domain(), 1, IBV_ACCESS_REMOTE_READ),
        consumed_(connections[0]->domain(), receivers_, IBV_ACCESS_REMOTE_WRITE) {
    for (size_t i = 0; i < receivers_; ++i) {
      connections[i]->Exchange(
          ReadRingLayout{ring_.remote(), published_.remote(), consumed_.remote().Word(i)});
    }
  }

  void Send(Words message) override {
    const uint64_t number = published_[0];
    for (uint64_t& consumed : consumed_.Span(0, receivers_)) {
      WaitUntil([&] { return HasSlot(number, Load(consumed)); });
    }
    std::ranges::copy(message, &ring_[number % kSlots * message.size()]);
    std::atomic_ref(published_[0]).store(number + 1, std::memory_order_release);
  }

 private:
  size_t receivers_;
  Buffer ring_;
  Buffer published_;
  Buffer consumed_;
};

class ReadRingReceiver : public Receiver {
 public:
  ReadRingReceiver(Connection& connection, size_t words)
      : connection_(connection),
        copy_(connection.domain(), kSlots * words),
        layout_(connection.Exchange(ReadRingLayout{})) {}

  void Receive(Words message) override {
    if (consumed_ == fetched_) Fetch(message.size());
    const size_t start = consumed_++ % kSlots * message.size();
    std::ranges::copy(copy_.Span(start, message.size()), message.begin());
    ReportConsumed(connection_, consumed_, layout_.consumed);
  }

 private:
  // Copies the new messages, as far as the ring's end.
  void Fetch(size_t words) {
    WaitUntil([&] {
      if (published_ == fetched_) published_ = connection_.ReadWord(layout_.published);
      return published_ != fetched_;
    });
    const uint64_t slot = fetched_ % kSlots;
    const uint64_t count = std::min(published_ - fetched_, kSlots - slot);
    connection_.Read(copy_.Piece(slot * words, count * words), layout_.ring.Word(slot * words));
    fetched_ += count;
  }

  Connection& connection_;
  Buffer copy_;
  ReadRingLayout layout_;
  uint64_t published_ = 0;  // As last read.
  uint64_t fetched_ = 0;
  uint64_t consumed_ = 0;
};

}  // namespace

std::unique_ptr<Sender> MakeReadRingSender(Connections connections, size_t words) {
  return std::make_unique<ReadRingSender>(connections, words);
}

std::unique_ptr<Receiver> MakeReadRingReceiver(Connections connections, size_t words) {
  return std::make_unique<ReadRingReceiver>(*connections[0], words);
}

}  // namespace channels
