#pragma once

#include <deque>
#include <memory>

#include "pmd/engine/fabric.h"
#include "pmd/engine/nic.h"
#include "sim/fabric/carrier.h"
#include "tools/simulate/live.h"

namespace uroce::pmd {

// --fabric: runs a scenario's links and switches by the real clock. Device n of the cluster is the
// scenario's host n.
//
// With a slowdown, every rate is divided by it and every time multiplied, while sizes stay. The
// queues then behave just as the scenario's do, and a program's wait for a core counts for less.
class LiveFabric final : public Fabric {
 public:
  static absl::StatusOr<std::unique_ptr<LiveFabric>> Open(const Settings& settings);
  LiveFabric(const Settings& settings, simulate::LiveScenario scenario);

  void Serve(ControlServer& server, Nic& nic);

  FabricPace pace() const override;
  bool HasRoom(uint32_t from_device, const roce::Packet& packet) const override;
  void Send(uint32_t from_device, uint32_t to_device, roce::Bytes frame, const roce::Packet& packet,
            uint32_t source_qp) override;
  void AfterFramesSoFar(std::function<void()> then) override;
  bool Poll(const Arrival& arrive) override;
  roce::Time Rest() override;

 private:
  struct Waiter {
    uint32_t batch;  // Of frames, after which it is called.
    roce::Time since;
    std::function<void()> then;
  };

  // Whether a deadlock keeps the packet from ever leaving its device.
  bool IsStuck(uint32_t from_device, const roce::Packet& packet) const;
  void LookForDeadlock(roce::Time now);
  sim::fabric::Picos SimulatedAt(roce::Time time) const;
  bool CallWaiters(roce::Time now);
  // Empty if it has kept up.
  std::string Lag() const;
  std::string Status() const;
  absl::StatusOr<std::string> Conclude(const roce::Counters& counters) const;

  const Settings& settings_;
  const uint32_t slowdown_;
  const simulate::LiveScenario scenario_;
  sim::fabric::Carrier carrier_;
  std::optional<roce::Time> start_;  // Of the first frame.
  std::deque<Waiter> waiters_;
  roce::Time next_look_{};
  Nic* nic_ = nullptr;
  roce::Time next_deadlock_search_{};
  std::string deadlock_;  // In words. Empty while there is none.

  std::optional<roce::Time> caught_up_at_;  // Last. Unset while the fabric is empty.
  roce::Duration harmless_lag_{};
  roce::Duration busy_{};
  roce::Duration behind_{};
  roce::Duration worst_lag_{};
};

}  // namespace uroce::pmd
