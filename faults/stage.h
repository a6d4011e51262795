#pragma once

#include <array>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "faults/injector.h"

namespace uroce::faults {

// One arrival of a frame at the far end of the stage.
struct Arrival {
  roce::Duration delay{};
  bool is_copy = false;
  bool marked = false;                  // See MarkCongestion().
  std::optional<uint32_t> flipped_bit;  // See FlipBit().
  bool finds_no_receive = false;
};

// What becomes of a frame. The pointers last until their fault is removed.
struct Fate {
  // None if it is dropped, and two if it is duplicated.
  absl::InlinedVector<Arrival, 2> arrivals;
  Strikes strikes;
  std::array<const Fault*, kFaultKinds> struck{};  // The last of each kind.
  const Fault* dropped_by = nullptr;
  const Fault* marked_by = nullptr;
  bool fails_receiver = false;  // A qp-error or fatal is for that end, and not for the sender.

  // These two are only for a sender that can wait. The frame leaves the sender's own link after
  // `held`, and an ACK timer should count from then. The sender should get no room for more frames
  // until `sender_waits` has passed.
  roce::Duration held{};
  roce::Duration sender_waits{};

  const Fault* By(FaultKind kind) const { return struck[static_cast<size_t>(kind)]; }
  bool Untouched() const {
    return struck == decltype(struck){} && arrivals.front().delay == roce::Duration();
  }
};

// Gives each fault its meaning, for the engine and the simulator alike. They only carry out a
// frame's fate, each with its own clock and its own way of holding frames.
//
// Whatever the order of the specs, a frame meets them in this one: what drops it, the queue of a
// rate limit, the line with its delay and jitter, and last what makes it alone late.
class Stage {
 public:
  // Each fault's window starts at `now`.
  explicit Stage(const Faults& faults = {}, uint64_t seed = 0, roce::Time now = {}) {
    SetSeed(seed);
    for (const Fault& fault : faults) Add(fault, now);
  }

  void SetSeed(uint64_t seed) { injector_.SetSeed(seed); }
  const Fault& Add(const Fault& fault, roce::Time now) { return injector_.Add(fault, now); }
  // Takes what Add() returned.
  void Remove(const Fault& fault);
  const Injector& injector() const { return injector_; }
  void ForgetFlow(uint64_t flow) { injector_.Forget(flow); }
  // For a caller that has sent all delayed frames on early. Later ones do not wait behind them.
  void ForgetDelayedFrames();

  Fate Pass(const Route& route, const roce::Packet& packet, roce::Time now);

 private:
  // When each of many things is next free. Times that have passed are forgotten now and then.
  template <typename Key>
  class FreeTimes {
   public:
    // No earlier than `now`.
    roce::Time& At(const Key& key, roce::Time now);
    absl::flat_hash_map<Key, roce::Time>& all() { return times_; }

   private:
    absl::flat_hash_map<Key, roce::Time> times_;
    size_t size_after_sweep_ = 0;
  };

  // Returns how long the frame takes to leave the queue.
  roce::Duration Enqueue(const Fault& fault, const Route& route, const roce::Packet& packet,
                         roce::Time now, Fate& fate);
  // Returns `delay`, or more if the frame would otherwise overtake one of its connection.
  roce::Duration KeepOrder(const Route& route, const roce::Packet& packet, roce::Time now,
                           roce::Duration delay);

  Injector injector_;
  FreeTimes<std::pair<const Fault*, uint64_t>> queues_;  // By rate limit and host.
  FreeTimes<uint64_t> lines_;                            // By direction of a connection.
};

// These two change a frame that ParseFrame() accepts, and it still does.

// Sets the IP header's ECN field to "congestion experienced".
void MarkCongestion(roce::MutableBytes frame);
// Flips the bit that an Arrival names. It lies after the headers, so that a capture still shows
// what the frame was.
void FlipBit(roce::MutableBytes frame, uint32_t bit);

}  // namespace uroce::faults
