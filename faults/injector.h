#pragma once

#include <array>
#include <list>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "faults/language.h"

namespace uroce::faults {

// The sender or the receiver of a frame, as limits see it.
struct End {
  bool local = true;  // False beyond an engine's wire, where only the address is known.
  uint64_t host = 0;  // Tells processes, or simulated hosts, apart.
  std::string_view name;
  uint32_t pid = 0;
  uint32_t device = 0;
  uint32_t qp = 0;
  uint32_t cluster_host = 0;  // From 1.
  uint32_t namesake = 0;      // It is the Nth process of its name, from 1.
};

// Where a frame belongs.
struct Route {
  // The same for the requests of one QP and for the responses to them, and for no other frame.
  uint64_t flow = 0;
  // Stands for the flow in each decision by chance, so it must be the same in every run.
  uint64_t identity = 0;
  End from;
  End to;
  bool sender_can_wait = false;  // It can be held back, as a NIC holds back its QPs.
  bool to_members = false;       // It goes to a group, and Separates() is asked about each member.
};

struct Strike {
  const Fault* fault;
  uint64_t noise;  // Random bits, for such choices as how late the frame is.
};
using Strikes = absl::InlinedVector<Strike, 4>;

// Decides which faults strike a frame, from the seed, the flow's identity, the PSN's offset within
// the flow and the number of earlier attempts, so that a seed repeats whatever the QP numbers, PSNs
// and timing.
class Injector {
 public:
  // The fault's window starts at `now`.
  const Fault& Add(const Fault& fault, roce::Time now);
  // Takes what Add() returned.
  void Remove(const Fault& fault);
  void SetSeed(uint64_t seed) { seed_ = seed; }

  Strikes Decide(const Route& route, const roce::Packet& packet, roce::Time now);
  // The fault that cuts the route's ends off from each other, or null.
  const Fault* Separates(const Route& route, const roce::Packet& packet, roce::Time now) const;
  void Forget(uint64_t flow);

 private:
  // A frame's place in its flow.
  struct Place {
    bool response = false;
    int64_t offset = 0;
    uint32_t attempt = 0;
  };

  class Flow {
   public:
    Place Locate(const roce::Headers& headers);

   private:
    struct Attempts {
      absl::flat_hash_map<int64_t, uint32_t> by_offset;  // For recent ones.
      int64_t forgotten_up_to = INT64_MIN;
      uint32_t guesses = 0;

      uint32_t Count(int64_t offset, bool seen_before);
    };

    std::optional<roce::Psn> newest_psn_;
    int64_t newest_offset_ = 0;
    int64_t highest_read_response_ = INT64_MIN;
    int64_t congestion_notices_ = 0;
    Attempts requests_;
    Attempts responses_;
    Attempts refusals_;
  };

  // What one fault knows of the requests, or of the responses, of one flow.
  struct Tally {
    uint64_t packets = 0;
    std::vector<std::pair<int64_t, int64_t>> offsets;  // That each range of `packet=` came to.
  };

  struct Rule {
    Fault fault;
    roce::Time since;
    uint64_t salt;
    absl::flat_hash_map<uint64_t, std::array<Tally, 2>> tallies{};
  };

  struct Frame {
    const Route& route;
    Place place;
  };

  static bool IsCounted(Rule& rule, const Frame& frame);
  uint64_t Draw(const Rule& rule, const Frame& frame) const;

  uint64_t seed_ = 0;
  std::list<Rule> rules_;
  absl::flat_hash_map<uint64_t, Flow> flows_;
};

// Whether the process, QP and device of an end are those that the limits name.
bool Fits(const FaultLimits& limits, const End& end);
// The same, with its address. Limits that name no end stand for every local one.
bool IsInside(const FaultLimits& limits, const End& end, const roce::Gid& address);

}  // namespace uroce::faults
