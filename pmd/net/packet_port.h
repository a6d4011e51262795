#pragma once

#include <memory>

#include "pmd/ipc/sockets/packet_sender.h"
#include "pmd/net/kernel_tables.h"
#include "pmd/net/receive_socket.h"

namespace uroce::pmd {

// Packet sockets on a kernel interface. DPDK's driver for them knows no batches, and cannot sleep.
class PacketPort final : public ReceiveSocket {
 public:
  // Pause frames come with each. The last is ARP and ICMP.
  enum class Traffic { kRoce, kAll, kControl };

  static absl::StatusOr<std::unique_ptr<PacketPort>> Open(const Interface& interface,
                                                          Traffic traffic, EventLoop& loop,
                                                          roce::Counters& counters);
  PacketPort(Descriptor receiver, std::unique_ptr<PacketSender> sender, EventLoop& loop,
             roce::Counters& counters)
      : ReceiveSocket(std::move(receiver), loop, counters),
        sender_(std::move(sender)),
        counters_(counters) {}

  // Takes the frames that it has room for, and returns their number.
  size_t Transmit(std::span<rte_mbuf*> frames);

 private:
  void OnMessage(msghdr& message, roce::MutableBytes data, FrameSink take) override;

  std::unique_ptr<PacketSender> sender_;
  roce::Counters& counters_;
};

}  // namespace uroce::pmd
