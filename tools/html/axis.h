#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace uroce::html {

// Maps values to pixels along one side of a plot.
struct Axis {
  double least;
  double most;
  double from;
  double to;
  double finest = 1;  // The smallest difference that means something.

  double operator()(double value) const {
    return from + (to - from) * (value - least) / std::max(most - least, finest);
  }

  // 1, 2 or 5 times a power of ten, so that there are at most `parts` steps.
  double Step(double parts) const {
    const double rough = std::max((most - least) / parts, finest);
    const double step = std::pow(10, std::floor(std::log10(rough)));
    return step * (rough > 5 * step ? 10 : rough > 2 * step ? 5 : rough > step ? 2 : 1);
  }

  std::vector<double> Ticks(double parts = 6) const {
    const double step = Step(parts);
    std::vector<double> ticks;
    const double first = std::ceil(least / step);
    // Counted apart, since far from 0 a double cannot tell one step from the next.
    for (int steps = 0; steps <= parts + 1 && (first + steps) * step <= most; ++steps) {
      ticks.push_back((first + steps) * step + 0.0);
    }
    return ticks;
  }
};

}  // namespace uroce::html
