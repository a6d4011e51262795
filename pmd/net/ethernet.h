#pragma once

#include <optional>

#include "pmd/ipc/control/device_state.h"
#include "pmd/ipc/sockets/frame_sender.h"
#include "pmd/net/dpdk.h"
#include "roce/counters.h"

namespace uroce::pmd {

inline constexpr uint16_t kVlanIdMask = 0x0FFF;

struct EthernetFrame {
  roce::Mac destination{};
  roce::Mac source{};
  uint16_t vlan = roce::kNoVlan;  // The id alone. A tag with only a priority counts as none.
  uint16_t ether_type = 0;
  roce::Bytes payload;

  static std::optional<EthernetFrame> Parse(roce::Bytes frame);
  bool IsFor(const roce::Mac& mac) const { return destination == mac || (destination[0] & 1) != 0; }
};

// Drops and counts the frames that a device cannot send, and returns the rest.
std::span<rte_mbuf*> KeepSendable(std::span<rte_mbuf*> frames, const DeviceState& device,
                                  roce::Counters& counters);

// Sends and frees as many of a burst's frames as there is room for, and returns their number.
size_t SendThrough(FrameSender& sender, std::span<rte_mbuf*> frames, roce::Counters& counters);

}  // namespace uroce::pmd
