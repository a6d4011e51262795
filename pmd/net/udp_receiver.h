#pragma once

#include <array>
#include <optional>

#include "pmd/net/dpdk.h"
#include "pmd/net/sockets.h"
#include "pmd/server/event_loop.h"
#include "roce/counters.h"
#include "roce/wire/packet.h"

namespace uroce::pmd {

// Port 4791 of one address family. It rebuilds the frames that its datagrams came in.
class UdpReceiver {
 public:
  UdpReceiver(FramePool& pool, roce::Counters& counters) : pool_(pool), counters_(counters) {}
  UdpReceiver(const UdpReceiver&) = delete;
  UdpReceiver& operator=(const UdpReceiver&) = delete;
  ~UdpReceiver();

  // Returns 0 or an errno.
  int Open(int family, EventLoop& loop);
  // The frames have no source MAC, and id 0 if they are IPv4.
  size_t Receive(std::span<rte_mbuf*> frames, const roce::Mac& own_mac);

 private:
  struct Slot {
    rte_mbuf* buffer = nullptr;
    iovec payload{};
    SocketAddress source;
    alignas(cmsghdr) uint8_t control[160];
  };

  bool Prepare(size_t index);
  void CountOverflow();

  FramePool& pool_;
  roce::Counters& counters_;
  uint32_t drops_counted_ = 0;
  Descriptor socket_;
  std::optional<EventLoop::Watch> watch_;
  std::array<Slot, kMaxBurst> slots_{};
  std::array<mmsghdr, kMaxBurst> messages_{};
};

}  // namespace uroce::pmd
