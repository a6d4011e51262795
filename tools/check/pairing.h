#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

#include "roce/cm/messages.h"
#include "roce/wire/packet.h"

namespace uroce::check {

using FlowId = uint32_t;
inline constexpr FlowId kNoFlow = UINT32_MAX;
inline constexpr size_t kMaxFlows = 32768;

// A PSN further than this from the last one belongs to a new connection on a reused QP number.
inline constexpr int32_t kMaxPsnJump = 1 << 16;

enum class PairedBy : uint8_t {
  kNothing,    // No other direction was seen, or the service has none.
  kAmbiguous,  // Several flows fit equally well.
  kTiming,     // Several fit, and this one best. Good for statistics, but no ground for a verdict.
  kPsn,        // The addresses and PSNs leave no other choice.
  kCm,
};

// "nothing", "ambiguous", "timing", "psn" or "cm".
std::string_view NameOf(PairedBy how);

// What one host sends to one QP: its own requests, and its responses to that QP's requests.
// Packets name only their destination QP, so the sender's is `qp` of the peer flow.
struct Flow {
  roce::Gid source;
  roce::Gid destination;
  uint32_t qp = 0;
  roce::Service service = roce::Service::kRc;
  FlowId peer = kNoFlow;
  PairedBy paired_by = PairedBy::kNothing;
  uint32_t source_qp = 0;  // From the DETH of a UD flow, or 0. Each sender has its own flow.
  uint32_t cm_mtu = 0;     // From the REQ, or 0.
  std::optional<roce::Psn> cm_psn;  // Where the CM says that its requests start.
  bool has_reads = false;  // Or other requests with responses of their own, as far as observed.
  bool restarted = false;  // It took over the QP number from an earlier flow, without CM.

  bool SurelyPaired() const { return paired_by >= PairedBy::kPsn; }
};

// Sorts packets into flows and finds the two flows of each connection. It decides as late as it is
// asked, so observe as many packets as possible before calling Resolve().
class Pairing {
 public:
  // Returns the packet's flow. Ids count up from 0. CNPs, packets to QP 1, unknown opcodes and
  // flows past kMaxFlows get kNoFlow. The payload is read only in packets to QP 1.
  FlowId Observe(const roce::Packet& packet);

  // Tries to find the peer of a flow that carries responses. A pairing, once made, stays.
  void Resolve(FlowId id);
  void ResolveAll();

  size_t size() const { return flows_.size(); }
  const Flow& flow(FlowId id) const { return flows_[id].flow; }
  // The newest flow to a QP, or kNoFlow.
  FlowId Find(const roce::Gid& source, const roce::Gid& destination, uint32_t qp,
              uint32_t source_qp = 0) const;

 private:
  using Key = std::tuple<uint64_t, uint64_t, uint64_t, uint64_t, uint64_t>;
  using Hosts = std::pair<roce::Gid, roce::Gid>;

  // A flow whose requests the responses of another may answer.
  struct Candidate {
    FlowId id;
    uint32_t fits = 0;    // Responses whose PSN it had sent by then.
    uint32_t prompt = 0;  // Those that answered its very latest request.
  };

  struct Entry {
    Flow flow;
    uint16_t source_port = 0;
    uint32_t cm_id = 0;
    bool has_requests = false;
    roce::Psn newest;    // Of its requests.
    int32_t behind = 0;  // How far its requests reach back from there,
    int32_t ahead = 0;   // and how far a read may reach forward.
    uint32_t responses = 0;
    bool crowded = false;  // It had too many candidates to weigh.
    std::vector<Candidate> candidates;
    std::vector<FlowId> suitors;  // The flows that have this one as a candidate.
  };

  static Key KeyOf(const roce::Gid& source, const roce::Gid& destination, uint32_t qp,
                   uint32_t source_qp);
  FlowId Add(const Flow& flow);
  void Retire(FlowId id);
  void ObserveCm(const roce::Packet& packet);
  void Connect(const roce::Envelope& reply, const roce::cm::Req& req, const roce::cm::Rep& rep);
  static void ObserveRequest(Entry& entry, const roce::Packet& request);
  void ObserveResponse(FlowId id, roce::Psn psn);
  void FindCandidates(FlowId id, roce::Psn psn);
  static bool Covers(const Entry& requester, roce::Psn psn, int32_t slack);
  static bool PortNamesBoth(const Entry& one, const Entry& other);
  bool IsFree(FlowId id) const { return flow(id).peer == kNoFlow; }
  PairedBy WeighRivals(const Candidate& wanted, FlowId by) const;
  bool Choose(FlowId id, PairedBy at_least);
  void Pair(FlowId one, FlowId other, PairedBy how);

  std::vector<Entry> flows_;
  std::map<Key, FlowId> current_;
  std::map<Hosts, std::vector<FlowId>> between_;
  std::map<std::pair<roce::Gid, uint32_t>, roce::cm::Req> requests_;  // By sender and its id.
};

}  // namespace uroce::check
