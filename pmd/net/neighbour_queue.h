#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "pmd/net/network.h"

namespace uroce::pmd {

struct Neighbour {
  uint32_t interface = 0;  // An interface index, or a VLAN id on a port that DPDK owns.
  roce::Gid address;

  bool operator<(const Neighbour& other) const {
    return std::tie(interface, address) < std::tie(other.interface, other.address);
  }
};

// Holds routes until their next hop's MAC is known.
class NeighbourQueue {
 public:
  static constexpr size_t kMaxWaiting = 16384;  // Further routes fail with ENOBUFS.
  static constexpr int kSolicitations = 6;
  static constexpr roce::Duration kSolicitInterval = std::chrono::milliseconds(500);

  using Find = std::function<std::optional<roce::Mac>(const Neighbour&)>;
  using Solicit = std::function<void(const Neighbour&)>;

  NeighbourQueue(EventLoop& loop, Find find, Solicit solicit, const WireClock& clock = kRealClock);

  void Complete(const Neighbour& next_hop, Route route, Network::RouteCallback done);
  // Call it when a neighbour may have answered. Callbacks run later, from the event loop.
  void CheckSoon();

 private:
  struct Waiter {
    Route route;
    Network::RouteCallback done;
  };
  struct Search {
    std::vector<Waiter> waiters;
    int solicitations = 0;
    roce::Time due{};
  };

  void Check();

  Find find_;
  Solicit solicit_;
  const WireClock& clock_;
  std::map<Neighbour, Search> searches_;
  size_t waiting_ = 0;
  EventLoop::Timer timer_;
};

}  // namespace uroce::pmd
