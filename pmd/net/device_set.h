#pragma once

#include <vector>

#include "pmd/net/network.h"

namespace uroce::pmd {

inline const roce::Gid kIpv4Loopback = roce::Gid::FromIpv4(0x7F000001);
inline constexpr roce::Gid kIpv6Loopback = {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};

inline bool IsIpv4Loopback(const roce::Gid& address) {
  return address.IsIpv4() && address.bytes[12] == 127;
}

// A locally administered address, for a device that has no Ethernet port.
constexpr roce::Mac MadeUpMac(uint32_t device) {
  return {0x02, 'u', 'r', 0, 0, static_cast<uint8_t>(device + 1)};
}

// Makes the table hold `wanted`, as far as it has room. Addresses that it has keep their slots,
// and the others take the lowest free ones in order. As in Linux, an emptied slot that is still
// `in_use` is not free, even for the address that it had. Slot 0 is kept for a link-local address.
void AssignGids(DeviceState& device, std::span<const GidEntry> wanted, GidSlots in_use = 0);

// The slot to send from: of the destination's family, and of its scope if there is one.
std::optional<uint32_t> ChooseGid(const DeviceState& device, const roce::Gid& destination);

// What every network shares: its devices, and the routes that need no wire.
class DeviceSet : public Network {
 public:
  std::span<const DeviceState> devices() const final { return devices_; }
  void Imitate(const Profile& profile) final;
  void ForceLinksDown(const std::set<uint32_t>& devices) final;
  std::optional<uint32_t> OwnerOf(const roce::Gid& address) const override;
  void Resolve(const RouteQuery& query, RouteCallback done) override;

 protected:
  // Tells the listeners if anything differs.
  void Publish(std::span<const DeviceState> states);
  // Removes the one device of a port. Nothing is published after that.
  void Remove();
  // A route that lacks only the next hop's MAC.
  Route RouteFrom(uint32_t device, uint32_t slot, const roce::Gid& destination) const;

  // For a unicast destination that no device owns. The query's source is valid or zero.
  virtual void ResolveRemote(const RouteQuery& query, RouteCallback done) = 0;
  // The VLAN that frames from this address are tagged with.
  virtual uint16_t VlanOf(const GidEntry& /*source*/) const { return roce::kNoVlan; }

 private:
  int Check(const RouteQuery& query) const;
  void Show();

  std::vector<DeviceState> published_;
  std::vector<DeviceState> devices_;  // The same, as the profile and the faults show them.
  Profile profile_;
  std::set<uint32_t> forced_down_;
};

}  // namespace uroce::pmd
