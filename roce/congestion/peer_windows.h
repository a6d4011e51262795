#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>

#include "roce/ring_queue.h"
#include "roce/time.h"
#include "roce/wire/address.h"

namespace uroce::roce {

// Where frames can be lost, this bounds the data that all reliable QPs together have on its way to
// or from one peer. The peer's socket then does not overflow, and go-back-N repeats little. A loss
// halves the peer's window, and deliveries open it again.
class PeerWindows {
  struct Window;

 public:
  // A packet takes about this much more than its payload in a socket's buffer.
  static constexpr uint32_t kPacketOverhead = 1024;
  // Room is asked for in stretches of a message. Each ends in a packet that the peer must answer.
  static constexpr uint32_t StretchFor(uint32_t path_mtu) {
    return std::min(64U, 64 * 1024 / path_mtu);
  }
  // Two stretches at any MTU, so that the second shows a loss at the end of the first.
  static constexpr uint64_t kLeastBytes = 256 * 1024;
  // What has had no answer for one to two of these is in no buffer any more. So a QP whose peer is
  // gone does not hold up the others.
  static constexpr Duration kPeriod = std::chrono::milliseconds(30);

  // One QP's part of a window. Positions are its requester's.
  class Share {
   public:
    bool joined() const { return window_ != nullptr; }
    // The end of the packets that it may send.
    uint64_t end() const { return end_; }

   private:
    friend PeerWindows;
    Window* window_ = nullptr;
    uint32_t qp_ = 0;
    uint32_t packet_bytes_ = 0;
    uint32_t packets_ = 0;
    uint32_t wanted_ = 0;  // Zero unless it waits.
    uint64_t end_ = 0;
    int64_t period_ = 0;  // In which `packets_` last changed.
  };

  explicit PeerWindows(const Time& now) : now_(now) {}

  bool enabled() const { return most_bytes_ != 0; }
  // It can be called while QPs send, but only once.
  void Enable(uint64_t most_bytes) { most_bytes_ = std::max(most_bytes, kLeastBytes); }

  void Join(Share& share, const Gid& peer, uint32_t qp, uint32_t path_mtu);
  void Leave(Share& share);

  // Asks for room for the packets from `next` to `end`. If it returns false, the QP is in line, and
  // TakeAdmitted() names it once it has the room.
  bool Ask(Share& share, uint64_t next, uint64_t end);
  // How many more packets Ask() would admit at once.
  uint64_t Spare(const Share& share) const;
  void OnAcknowledged(Share& share, uint64_t unacked);
  // The QP goes back, or sends no more. It gives up its room and its place in line.
  void GiveUp(Share& share);
  void OnLoss(const Share& share);

  bool HasAdmitted() const { return !admitted_.empty(); }
  uint32_t TakeAdmitted() { return admitted_.PopFront(); }

  Time NextDeadline() const { return deadline_; }
  void OnDeadline();

 private:
  struct Window {
    Gid peer;
    uint64_t limit = 0;
    size_t shares = 0;
    int64_t period = 0;
    std::array<uint64_t, 2> bytes{};  // Of this period, and of the one before.
    RingQueue<Share*> line;

    uint64_t room() const { return limit - std::min(limit, bytes[0] + bytes[1]); }
  };

  void Age(Window& window) const;
  static void Hold(Share& share, uint32_t packets);
  void Admit(Window& window);

  const Time& now_;
  uint64_t most_bytes_ = 0;
  std::map<Gid, Window> windows_;
  RingQueue<uint32_t> admitted_;
  Time deadline_ = kNever;
};

}  // namespace uroce::roce
