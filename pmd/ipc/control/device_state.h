#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "roce/wire/packet.h"

namespace uroce::pmd {

inline constexpr uint32_t kMaxDevices = 16;  // Of a host.
// Where a path leads that nobody answers.
inline constexpr uint32_t kNoDevice = UINT32_MAX;
inline constexpr uint32_t kGidTableLength = 32;
inline constexpr uint32_t kLocalEthernetMtu = 4200;

// A slot is empty while its GID is zero. An address keeps its slot for as long as it exists.
struct GidEntry {
  roce::Gid gid;
  uint32_t interface_index = 0;
  std::array<char, 16> interface_name{};

  bool operator==(const GidEntry&) const = default;
};

// A bit for each slot.
using GidSlots = uint32_t;
static_assert(kGidTableLength <= 8 * sizeof(GidSlots));

// A link's rate in the terms of InfiniBand, as Linux rounds an Ethernet port's up to them.
struct PortSpeed {
  uint64_t up_to_megabits;
  uint8_t width;  // These two are those of struct ibv_port_attr.
  uint8_t lane_speed;
  const char* text;  // As in sysfs.
};
inline constexpr PortSpeed kPortSpeeds[] = {
    {1'000, 1, 1, "2.5 Gb/sec (1X SDR)"},    {10'000, 1, 8, "10 Gb/sec (1X FDR10)"},
    {20'000, 2, 2, "20 Gb/sec (4X DDR)"},    {25'000, 1, 32, "25 Gb/sec (1X EDR)"},
    {40'000, 2, 8, "40 Gb/sec (4X FDR10)"},  {100'000, 2, 32, "100 Gb/sec (4X EDR)"},
    {200'000, 2, 64, "200 Gb/sec (4X HDR)"}, {UINT64_MAX, 2, 128, "400 Gb/sec (4X NDR)"}};

// What applications see of a device and its one port.
struct DeviceState {
  roce::Mac mac{};
  roce::Mac first_mac{};  // Set where `mac` can change, which the GUID must not.
  bool link_up = false;
  bool removed = false;  // With its interface, for good.
  uint8_t unused = 0;
  bool roce_v1 = false;  // This, `max_mtu` and the rate come from the profile.
  uint32_t ethernet_mtu = 0;
  uint32_t max_mtu = 4096;
  uint64_t link_bits_per_second = 0;
  std::array<GidEntry, kGidTableLength> gids{};

  uint64_t guid() const { return roce::Eui64Of(first_mac == roce::Mac{} ? mac : first_mac); }
  uint32_t active_mtu() const { return std::min(roce::PathMtuFor(ethernet_mtu), max_mtu); }
  const PortSpeed& speed() const {
    const uint64_t megabits =
        link_bits_per_second == 0 ? 100'000 : link_bits_per_second / 1'000'000;
    return *std::ranges::lower_bound(kPortSpeeds, megabits, {}, &PortSpeed::up_to_megabits);
  }

  // The table that programs index. With RoCE v1 each slot shows twice: for v1, and then for v2.
  uint32_t gid_table_length() const { return roce_v1 ? 2 * kGidTableLength : kGidTableLength; }
  uint32_t SlotOfGid(uint32_t index) const { return roce_v1 ? index / 2 : index; }
  uint32_t IndexOfSlot(uint32_t slot) const { return roce_v1 ? 2 * slot + 1 : slot; }
  bool IsRoceV1(uint32_t index) const { return roce_v1 && index % 2 == 0; }
  const GidEntry& GidAt(uint32_t index) const { return gids[SlotOfGid(index)]; }

  // Returns the slot.
  std::optional<uint32_t> FindGid(const roce::Gid& gid) const {
    for (uint32_t index = 0; index < gids.size() && !gid.IsZero(); ++index) {
      if (gids[index].gid == gid) return index;
    }
    return std::nullopt;
  }

  bool operator==(const DeviceState&) const = default;
};

// Message::Of() clears padding, and GCC 12 clears the wrong bytes for any that follows a long
// array.
static_assert(std::has_unique_object_representations_v<DeviceState>);

// How a device reaches an address.
struct Route {
  uint32_t device = 0;
  uint32_t gid_index = 0;     // As programs count.
  roce::Envelope envelope;    // Addresses, VLAN id and the default hop limit.
  uint32_t ethernet_mtu = 0;  // The least of the port's and the route's.
  bool local = false;         // The destination is a device of this engine.
};

}  // namespace uroce::pmd
