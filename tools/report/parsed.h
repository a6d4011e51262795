#pragma once

#include "absl/status/statusor.h"
#include "roce/units.h"

namespace uroce::report {

// roce/ cannot use Abseil's statuses, because applications load it.
template <typename T>
absl::StatusOr<T> AsStatus(const roce::Parsed<T>& parsed) {
  if (!parsed.ok()) return absl::InvalidArgumentError(parsed.error);
  return parsed.value;
}

}  // namespace uroce::report
