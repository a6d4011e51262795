#pragma once

#include <span>
#include <string>

#include "tools/check/result.h"

namespace uroce::check {

// An SVG plot of PSN over time, with a line at each of `marks`. Empty if there are no samples.
std::string PsnPlot(const Traffic& traffic, std::span<const Finding* const> marks);

// An SVG ladder diagram of the packets around a finding.
std::string Ladder(const Finding& finding, const Connection& connection);

}  // namespace uroce::check
