#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "roce/invariant.h"
#include "roce/transport/notifier.h"
#include "roce/transport/queue_pair.h"

namespace uroce::roce {

class RateLimit;

// The transport of one channel adapter. Frames and time go in; frames leave through the Host's
// links, and completions through the CQs. It is not thread-safe.
//
// Its owner keeps the CQs and SRQs, and must keep each for as long as a QP uses it.
class Adapter {
 public:
  // `seed` makes the memory keys.
  Adapter(Host& host, Dma& dma, Counters& counters, uint64_t seed);
  Adapter(Host& host, Dma& dma, Counters& counters, std::shared_ptr<KeyTable> keys);
  Adapter(const Adapter&) = delete;
  Adapter& operator=(const Adapter&) = delete;
  ~Adapter();

  Memory& memory() { return environment_.memory; }

  // Call this before any QP connects.
  void SetCongestion(const CongestionConfig& config) { environment_.congestion = config; }
  void SetQuirks(const Quirks& quirks) { environment_.quirks = quirks; }
  // Holds all QPs together to a rate in bits a second on the wire, which becomes the line rate; 0
  // lifts the limit. Bytes read from or placed in memory that is registered without relaxed
  // ordering are held to a share of that rate.
  void SetLinkRate(uint64_t bits_per_second, double share_without_relaxed_ordering = 1);
  // Whether such memory has used up its share. If so, leave frames unread until NextDeadline().
  bool WaitsForMemory() { return memory_limit_ != nullptr && IsShut(*memory_limit_); }

  // For a network that can lose frames: see PeerWindows. Long reads then go in several requests.
  void BoundBytesInFlight(uint64_t per_peer) {
    if (!environment_.windows.enabled()) environment_.windows.Enable(per_peer);
  }

  // The time for all calls until the next one. It must never go back.
  void SetTime(Time now) {
    UROCE_ASSERT(now >= environment_.now);
    environment_.now = now;
  }

  // The number must not be in use.
  QueuePair& CreateQp(const QpConfig& config);
  QueuePair* FindQp(uint32_t number);
  void DestroyQp(uint32_t number);
  // Moves every QP to the error state.
  void FailAllQps();
  void WithholdReceives(bool withheld) { environment_.receives_withheld = withheld; }

  void AddXrcSrq(ReceiveQueue& srq);
  void RemoveXrcSrq(ReceiveQueue& srq);
  void Attach(const Gid& group, QueuePair& qp);
  void Detach(const Gid& group, QueuePair& qp);
  size_t MembersOf(const Gid& group) const;

  // Takes one Ethernet frame. Whoever took it off a wire has checked its ICRC.
  void Receive(Bytes frame);
  void Receive(const Packet& packet);

  // Sends a bounded burst on each link. Returns false if no QP could do anything.
  bool Transmit(uint32_t packets_per_link = 64) {
    if (environment_.windows.HasAdmitted()) WakeAdmitted();
    const bool notified = notifier_.OwesCnps() && notifier_.Transmit();
    return (link_limit_ == nullptr ? environment_.scheduler.Run(packets_per_link)
                                   : TransmitWithinLimits(packets_per_link)) ||
           notified;
  }
  // Whether anything still waits for a link. A paced QP waits for NextDeadline() instead.
  bool HasBacklog() const {
    return environment_.scheduler.HasWaitingQps() || notifier_.OwesCnps() ||
           environment_.windows.HasAdmitted();
  }

  // Receive what has arrived first, or a timer may fire for an ACK that is already here.
  void FireTimers();
  // When to call FireTimers(), and Transmit() after it. Any other call may bring it forward.
  Time NextDeadline() const {
    return std::min(
        std::min(environment_.timers.NextDeadline(), environment_.pacing_timers.NextDeadline()),
        std::min(std::min(notifier_.NextDeadline(), environment_.windows.NextDeadline()),
                 limits_open_at_));
  }
  // Lets the timers that were held ask Link::PeerHasCaughtUp() again.
  void ReleaseHeldTimers();

  // Moves a link's QPs to whatever the Host now gives for them, so that it can be destroyed.
  void Abandon(Link& link);

 private:
  bool TransmitWithinLimits(uint32_t packets_per_link);
  bool IsShut(RateLimit& limit);
  void WakeAdmitted();

  Environment environment_;
  Notifier notifier_{environment_};
  std::unique_ptr<RateLimit> link_limit_;
  std::unique_ptr<RateLimit> memory_limit_;
  Time limits_open_at_ = kNever;
  std::unordered_map<uint32_t, std::unique_ptr<QueuePair>> qps_;
  QueuePair* last_found_ = nullptr;
  std::map<Gid, std::vector<QueuePair*>> groups_;
  std::vector<uint32_t> held_timers_;
};

}  // namespace uroce::roce
