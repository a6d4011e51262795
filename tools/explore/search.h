#pragma once

#include "tools/explore/folder.h"
#include "tools/explore/plan.h"

namespace uroce::explore {

struct Terms {
  Recipe recipe;
  std::optional<roce::Duration> time;
  std::optional<uint64_t> runs;
  roce::Duration timeout{};
  size_t jobs = 1;
  uint64_t seed = 0;
  Shard shard;
  bool has_wire = false;  // So a run cannot have a network of its own.
  std::string folder;
  SavedFindings saved;
};

// Learns, sweeps, judges and shrinks. An error says why the command cannot be judged.
absl::StatusOr<Result> Search(const Terms& terms);

}  // namespace uroce::explore
