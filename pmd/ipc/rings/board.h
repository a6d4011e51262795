#pragma once

#include <array>
#include <atomic>

#include "pmd/ipc/os/shared_memory.h"
#include "pmd/ipc/rings/blames.h"
#include "pmd/ipc/rings/doorbell.h"
#include "pmd/ipc/rings/pause_records.h"
#include "pmd/ipc/rings/wire_clock.h"
#include "pmd/ipc/rings/wire_record.h"
#include "roce/counters.h"

namespace uroce::pmd {

// Processes that have a device open, with the engine as the first.
inline constexpr uint32_t kMaxProcesses = 1024;

// Memory that the engine and all its applications share, with a slot for each lane.
struct Board {
  struct alignas(2 * kCacheLine) Counters : roce::Counters {};
  static constexpr uint32_t kEngineSlot = 0;

  std::array<Doorbell::States, kMaxProcesses> doorbells;
  std::array<Counters, size_t{kMaxProcesses} * kMaxLanes> counters;
  alignas(kCacheLine) WireClock clock;
  PauseRecords pauses;
  WireRecord wire;
  Blames blames;
  std::atomic<uint64_t> faults_version;  // See GetCallFaults.
};

// One process's mapping of the board, and its means to wake the engine.
class BoardMapping {
 public:
  BoardMapping() = default;
  BoardMapping(const Descriptor& file, Descriptor engine_bell)
      : memory_(file), engine_bell_(std::move(engine_bell)) {}
  BoardMapping(BoardMapping&&) = default;
  BoardMapping& operator=(BoardMapping&&) = default;
  ~BoardMapping() {
    if (!HasEngineBell()) engine_bell_.Release();
  }

  bool valid() const { return memory_.size() == sizeof(Board) && engine_bell_.valid(); }
  bool HasEngineBell() const { return Doorbell::IsEventFile(engine_bell_fd()); }
  int engine_bell_fd() const { return engine_bell_.get(); }
  Board* operator->() const { return reinterpret_cast<Board*>(memory_.data()); }

  // These two take any number, since it may come from another process.
  roce::Counters& CountersOf(uint32_t slot) const {
    return (*this)->counters[slot % (*this)->counters.size()];
  }
  Doorbell BellOf(uint32_t slot) const {
    return {(*this)->doorbells[slot / kMaxLanes % kMaxProcesses], slot % kMaxLanes,
            slot == Board::kEngineSlot ? engine_bell_fd() : -1};
  }

 private:
  SharedMemory memory_;
  Descriptor engine_bell_;
};

}  // namespace uroce::pmd
