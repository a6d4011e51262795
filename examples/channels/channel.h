#pragma once

#include <algorithm>
#include <memory>
#include <span>

#include "examples/channels/connection.h"

// A channel carries messages of one size, in order, through a ring of slots. Message number n
// uses slot n % kSlots.
namespace channels {

inline constexpr uint64_t kSlots = 256;
static_assert(kSlots > Connection::kSendDepth,
              "a slot is refilled only after its send has finished");
static_assert(kSlots < Connection::kReceiveDepth);

using Connections = std::span<const std::unique_ptr<Connection>>;

class Sender {
 public:
  virtual ~Sender() = default;
  // Promises that the next `count` messages follow without a pause.
  virtual void BeginBatch(uint64_t /*count*/) {}
  // Waits while the ring is full.
  virtual void Send(Words message) = 0;
};

class Receiver {
 public:
  virtual ~Receiver() = default;
  // Waits while the ring is empty.
  virtual void Receive(Words message) = 0;
};

// Each end is made from its connections to the other ends, and from the message size in words.
using MakeSender = std::unique_ptr<Sender>(Connections connections, size_t words);
using MakeReceiver = std::unique_ptr<Receiver>(Connections connections, size_t words);

MakeSender MakeSendSender, MakeWriteRingSender, MakeSharedRingSender, MakeReadRingSender;
MakeReceiver MakeSendReceiver, MakeWriteRingReceiver, MakeSharedRingReceiver,
    MakeDeviceSharedRingReceiver, MakeReadRingReceiver;

// Tells a sender which slots are free again. One write for many messages keeps the cost low.
inline void ReportConsumed(Connection& connection, uint64_t consumed, Remote senders_copy) {
  if (consumed % (kSlots / 4) == 0) connection.WriteWord(consumed, senders_copy);
}

inline bool HasSlot(uint64_t number, uint64_t consumed) { return number < consumed + kSlots; }

// Slots that end in a stamp, the message's number plus one. The device places a write in order,
// so a reader that sees the stamp sees the message, and no old lap is taken for a new one.
class StampedRing {
 public:
  StampedRing(ibv_pd* domain, size_t words, int remote_access = 0)
      : words_(words), slots_(domain, kSlots * (words + 1), remote_access) {}

  Remote remote() const { return slots_.remote(); }

  // Stages `message` here as the sender's `nth`, and writes it into `ring` as message `number`.
  void Write(Connection& connection, Words message, uint64_t nth, Remote ring, uint64_t number) {
    std::ranges::copy(message, &slots_[Start(nth)]);
    slots_[Start(nth) + words_] = number + 1;
    connection.Write(slots_.Piece(Start(nth), words_ + 1), ring.Word(Start(number)));
  }

  // Polls memory, with no verb, until message `number` is there.
  void Take(uint64_t number, Words message) {
    WaitUntil([&] { return Load(slots_[Start(number) + words_]) == number + 1; });
    std::ranges::copy(slots_.Span(Start(number), words_), message.begin());
  }

 private:
  size_t Start(uint64_t number) const { return number % kSlots * (words_ + 1); }

  size_t words_;
  Buffer slots_;
};

}  // namespace channels
