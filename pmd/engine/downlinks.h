#pragma once

#include <deque>
#include <map>
#include <vector>

#include "pmd/engine/process_table.h"
#include "pmd/ipc/rings/ring_copier.h"

namespace uroce::pmd {

// Writes to the rings that lead from the engine to the processes' lanes. What is written arrives at
// the next Publish(). A record for a process that has gone is discarded.
class Downlinks {
 public:
  Downlinks(ProcessTable& processes, roce::Counters& counters);

  // `frame` holds the bytes that `packet` was parsed from.
  void DeliverFrame(LaneId to, const Record& frame, const roce::Packet& packet);
  // For any other record. It may use the room that frames leave free.
  void Deliver(LaneId to, const Record& record);
  void Publish();

  // From now on, what finds its ring full waits here in order. A fabric cannot take back the frames
  // on their way, and a NIC would receive them even while their process has no core.
  void HoldWhatDoesNotFit() { most_held_bytes_ = kMostHeldBytes; }
  // Writes what has waited and now fits. Returns whether there was any.
  bool Refill();
  // Has the lanes for which something waits ring the engine's doorbell once they have room.
  void RequestWakes();

 private:
  static constexpr size_t kMostHeldBytes = 256 << 20;

  struct Held {
    RecordKind kind;
    uint32_t tag;
    std::vector<uint8_t> bytes;
    size_t limit;
    Attention needed;
  };

  bool Write(LaneId id, Lane& lane, const Record& record, size_t limit, Attention needed);
  bool WriteIfItFits(LaneId id, Lane& lane, const Record& record, size_t limit, Attention needed);

  ProcessTable& processes_;
  roce::Counters& counters_;
  RingCopier copier_;
  std::map<LaneId, Attention> unpublished_;
  std::map<LaneId, std::deque<Held>> held_;
  size_t held_bytes_ = 0;
  size_t most_held_bytes_ = 0;
};

}  // namespace uroce::pmd
