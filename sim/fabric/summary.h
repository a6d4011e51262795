#pragma once

#include <span>

#include "sim/fabric/plan.h"
#include "sim/fabric/result.h"

namespace uroce::sim::fabric {

// In bits a second.
double RateOf(uint64_t bytes, Picos from, Picos to);

// The flows' own rates must be set.
FlowSummary Summarize(std::string name, std::span<const FlowResult> flows,
                      std::span<const uint64_t> warm, Picos warmup);

// Works out the rates and slowdowns of `result.flows`, and their summaries. `result.end` must be
// set. `warm` is what each flow had delivered at the end of the warm-up.
void SummarizeFlows(const Scenario& scenario, const Plan& plan, std::span<const uint64_t> warm,
                    Result& result);

}  // namespace uroce::sim::fabric
