#pragma once

#include <ctime>

#include "roce/time.h"

namespace uroce::pmd {

inline roce::Time Now() { return std::chrono::steady_clock::now(); }

inline timespec ToTimespec(roce::Duration duration) {
  const int64_t nanoseconds = duration.count() > 0 ? duration.count() : 0;
  return {.tv_sec = nanoseconds / 1'000'000'000, .tv_nsec = nanoseconds % 1'000'000'000};
}

}  // namespace uroce::pmd
