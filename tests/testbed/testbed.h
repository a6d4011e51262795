#pragma once

#include <deque>
#include <functional>

#include "sim/fabric/nic.h"
#include "tests/testbed/endpoint.h"

namespace uroce::sim {

struct TestbedConfig {
  uint64_t seed = 1;
  roce::Duration delay = std::chrono::microseconds(1);  // From host to host.
  uint64_t rate = 100'000'000'000;
  std::vector<std::string> faults;  // Valid specs. A frame meets them once, in either direction.
  bool ipv6 = false;
};

// Hosts 0 and 1 on one switch of the simulated fabric. Its user plays their programs, with real
// memory, and moves the clock on step by step.
class Testbed {
 public:
  using Tap = std::function<void(roce::Time, roce::Bytes frame)>;

  // The tap sees each frame as it arrives, so after any fault.
  explicit Testbed(const TestbedConfig& config, Tap tap = {});

  void BoundBytesInFlight() {
    for (fabric::Nic& nic : nics_) nic.adapter().BoundBytesInFlight(roce::PeerWindows::kLeastBytes);
  }
  // For a new QP on that host, which talks to the other.
  QpPlace PlaceOn(uint32_t host);

  roce::Time now() const { return fabric::ClockAt(events_.now()); }
  // These two are of both hosts.
  const roce::Counters& counters() const { return site_.counters; }
  const std::vector<std::string>& explanations() const { return site_.notes; }
  // A digest of the time and the bytes of every arrival so far.
  uint64_t trace_hash() const { return trace_hash_; }

  // Sends what can be sent, and runs until a host has had a frame or a timer. Returns false if
  // there is none to wait for.
  bool Step();
  // Steps until there is nothing left, or `limit` has passed. Returns whether there is nothing.
  bool RunUntilQuiet(roce::Duration limit);

  // For fabric::Dispatch().
  void OnArrival(uint32_t host, fabric::Frame* frame);
  void OnHostTimer(uint32_t host) { nics_[host].OnTimer(); }
  void Pump(uint32_t host) { nics_[host].Pump(); }

 private:
  const bool ipv6_;
  const Tap tap_;
  const fabric::Scenario scenario_;
  const fabric::Plan plan_;
  fabric::EventQueue events_;
  fabric::Network network_;
  fabric::Site site_;
  roce::Dma memory_;
  std::deque<fabric::Nic> nics_;
  uint64_t trace_hash_ = 0;
};

}  // namespace uroce::sim
