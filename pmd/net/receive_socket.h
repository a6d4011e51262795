#pragma once

#include <array>
#include <vector>

#include "pmd/net/network.h"
#include "pmd/net/sockets.h"
#include "roce/wire/batch.h"

namespace uroce::pmd {

// A socket that frames arrive on, singly or in batches. The engine sleeps until it has some.
class ReceiveSocket {
 public:
  ReceiveSocket(Descriptor socket, EventLoop& loop, roce::Counters& counters);
  virtual ~ReceiveSocket() = default;

  // What a socket like this one holds, in the direction where it holds less.
  uint64_t buffer_bytes() const { return buffer_bytes_; }
  // An answer may come before the event loop next looks.
  void ExpectFrames() { ready_ = true; }
  // Returns whether there was anything.
  bool Receive(FrameSink take);

 protected:
  // `data` has room for an envelope before it.
  virtual void OnMessage(msghdr& message, roce::MutableBytes data, FrameSink take) = 0;
  static void Split(roce::Batch& batch, FrameSink take);

 private:
  // Few enough batches to stay in the cache until they are passed on.
  static constexpr size_t kMessages = 4;
  static constexpr size_t kHeadroom = 128;
  static constexpr size_t kRoom = roce::kMaxBatchBytes + roce::kMaxEnvelopeBytes;

  struct alignas(64) Slot {
    std::array<uint8_t, kHeadroom + kRoom> bytes;
    sockaddr_storage source;
    alignas(cmsghdr) uint8_t control[192];
    iovec data;
  };

  void CountOverflow();

  Descriptor socket_;
  roce::Counters& counters_;
  EventLoop::Watch watch_;
  uint64_t buffer_bytes_ = 0;
  uint32_t drops_counted_ = 0;
  bool ready_ = true;
  bool was_full_ = false;
  std::vector<Slot> slots_{kMessages};
};

}  // namespace uroce::pmd
