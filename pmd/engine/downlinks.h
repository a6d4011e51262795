#pragma once

#include <map>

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

 private:
  bool Write(LaneId id, Lane& lane, const Record& record, size_t limit, Attention needed);

  ProcessTable& processes_;
  roce::Counters& counters_;
  RingCopier copier_;
  std::map<LaneId, Attention> unpublished_;
};

}  // namespace uroce::pmd
