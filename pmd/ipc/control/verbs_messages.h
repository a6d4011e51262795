#pragma once

#include <cstdint>

#include "pmd/ipc/control/channel.h"
#include "pmd/ipc/control/device_state.h"
#include "roce/time.h"

// What a process with an open device and its engine say to each other.
namespace uroce::pmd {

// Never reused. The engine itself is 0.
using ProcessId = uint32_t;
inline constexpr ProcessId kEngineId = 0;

// For each device, over all processes.
inline constexpr uint32_t kMaxQps = 65536;
inline constexpr uint32_t kMaxMulticastGroups = 1024;

// The first request. The reply's descriptors come in the order of `File`.
struct Attach {
  static constexpr uint16_t kType = kVerbsMessages;
  enum File { kBoard, kOwnBell, kEngineBell, kUplink, kDownlink, kNotices, kFileCount };
  struct Reply {
    ProcessId id;
    uint32_t slot;
    uint32_t devices;
    bool real_timeouts;
    bool may_lose_frames;
    bool bypasses_engine;  // With every peer, so there is no wire.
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

struct ResolvePath {
  static constexpr uint16_t kType = kVerbsMessages + 5;
  struct Reply {
    Route route;
    uint32_t active_mtu;
    uint32_t destination_device;  // If the route is local.
  };
  uint32_t device;
  uint32_t gid_index;
  roce::Gid destination;
};

// Which process has a QP. ENOENT if that device has none by this number.
struct LocateQp {
  static constexpr uint16_t kType = kVerbsMessages + 6;
  using Reply = ProcessId;
  uint32_t device;
  uint32_t qp;
};

// Asks for a ring that carries only what is bound for one process. The reply's descriptors are the
// ring and the doorbell of its reader, who is that process or the engine on its behalf.
struct OpenLink {
  static constexpr uint16_t kType = kVerbsMessages + 7;
  struct Reply {
    uint32_t reader_slot;
  };
  ProcessId peer;
};

struct SetMembership {
  static constexpr uint16_t kType = kVerbsMessages + 8;
  using Reply = Empty;
  roce::Gid group;
  uint8_t member;
};

// Notices go from the engine to a process on a socket of their own, and have no reply.

// Its descriptors are a ring to read and the doorbell of its writer.
struct LinkOpened {
  static constexpr uint16_t kType = kVerbsMessages + 0x80;
  ProcessId peer;
  uint32_t writer_slot;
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
struct Probe {
  ProcessId from;
  ProcessId to;
};

}  // namespace uroce::pmd
