#pragma once

#include <list>
#include <memory>

#include "pmd/net/ethernet_port.h"
#include "pmd/net/packet_port.h"
#include "pmd/net/socket_port.h"
#include "pmd/net/subnets.h"

namespace uroce::pmd {

// The port that --dpdk or --socket names, with its driver's peculiarities hidden.
class OwnedPort {
 public:
  static absl::StatusOr<std::unique_ptr<OwnedPort>> Open(const Settings& settings, EventLoop& loop,
                                                         FramePool& pool, roce::Counters& counters);
  explicit OwnedPort(roce::Counters& counters) : counters_(counters) {}
  // A port that shares its NIC with the kernel gets no RoCE frames before this.
  absl::Status Claim(std::span<const Subnet> addresses);

  const roce::Mac& mac() const { return mac_; }
  // The most that it can carry. A kernel interface behind it may allow less.
  uint32_t mtu() const { return mtu_; }
  // The kernel interface behind it, or 0.
  uint32_t interface_index() const { return interface_index_; }
  // For a port that has none.
  bool link_up() const { return socket_ ? socket_->link_up() : port_->link_up(); }
  // Null for a port of DPDK.
  SocketPort* socket() const { return socket_.get(); }
  // 0 if its speed is not known.
  uint32_t megabits() const;
  uint64_t receive_buffer_bytes() const;

  // Returns whether anything had come.
  bool Receive(FrameSink take);
  // Takes the frames that it has room for, and returns their number.
  size_t Transmit(std::span<rte_mbuf*> frames);
  std::optional<roce::Duration> PollInterval() const;

 private:
  absl::Status OpenPacket(const Settings& settings, EventLoop& loop);
  absl::Status OpenSocket(const Settings& settings, EventLoop& loop);
  absl::Status OpenXdp(const Settings& settings, EventLoop& loop);
  absl::Status OpenOther(const Settings& settings, EventLoop& loop, FramePool& pool);
  absl::Status StartShared(const Settings& settings, EventLoop& loop, FramePool& pool);
  absl::Status StartAlone(const Settings& settings, FramePool& pool);
  void WakeOn(const std::vector<int>& descriptors, EventLoop& loop);
  void BorrowAllMulticast();
  size_t ReceiveBurst(std::span<rte_mbuf*> frames);

  roce::Counters& counters_;
  roce::Mac mac_{};
  uint32_t mtu_ = 0;
  uint32_t interface_index_ = 0;
  bool on_bus_ = false;
  std::unique_ptr<FramePool> xdp_pool_;
  std::unique_ptr<SocketPort> socket_;  // With it there is neither of the next two.
  // A NIC that is shared with the kernel has both, and gets its ARP and ICMP on the first.
  std::unique_ptr<PacketPort> packet_port_;
  std::unique_ptr<EthernetPort> port_;
  Descriptor multicast_socket_;
  std::list<EventLoop::Watch> watches_;
  bool awaits_interrupt_ = true;
  bool drained_ = true;
  roce::Time last_traffic_{};
};

}  // namespace uroce::pmd
