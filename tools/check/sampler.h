#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "tools/check/result.h"

namespace uroce::check {

// Keeps an even selection of any number of samples. Each kind is thinned by itself, so that rare
// NAKs survive among many requests.
class Sampler {
 public:
  void Add(const Sample& sample) {
    Series& series = series_[static_cast<size_t>(sample.kind)];
    if (series.offered++ % series.stride != 0) return;
    series.kept.push_back(sample);
    if (series.kept.size() < kMaxSamples) return;
    for (size_t i = 0; i < kMaxSamples / 2; ++i) series.kept[i] = series.kept[2 * i];
    series.kept.resize(kMaxSamples / 2);
    series.stride *= 2;
  }

  std::vector<Sample> InFrameOrder() const {
    std::vector<Sample> all;
    for (const Series& series : series_)
      all.insert(all.end(), series.kept.begin(), series.kept.end());
    std::ranges::sort(all, {}, &Sample::id);
    return all;
  }

 private:
  struct Series {
    std::vector<Sample> kept;
    uint64_t offered = 0;
    uint64_t stride = 1;
  };

  std::array<Series, 4> series_;
};

}  // namespace uroce::check
