#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "roce/time.h"
#include "tools/capture/extent.h"
#include "tools/check/backlog.h"
#include "tools/check/pairing.h"
#include "tools/check/rules.h"

// What `uroce check` found. Times count from the first RoCE frame, and frames from 1.
namespace uroce::check {

using roce::Duration;

inline constexpr size_t kMaxFindingsPerRule = 50;  // The rest are only counted.
inline constexpr size_t kMaxPlottedFlows = 128;
inline constexpr size_t kMaxSamples = 1024;  // For each kind of sample in a flow.

// One arrow of a ladder diagram.
struct Arrow {
  uint64_t id = 0;
  Duration time{};
  bool from_a = true;  // Sent by ends[0] of the finding's connection.
  roce::Headers headers;
  uint32_t payload_bytes = 0;
};

struct Finding {
  Rule rule{};
  bool allowed = false;
  std::vector<uint64_t> frames;  // The frame at fault, then those that show it. May be empty.
  std::vector<uint64_t> ids;     // The same as ids, of which two may have one number.
  Duration time{};
  std::optional<size_t> connection;  // An index into Result::connections.
  std::string seen;
  std::string expected;       // Every violation has one.
  std::vector<Arrow> ladder;  // The connection's packets around frames[0].
};

// A point of the PSN-over-time plot.
struct Sample {
  enum class Kind : uint8_t { kRequest, kRetransmission, kResponse, kNak };
  Duration time{};
  int64_t psn = 0;  // Counted from Traffic::first_psn, so it does not wrap.
  uint64_t id = 0;
  Kind kind = Kind::kRequest;
  roce::Headers headers;
  uint32_t payload_bytes = 0;
};

struct Latency {
  uint64_t count = 0;
  Duration total{};
  Duration least = Duration::max();
  Duration most{};

  Duration mean() const { return count == 0 ? Duration{} : total / static_cast<int64_t>(count); }
};

// The requests of one end, and the responses to them.
struct Traffic {
  uint64_t packets = 0;  // Requests, retransmissions included.
  uint64_t retransmitted = 0;
  uint64_t responses = 0;
  uint64_t sends = 0;
  uint64_t writes = 0;
  uint64_t reads = 0;
  uint64_t atomics = 0;
  uint64_t flushes = 0;
  uint64_t bytes = 0;     // Payload sent or read, each byte once.
  uint32_t path_mtu = 0;  // 0 if no packet showed it.
  uint32_t first_psn = 0;
  Duration start{};
  Duration end{};
  Latency ack_latency;  // From a request to its response, where the capture was taken.
  Latency nak_latency;  // From the request that drew a NAK to that NAK.
  Duration lost_to_loss{};
  Duration lost_to_timeout{};
  Duration lost_to_rnr{};
  Duration lost_to_reordering{};  // Known only where a fault marked the frames it held back.
  std::vector<Sample> samples;    // In frame order, thinned evenly.

  double goodput_bits_per_second() const {
    return end > start
               ? 8e9 * static_cast<double>(bytes) / static_cast<double>((end - start).count())
               : 0;
  }
};

struct End {
  roce::Gid address;
  std::optional<uint32_t> qp;  // Unknown if nothing that was sent to it could be paired.
  Traffic traffic;
};

struct Connection {
  roce::Service service = roce::Service::kRc;
  PairedBy paired_by = PairedBy::kNothing;
  std::array<End, 2> ends;
};

struct Result {
  std::string file;
  capture::Extent extent;
  uint64_t roce_frames = 0;
  uint64_t undecoded_frames = 0;
  uint64_t mirrored_frames = 0;       // Second sights of a frame, which were left out.
  std::vector<std::string> warnings;  // About the file, such as a last record cut off.
  RuleSet allowed;
  std::array<uint64_t, kRuleCount> counts{};  // By IndexOf(rule).
  std::vector<Finding> findings;              // In frame order.
  std::vector<Connection> connections;

  // Allowed rules are left out.
  uint64_t Count(Class kind) const;
  bool conforms() const { return Count(Class::kViolation) == 0; }
  uint64_t stalls() const {
    return allowed[IndexOf(Rule::kStall)] ? 0 : counts[IndexOf(Rule::kStall)];
  }
};

// A frame's number. The third frame of a batch with the number 7 is "7+2".
std::string LabelOf(uint64_t id);
// Such as "192.0.2.1 QP 17".
std::string NameOf(const End& end);
// Such as "RC 192.0.2.1 QP 17 <-> 192.0.2.2 QP 18".
std::string NameOf(const Connection& connection);
std::string_view NameOf(roce::Service service);

}  // namespace uroce::check
