#pragma once

#include "tools/explore/trace.h"
#include "tools/explore/trial.h"

// Which faults could really happen at a call or to a packet.
namespace uroce::explore {

// The order of a sweep: what is likeliest to find a bug comes first.
enum class Rank : uint8_t { kSaved, kFirstError, kErrorPath, kStep, kRareStep, kOtherError };

struct Candidate {
  Injection fault;
  std::string label;  // Tells it from the others of its call or packet, as "ENOMEM" or "loss".
  Rank rank;
};

// `process` is the value for `process=`, and may be empty. It has peers if others use RDMA too.
std::vector<Candidate> CandidatesAt(const Call& call, const std::string& process, bool has_peers);
// `last` is the number of the last such packet, or 0 if that varies.
std::vector<Candidate> CandidatesFor(const Packets& packets, const std::string& process,
                                     uint64_t last);

// Such as "ibv_reg_mr", from "reg_mr".
std::string FunctionOfVerb(const std::string& verb);
// Whether a sweep would make that function fail.
bool CanFail(std::string_view function);

}  // namespace uroce::explore
