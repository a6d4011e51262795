#pragma once

#include <compare>
#include <cstdint>

#include "pmd/ipc/control/channel.h"
#include "pmd/ipc/control/device_state.h"
#include "roce/congestion/config.h"
#include "roce/time.h"

// What a process with an open device and its engine say to each other.
namespace uroce::pmd {

// Never reused. The engine itself is 0.
using ProcessId = uint32_t;
inline constexpr ProcessId kEngineId = 0;

// See kMaxLanes. Each process has the lane 0, which serves XRC.
struct LaneId {
  ProcessId process = kEngineId;
  uint32_t index = 0;

  auto operator<=>(const LaneId&) const = default;
};

// Of a ring.
struct LinkEnds {
  LaneId from;
  LaneId to;

  auto operator<=>(const LinkEnds&) const = default;
};

// Of a lane to other lanes. It reaches further ones through its uplink.
inline constexpr uint32_t kMaxLinks = 256;

// For each device, over all processes.
inline constexpr uint32_t kMaxQps = 65536;
inline constexpr uint32_t kMaxMulticastGroups = 1024;

// How a simulated fabric wants its NICs to react to congestion, in real time.
struct FabricPace {
  double line_rate = 0;  // 0 without a fabric.
  roce::Duration cnp_interval{};
  roce::DcqcnParameters dcqcn{};
};

// The first request. The reply's text is the settings, and its descriptors come in the order of
// `File`.
struct Attach {
  static constexpr uint16_t kType = kVerbsMessages;
  enum File { kBoard, kEngineBell, kQpRecords, kNotices, kFileCount };
  struct Reply {
    ProcessId id;
    uint32_t devices;  // Of its host. Its requests count them from 0.
    FabricPace pace;
  };
};

// The descriptors are two rings: the lane's uplink to the engine, and its downlink from there.
struct AddLane {
  static constexpr uint16_t kType = kVerbsMessages + 6;
  struct Reply {
    uint32_t slot;
  };
};

struct QueryDevice {
  static constexpr uint16_t kType = kVerbsMessages + 1;
  using Reply = DeviceState;
  uint32_t device;
};

struct AllocateQp {
  static constexpr uint16_t kType = kVerbsMessages + 2;
  using Reply = uint32_t;
  uint32_t device;
  uint32_t lane;
};

struct ReleaseQp {
  static constexpr uint16_t kType = kVerbsMessages + 3;
  using Reply = Empty;
  uint32_t qp;
};

// For how long after the QP has closed its peer may still be retrying.
struct SetRetryPeriod {
  static constexpr uint16_t kType = kVerbsMessages + 4;
  using Reply = Empty;
  uint32_t qp;
  roce::Duration period;
};

// If a neighbour has to answer first, the reply has only a descriptor: a channel on which the real
// one comes. So the wait holds up no other request.
struct ResolvePath {
  static constexpr uint16_t kType = kVerbsMessages + 5;
  struct Reply {
    Route route;
    uint32_t active_mtu;
    uint32_t destination_device;  // Its label, if the route is local.
  };
  uint32_t device;
  uint32_t gid_index;
  roce::Gid destination;
};

// Its descriptor is a ring that carries only what is bound for one lane. It has no reply, and the
// writer goes ahead at once.
struct OpenLink {
  static constexpr uint16_t kType = kVerbsMessages + 7;
  LinkEnds ends;
};

// The ring's reader has left it, or could not map it, and the engine is to read on.
struct HandOverLink {
  static constexpr uint16_t kType = kVerbsMessages + 9;
  using Reply = Empty;
  LinkEnds ends;
};

struct SetMembership {
  static constexpr uint16_t kType = kVerbsMessages + 8;
  using Reply = Empty;
  roce::Gid group;
  uint32_t lane;
  uint8_t member;
};

// Notices go from the engine to a process on a socket of their own, and have no reply.

// Its descriptor is a ring to read.
struct LinkOpened {
  static constexpr uint16_t kType = kVerbsMessages + 0x80;
  LinkEnds ends;
  uint32_t writer_slot;
};

// Nobody will read the ring.
struct LinkRefused {
  static constexpr uint16_t kType = kVerbsMessages + 0x84;
  LinkEnds ends;
};

// The ring's reader answers with HandOverLink.
struct LinkWanted {
  static constexpr uint16_t kType = kVerbsMessages + 0x85;
  LinkEnds ends;
};

struct PeerGone {
  static constexpr uint16_t kType = kVerbsMessages + 0x81;
  ProcessId peer;
};

struct DeviceChanged {
  static constexpr uint16_t kType = kVerbsMessages + 0x82;
  uint32_t device;
  DeviceState state;
};

// Its text is packed explanations, for the program's log.
struct Remark {
  static constexpr uint16_t kType = kVerbsMessages + 0x83;
};

// A record that follows frames to a local process, which echoes it once it has answered them. No
// fault drops it. This is how an ACK timer tells a lost packet from a peer that has not run.
using Probe = LinkEnds;

}  // namespace uroce::pmd
