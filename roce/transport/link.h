#pragma once

#include <cstddef>
#include <cstdint>

#include "roce/ring_queue.h"
#include "roce/time.h"
#include "roce/wire/psn.h"

namespace uroce::roce {

class QueuePair;

enum class FrameKind : uint8_t {
  kMessage,          // A send or a response: its receiver polls for what it causes.
  kOneSided,         // A request that its receiver's program will not know of.
  kDatagram,         // A link may drop it rather than hold its QP up for long.
  kAcknowledgement,  // A link may keep room for these three.
  kRefusal,          // A NAK.
  kNotification,     // A CNP.
};

// A way out for frames. While one is full, only the QPs that use it wait.
class Link {
 public:
  static constexpr uint32_t kShortTurn = 8;

  // A QP sends so many packets in a row, and the link is flushed as often.
  explicit Link(uint32_t packets_per_turn = kShortTurn) : packets_per_turn_(packets_per_turn) {}
  virtual ~Link() = default;

  // Room for a frame, or null if the link is full. Without Commit() the room is given up.
  virtual uint8_t* Reserve(size_t bytes, FrameKind kind) = 0;
  // The frame's ICRC is not filled in.
  virtual void Commit(size_t bytes, FrameKind kind, uint32_t source_qp) = 0;
  // Ends a burst.
  virtual void Flush() {}

  // Whether committed frames stay out of the peer's sight until a flush, yet reach it should this
  // process die. Adapter::Receive() then commits each ACK at once, since a program may exit as soon
  // as it sees the data. The link's owner flushes it after receiving.
  virtual bool Stages() const { return false; }
  // If the last frame is a staged ACK from that QP, makes it cover more. Returns whether it did.
  virtual bool ExtendAck(uint32_t /*source_qp*/, Psn /*psn*/, uint32_t /*msn*/) { return false; }

  // Whether the peer has dealt with all that was sent until `time`. While it has not, ACK timers
  // are held until Adapter::ReleaseHeldTimers(). Only a link to a local process can tell.
  virtual bool PeerHasCaughtUp(Time /*time*/) { return true; }

  // The QPs that wait for a turn on this link, and the turns that have ended so far.
  size_t waiting_qps() const { return waiting_.size(); }
  uint64_t turns() const { return turns_; }

 private:
  friend class Scheduler;
  uint32_t packets_per_turn_;
  RingQueue<QueuePair*> waiting_;
  uint64_t turns_ = 0;
  bool listed_ = false;
};

// How a QP's turn on a link, or one step of it, ended.
enum class SendResult : uint8_t { kIdle, kMore, kLinkFull };

}  // namespace uroce::roce
