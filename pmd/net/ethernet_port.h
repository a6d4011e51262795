#pragma once

#include "pmd/net/dpdk.h"

namespace uroce::pmd {

// An ethdev with one queue in each direction.
class EthernetPort {
 public:
  // The port that DPDK's device arguments name, not yet started. An error holds DPDK's own words.
  static absl::StatusOr<std::unique_ptr<EthernetPort>> Probe(const std::string& devargs);

  explicit EthernetPort(uint16_t id) : id_(id) {}
  EthernetPort(const EthernetPort&) = delete;
  EthernetPort& operator=(const EthernetPort&) = delete;
  ~EthernetPort();

  absl::Status Start(FramePool& pool, uint32_t mtu = kStandardEthernetMtu,
                     bool try_interrupt = false);
  void AcceptAllMulticast();

  // For a port that shares its NIC with the kernel. From Isolate(), before Start(), it gets only
  // the RoCE frames for the addresses that are claimed, of which the first `prefix_bits` count.
  absl::Status Isolate();
  absl::Status ClaimRoce(const roce::Gid& destination, unsigned prefix_bits = 128);

  // What a receive interrupt makes readable, or -1 if the driver has none.
  int interrupt_fd() const;
  void EnableInterrupt(bool enabled);

  uint16_t receive_slots() const { return receive_slots_; }
  roce::Mac mac() const;
  bool link_up() const;
  // 0 if its speed is not known.
  uint32_t megabits() const;
  uint32_t max_mtu() const;
  // The kernel interface behind the port, or 0.
  uint32_t interface_index() const;

  size_t Receive(std::span<rte_mbuf*> frames);
  // Takes the frames that it has room for, and returns their number.
  size_t Transmit(std::span<rte_mbuf*> frames);

 private:
  int TryStart(FramePool& pool, uint32_t mtu, bool with_interrupt);

  uint16_t id_;
  uint16_t receive_slots_ = 0;
  bool has_interrupt_ = false;
};

}  // namespace uroce::pmd
