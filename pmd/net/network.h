#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "pmd/ipc/control/device_state.h"
#include "pmd/ipc/rings/wire_clock.h"
#include "pmd/ipc/settings/settings.h"
#include "pmd/server/event_loop.h"
#include "roce/counters.h"
#include "roce/explain/explanation.h"

struct rte_mbuf;

namespace uroce::pmd {

class FramePool;
struct PauseRecords;

struct RouteQuery {
  std::optional<uint32_t> device;  // Unset: the one that has `source`, or else reaches furthest.
  roce::Gid source;                // Zero: chosen as the kernel would.
  roce::Gid destination;           // May be a multicast group.
  uint32_t scope = 0;              // An interface index, for link-local addresses.
};

// A frame off the wire, with any VLAN tag in place. Its bytes last only for the call.
struct WireFrame {
  roce::Bytes bytes;
  bool icrc_is_right = false;  // Or not yet known to be.
};
using FrameSink = absl::FunctionRef<void(const WireFrame&)>;

// What processes need to know of the port.
struct PortFacts {
  uint64_t receive_buffer_bytes = 0;  // As a socket counts them, or 0 if that is not known.
  uint32_t interface = 0;             // That of --iface.
  // The kernel is behind the port, and a frame would go straight to it.
  bool takes_frames_directly = false;
};

// What the devices are attached to: nothing, a kernel interface, a DPDK port or UDP sockets.
class Network {
 public:
  // `error` is the kernel's errno for the case: EADDRNOTAVAIL for a source that no device has,
  // EINVAL for mixed families, ENETUNREACH for no route, ETIMEDOUT for a silent neighbour,
  // ENODEV for a device that has been removed.
  using RouteCallback = std::function<void(int error, const Route& route)>;

  virtual ~Network() = default;

  virtual std::span<const DeviceState> devices() const = 0;
  // A cluster has the devices of its first host, then those of the second, and so on.
  virtual uint32_t hosts() const { return 1; }
  uint32_t devices_per_host() const { return static_cast<uint32_t>(devices().size()) / hosts(); }
  // The network as one host sees it: with only its own devices, counted from 0.
  virtual Network& OfHost(uint32_t /*host*/) { return *this; }
  // Gives the devices what a profile says of their ports.
  virtual void Imitate(const Profile& /*profile*/) {}
  // Shows the links of these devices as down whatever their real state.
  virtual void ForceLinksDown(const std::set<uint32_t>& /*devices*/) {}
  // A sentence for the user, if the port knows why its link has gone down.
  virtual std::string WhyDown() const { return ""; }
  // The device that takes frames sent to this unicast address.
  virtual std::optional<uint32_t> OwnerOf(const roce::Gid& address) const = 0;
  // Calls back exactly once, in bounded time, and perhaps before it returns.
  virtual void Resolve(const RouteQuery& query, RouteCallback done) = 0;
  // Whether this host has the address, or reaches it, on an interface that no device uses.
  virtual bool HasElsewhere(const roce::Gid& /*address*/) { return false; }
  virtual bool ReachesElsewhere(const roce::Gid& /*address*/) { return false; }
  // The service level that the route's interface gives to a type of service.
  virtual uint8_t ServiceLevelFor(const Route& /*route*/, uint8_t /*tos*/) { return 0; }
  // The MAC that the kernel now has for the route's destination, if that is a neighbour.
  virtual std::optional<roce::Mac> NeighbourAtEndOf(const Route& /*route*/) { return std::nullopt; }

  // Takes a burst of RoCE frames off the wire. Returns whether anything had come.
  virtual bool Receive(FrameSink /*take*/) { return false; }
  // Sends sealed frames and frees them, counting any that it drops. A network without a wire
  // drops them all.
  virtual void Transmit(std::span<rte_mbuf*> frames) = 0;
  // Whether the port holds so much back that processes should wait with what they send.
  virtual bool Backlogged() const { return false; }
  // The same, for only the port that a frame would leave by.
  virtual bool BackloggedFor(roce::Bytes /*frame*/) const { return Backlogged(); }
  virtual PortFacts Facts() const { return {}; }
  // The time of the protocol's timers. A simulator on the port may drive it.
  virtual const WireClock& clock() const { return kRealClock; }
  virtual void ShareClockIn(WireClock& /*copy*/) {}
  virtual void ReportPausesIn(PauseRecords& /*records*/) {}
  // How long the engine may sleep without calling Receive(). A port that can wake the event loop
  // has no limit.
  virtual std::optional<roce::Duration> PollInterval() const { return std::nullopt; }

  // Called for a group's first member and after its last. Returns 0 or an errno.
  virtual int JoinGroup(const roce::Gid& /*group*/) { return 0; }
  virtual void LeaveGroup(const roce::Gid& /*group*/) {}

  // Listeners run after a device's link, MTU or addresses have changed, or it has been removed, the
  // newest first.
  void OnDevicesChanged(std::function<void()> listener) {
    listeners_.push_back(std::move(listener));
  }
  void OnNeighboursChanged(std::function<void()> listener) { on_neighbours_ = std::move(listener); }
  // `users(device)` gives the slots of its GID table that something still refers to.
  void SetGidUsers(std::function<GidSlots(uint32_t device)> users) {
    gid_users_ = std::move(users);
  }
  // The listener gets explanations that are meant for the user.
  void OnNote(std::function<void(const std::string&)> listener) { on_note_ = std::move(listener); }
  // Explains the first wrong ICRC from the wire.
  void ReportBadIcrc(const roce::Gid& source);

 protected:
  void Note(const roce::Explanation& line) const;
  GidSlots GidsInUse(uint32_t device) const { return gid_users_ ? gid_users_(device) : 0; }
  void AnnounceChange() const {
    for (size_t i = listeners_.size(); i > 0; --i) listeners_[i - 1]();
  }
  void Note(const std::string& packed) const {
    if (on_note_) on_note_(packed);
  }
  void AnnounceNeighbours() const {
    if (on_neighbours_) on_neighbours_();
  }

 private:
  std::vector<std::function<void()>> listeners_;
  std::function<void()> on_neighbours_;
  std::function<GidSlots(uint32_t device)> gid_users_;
  std::function<void(const std::string&)> on_note_;
  bool explained_bad_icrc_ = false;
};

// Opens what the settings ask for. An error's message is for the user, and names the cure.
absl::StatusOr<std::unique_ptr<Network>> OpenNetwork(const Settings& settings, EventLoop& loop,
                                                     FramePool& pool, roce::Counters& counters);

}  // namespace uroce::pmd
