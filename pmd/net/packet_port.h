#pragma once

#include <memory>
#include <optional>
#include <string>

#include "pmd/net/dpdk.h"
#include "pmd/server/event_loop.h"
#include "roce/counters.h"

struct tpacket2_hdr;

namespace uroce::pmd {

// DPDK's af_packet port, with what its driver lacks: a filter, a way to sleep, and a transmit ring
// that a refused frame does not block for good.
class PacketPort {
 public:
  enum class Traffic { kRoce, kAll };

  static absl::StatusOr<std::unique_ptr<PacketPort>> Open(const std::string& interface,
                                                          Traffic traffic, EventLoop& loop,
                                                          FramePool& pool,
                                                          roce::Counters& counters);
  PacketPort(const PacketPort&) = delete;
  PacketPort& operator=(const PacketPort&) = delete;
  ~PacketPort();

  EthernetPort& port() { return *port_; }
  size_t Receive(std::span<rte_mbuf*> frames);
  // Takes all the frames. In both directions, those that find no room are counted as dropped.
  void Transmit(std::span<rte_mbuf*> frames);

 private:
  PacketPort(std::unique_ptr<EthernetPort> port, size_t slots, EventLoop& loop,
             roce::Counters& counters);

  absl::Status Adopt(Traffic traffic, EventLoop& loop);
  tpacket2_hdr& TransmitSlot(uint64_t frame);
  uint32_t StatusOf(uint64_t frame);
  bool HasUnsentFrame();
  void Flush();

  std::unique_ptr<EthernetPort> port_;
  int socket_ = -1;
  const size_t slots_;        // In each ring.
  uint8_t* rings_ = nullptr;  // A second mapping of the driver's: receive, then transmit.
  uint64_t queued_ = 0;       // Frames ever put in the transmit ring.
  uint64_t taken_ = 0;        // Those that the kernel has taken from it.
  roce::Counters& counters_;
  EventLoop::Timer flush_timer_;
  std::optional<EventLoop::Watch> watch_;
};

}  // namespace uroce::pmd
