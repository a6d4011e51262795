#pragma once

#include <span>
#include <string>

#include "tools/check/result.h"

namespace uroce::check {

// A chart of PSN over time, with a line at each violation. Empty if there are no samples.
std::string PsnPlot(const End& end, std::span<const Finding* const> violations);

// An SVG ladder diagram of the packets around a finding.
std::string Ladder(const Finding& finding, const Connection& connection);

}  // namespace uroce::check
