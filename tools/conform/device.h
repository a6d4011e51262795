#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "roce/time.h"
#include "roce/wire/packet.h"
#include "tools/conform/protocol.h"

namespace uroce::conform {

// Towards a device of which nothing else is said.
inline const roce::Envelope kUsualEnvelope = {.source = roce::Gid::FromIpv4(0xC0000201),
                                              .destination = roce::Gid::FromIpv4(0xC0000202),
                                              .source_mac = {2, 0, 0, 0, 0, 1},
                                              .destination_mac = {2, 0, 0, 0, 0, 2},
                                              .source_port = 0xC000};

// What the file of --device says about the device under test.
struct Device {
  // The one QP and region of a device that has no agent.
  struct Fixed {
    Opened opened;
    uint32_t peer_qp = 0;
  };

  roce::Envelope envelope = kUsualEnvelope;
  uint32_t supports = UINT32_MAX;
  bool lists_cnp = false;
  uint32_t mtu = 0;  // If it has only one.
  uint32_t region_bytes = kBufferBytes;
  bool drives_clock = false;
  std::optional<roce::Duration> patience;
  std::optional<roce::Duration> quiet;
  roce::Duration longest_wait = roce::Duration::max();
  std::optional<Fixed> fixed;
};

// An error reads FILE:LINE: KEY: CAUSE.
absl::StatusOr<Device> ReadDevice(const std::string& path);

}  // namespace uroce::conform
