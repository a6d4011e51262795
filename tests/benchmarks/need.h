#pragma once

#include <cstdio>
#include <cstdlib>

namespace uroce::tests {

// Ends the benchmark if a step has given null or false.
template <typename T>
T Need(T result, const char* what) {
  if (result) return result;
  std::perror(what);
  std::exit(EXIT_FAILURE);
}

}  // namespace uroce::tests
