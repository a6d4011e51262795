#pragma once

#include <array>

#include "pmd/ipc/control/device_state.h"
#include "pmd/net/dpdk.h"
#include "pmd/net/sockets.h"
#include "roce/counters.h"

namespace uroce::pmd {

// Sends frames as datagrams, so that the kernel writes the very headers that their ICRC covers.
class UdpSender {
 public:
  // A socket has one source port. Flows whose ports are equal modulo this number share one.
  static constexpr size_t kSocketsPerFamily = 64;

  explicit UdpSender(roce::Counters& counters) : counters_(counters) {}

  // Takes at most kMaxBurst frames, and may change their source port. It does not free them.
  void Send(std::span<rte_mbuf* const> frames, const DeviceState& device);

 private:
  struct Source {
    Descriptor socket;
    uint16_t port = 0;
  };
  struct Slot {
    int socket = -1;
    iovec payload{};
    SocketAddress destination;
    alignas(cmsghdr) uint8_t control[96];
  };

  const Source& SourceFor(const roce::Envelope& envelope);
  bool Prepare(size_t index, roce::MutableBytes frame, const DeviceState& device);

  roce::Counters& counters_;
  std::array<Source, 2 * kSocketsPerFamily> sources_;
  std::array<Slot, kMaxBurst> slots_{};
  std::array<mmsghdr, kMaxBurst> messages_{};
};

}  // namespace uroce::pmd
