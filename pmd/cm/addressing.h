#pragma once

#include <infiniband/sa.h>

#include "pmd/cm/id.h"
#include "pmd/cm/port_table.h"
#include "pmd/net/network.h"

namespace uroce::pmd::cm {

// Takes an id from idle to listening, or to a resolved route. Calls return 0 or the kernel's errno.
class Addressing {
 public:
  static constexpr uint32_t kMaxBacklog = 1024;

  Addressing(EventLoop& loop, Network& network, PortTable& ports, const Settings& settings)
      : loop_(loop),
        network_(network),
        ports_(ports),
        reaches_others_(settings.HasWire() || settings.hosts),
        default_tos_(static_cast<uint8_t>(settings.default_roce_tos.value_or(0))) {}

  int Bind(Id& id, const SocketAddress& address);
  int Listen(Id& id, uint32_t backlog);
  // `source` may be unspecified.
  int ResolveAddress(Id& id, const SocketAddress& source, const SocketAddress& destination,
                     roce::Duration timeout);
  int ResolveRoute(Id& id) const;
  // Takes the application's own path in place of ResolveRoute().
  int SetPath(Id& id, const ibv_path_record& path) const;

  // Where a bound id's datagrams leave from: its address, or for loopback what stands in for it.
  roce::Gid SourceGidOf(const Id& id) const;

 private:
  RouteQuery QueryFor(const Id& id) const;
  roce::Gid StandInForLoopback(uint32_t device, const roce::Gid& loopback) const;
  int StartResolving(Id& id, roce::Duration timeout);
  uint32_t LargestPathMtu(const Id& id) const;

  EventLoop& loop_;
  Network& network_;
  PortTable& ports_;
  bool reaches_others_;
  uint8_t default_tos_;
};

}  // namespace uroce::pmd::cm
