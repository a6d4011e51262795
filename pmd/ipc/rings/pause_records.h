#pragma once

#include <array>
#include <atomic>

#include "roce/time.h"
#include "roce/wire/traffic_class.h"

namespace uroce::pmd {

// For each priority, the last roce::PausePeriod of the engine's port. Processes read it so as not
// to time out on frames that have yet to leave.
struct PauseRecords {
  struct Spell {
    std::atomic<roce::Time> since;
    std::atomic<roce::Time> until;
  };
  std::array<Spell, roce::kPriorities> spells;
};

}  // namespace uroce::pmd
