#pragma once

#include <array>
#include <memory>

#include "verbs_provider/runtime/lane_thread.h"

namespace uroce::verbs_provider {

// A process's lanes. They open as they are needed, and stay until the last device closes. Unless a
// call says otherwise, it needs the runtime's mutex.
class Lanes {
 public:
  explicit Lanes(Attachment& attachment) : attachment_(attachment) {}

  // Returns 0 or an errno.
  int Open();
  void Stop();

  // These three need no lock.
  bool through_engine() const { return attachment_.through_engine(); }
  Lane& first() const { return *lanes_.front(); }
  std::span<const std::unique_ptr<Lane>> all() const { return {lanes_.data(), count_}; }

  // The lane for a QP whose CQs and SRQ have none yet: an unused one, if there can be one.
  Lane& Choose();

  // Takes every lane's lock.
  void lock();
  void unlock();

 private:
  friend class LaneUse;

  void Join(Lane& lane, Lane& other);
  void Separate(Lane& lane);

  Attachment& attachment_;
  std::array<LaneGroup, pmd::kMaxLanes> groups_;
  std::array<std::unique_ptr<Lane>, pmd::kMaxLanes> lanes_;
  std::array<uint32_t, pmd::kMaxLanes> uses_{};
  std::atomic<size_t> count_ = 0;
  size_t most_ = pmd::kMaxLanes;
  // More threads than cores would only take turns, and each would have to be woken for that.
  std::array<LaneThread, pmd::kMaxLanes> threads_;
};

// Says whose lock guards a CQ or an SRQ. That is the first lane's until a QP uses the queue.
class LaneUse {
 public:
  explicit LaneUse(Lanes& lanes) : lanes_(lanes), lane_(&lanes.first()) {}
  LaneUse(const LaneUse&) = delete;
  LaneUse& operator=(const LaneUse&) = delete;
  ~LaneUse();

  // These two need the runtime's mutex.
  bool placed() const { return placed_; }
  // From here on that lane's lock guards the queue too.
  void ShareWith(Lane& lane);

  Lane& lane() const { return *lane_.load(std::memory_order_acquire); }
  [[nodiscard]] std::unique_lock<Lane> Lock() const {
    while (true) {
      std::unique_lock lock(lane());
      if (lock.mutex() == &lane()) return lock;
    }
  }
  // For a CQ. It needs the lock.
  void SetArmed(bool armed) { lane().CountArmedCqs(armed - std::exchange(armed_, armed)); }

 private:
  Lanes& lanes_;
  std::atomic<Lane*> lane_;
  bool placed_ = false;
  bool armed_ = false;
};

}  // namespace uroce::verbs_provider
