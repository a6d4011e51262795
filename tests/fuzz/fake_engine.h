#pragma once

#include <deque>
#include <string>

#include "pmd/net/device_set.h"
#include "pmd/net/dpdk.h"
#include "pmd/server/control_server.h"

// What surrounds the engine's services while they are fuzzed. Nothing here leaves the process.
namespace uroce::fuzz {

inline const roce::Gid kOwnIpv4 = *roce::Gid::Parse("192.0.2.1");
inline const roce::Gid kOwnIpv6 = *roce::Gid::Parse("2001:db8::1");
inline const roce::Gid kFarIpv4 = *roce::Gid::Parse("192.0.2.2");
inline const roce::Gid kGroupIpv4 = *roce::Gid::Parse("239.0.0.1");

// One device, on a wire that is a queue in memory. Only kFarIpv4 is reached through it.
class FakeNetwork final : public pmd::DeviceSet {
 public:
  FakeNetwork();

  void Arrive(std::vector<uint8_t> frame) { arrivals_.push_back(std::move(frame)); }
  bool Receive(pmd::FrameSink take) override;
  void Transmit(std::span<rte_mbuf*> frames) override { pmd::FreeFrames(frames); }

 private:
  void ResolveRemote(const pmd::RouteQuery& query, RouteCallback done) override;

  std::deque<std::vector<uint8_t>> arrivals_;
};

// A control server on a socket whose name the kernel has made up for it.
class PrivateServer {
 public:
  PrivateServer();

  pmd::Channel Connect() const;
  pmd::EventLoop& loop() { return loop_; }
  pmd::ControlServer& control() { return control_; }

 private:
  pmd::Descriptor Listen();

  std::string address_;
  pmd::EventLoop loop_;
  pmd::ControlServer control_;
};

}  // namespace uroce::fuzz
