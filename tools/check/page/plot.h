#pragma once

#include <span>
#include <string>

#include "tools/check/result.h"

namespace uroce::html {

// Such as "12.5 µs".
std::string FormatDuration(roce::Duration duration);

// An SVG plot of PSN over time, with a line at each of `marks`. Empty if there are no samples.
std::string PsnPlot(const check::Traffic& traffic, std::span<const check::Finding* const> marks);

// An SVG ladder diagram of the packets around a finding.
std::string Ladder(const check::Finding& finding, const check::Connection& connection);

}  // namespace uroce::html
