#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "roce/time.h"
#include "roce/wire/packet.h"

// The fault language, which docs/faults.md describes.
namespace uroce::faults {

inline constexpr roce::Duration kMaxDelay = std::chrono::seconds(1);
inline constexpr size_t kMaxRanges = 16;

enum class FaultKind : uint8_t {
  kLoss,
  kDuplicate,
  kReorder,
  kCorrupt,
  kDelay,
  kJitter,
  kRate,
  kEcn,
  kBlackHole,
  kPartition,
  kLinkDown,
  kPowerOff,
  // These act in an application's process.
  kRnr,
  kQpError,
  kFatal,
  // And these on a call that it makes.
  kStatus,
  kPause,
  kKill,
  kFailVerb,
};
inline constexpr size_t kFaultKinds = static_cast<size_t>(FaultKind::kFailVerb) + 1;

// As a spec spells it.
const char* NameOf(FaultKind kind);

// Both ends count.
struct Range {
  uint64_t first = 0;
  uint64_t last = 0;

  bool Has(uint64_t number) const { return number >= first && number <= last; }
  bool operator==(const Range&) const = default;
};
using Ranges = std::vector<Range>;

// When a fault is in force, counted from the moment that it was set.
struct Window {
  roce::Duration after{};
  std::optional<roce::Duration> length;
  std::optional<roce::Duration> period;

  bool IsOpen(roce::Duration age) const;
  // The age at which it next opens or shuts.
  std::optional<roce::Duration> NextChange(roce::Duration age) const;
  bool operator==(const Window&) const = default;
};

// What `op=` tells apart: each opcode, and three kinds of packet that share theirs with others.
// After kCmClass comes a class for each message of the connection manager.
enum PacketClass : uint16_t {
  kNakClass = 256,
  kRnrNakClass,
  kCmClass,
  kPacketClasses = kCmClass + 10
};
using PacketClasses = std::bitset<kPacketClasses>;
size_t ClassOf(const roce::Headers& headers);
// The same, but it tells the connection manager's messages apart.
size_t ExactClassOf(const roce::Packet& packet);
// As `op=` spells it.
std::string NameOfClass(size_t packet_class);

enum class Direction : uint8_t { kBoth, kTx, kRx };

// An empty list limits nothing.
struct FaultLimits {
  Direction direction = Direction::kBoth;
  PacketClasses classes;
  std::vector<std::string> processes;  // Names or pids.
  std::vector<roce::Gid> addresses;
  Ranges qps;
  Ranges devices;
  Ranges hosts;       // Of a cluster, from 1.
  Ranges packets;     // From 1, in each direction of each connection.
  Ranges retries;     // 0 is the first transmission.
  Ranges calls;       // From 1, in each process.
  uint32_t site = 0;  // Stands for one call stack.
  Window window;

  bool NamesAnEnd() const {
    return !processes.empty() || !addresses.empty() || !qps.empty() || !devices.empty() ||
           !hosts.empty();
  }
  bool NamesPackets() const {
    return direction != Direction::kBoth || classes.any() || !addresses.empty() ||
           !packets.empty() || !retries.empty();
  }
  bool operator==(const FaultLimits&) const = default;
};

// What a fault does. Its kind says which fields count.
struct FaultEffect {
  FaultKind kind = FaultKind::kLoss;
  double probability = 1;
  uint64_t burst = 1;                                  // So many packets in a row share one fate.
  roce::Duration time = std::chrono::milliseconds(1);  // Of a delay, jitter or reordering.
  double bits_per_second = 0;
  std::optional<uint64_t> queue_bytes;
  std::optional<uint64_t> mark_bytes;
  uint64_t largest_bytes = 0;  // That gets past a black hole.
  std::string verb;            // Without "ibv_". A call of it is what the fault waits for.
  int error = 0;               // An errno, or a completion's status.

  bool operator==(const FaultEffect&) const = default;
};

struct Fault : FaultEffect {
  FaultLimits limits;
  std::string spec;  // As it was typed. One spec may give several faults.

  bool ActsInAProcess() const { return kind >= FaultKind::kRnr || !verb.empty(); }
  bool ActsOnACall() const { return kind >= FaultKind::kStatus; }
  // The spelling does not count.
  bool operator==(const Fault& other) const {
    return FaultEffect::operator==(other) && limits == other.limits;
  }
};
using Faults = std::vector<Fault>;

// Reads specs such as "loss=5%" or "loss=1%,op=ack,dir=tx,qp=18,after=2s". An error quotes the spec
// and gives the column.
absl::StatusOr<Faults> ParseFaults(std::span<const std::string> specs);

// Refuses a fault that names a host which is not among so many, or a device that the hosts lack.
// There are 0 hosts without a cluster.
absl::Status CheckHosts(const Faults& faults, uint32_t hosts, uint32_t devices_per_host);

}  // namespace uroce::faults
