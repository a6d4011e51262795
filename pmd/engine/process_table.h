#pragma once

#include <map>
#include <memory>
#include <set>

#include "absl/status/statusor.h"
#include "pmd/engine/qp_ledger.h"
#include "pmd/ipc/control/resource_table.h"
#include "pmd/ipc/control/verbs_messages.h"
#include "pmd/ipc/rings/board.h"
#include "pmd/ipc/rings/ring.h"
#include "pmd/server/connection.h"

namespace uroce::pmd {

// The engine's end of a lane.
struct Lane {
  uint32_t slot = 0;
  Doorbell bell;
  RingWriter downlink;

  // Frames fill the downlink only so far, which keeps room for the records that must not be lost.
  size_t frame_limit() const { return downlink.capacity() / 4 * 3; }
};

// An application with a device open. Its id is that of its control connection.
struct Process {
  ProcessId id = 0;
  pid_t pid = 0;
  uint32_t host = 0;
  uint32_t first_slot = 0;
  std::vector<Lane> lanes;
  std::unique_ptr<Connection> notices;
  std::set<LinkEnds> links;  // Those that it writes.
  SharedMemory resources{};

  // Null until it has shared one.
  const ResourceTable* resource_table() const {
    return reinterpret_cast<const ResourceTable*>(resources.data());
  }

  template <typename Notice>
  bool Notify(const Notice& notice, std::string text = {}, std::span<const int> fds = {}) const {
    Message message = Message::Of(Notice::kType, notice, std::move(text));
    if (!message.Attach(fds)) return false;
    notices->Send(std::move(message));
    return true;
  }
};

// The attached processes, and the board that they share with the engine.
class ProcessTable {
 public:
  static absl::StatusOr<std::unique_ptr<ProcessTable>> Create(uint32_t devices_per_host = 1,
                                                              uint32_t hosts = 1);
  ProcessTable(Descriptor board_file, BoardMapping board, QpLedger ledger);

  const BoardMapping& board() const { return board_; }
  int board_fd() const { return board_file_.get(); }
  Doorbell engine_bell() const { return board_.BellOf(Board::kEngineSlot); }
  QpLedger& ledger() { return ledger_; }
  const std::map<ProcessId, Process>& all() const { return processes_; }

  uint32_t devices_per_host() const { return ledger_.devices_per_host(); }
  // The engine's number for one of the devices that a process sees.
  uint32_t DeviceOf(const Process& process, uint32_t own) const {
    return process.host * devices_per_host() + own;
  }

  // Null if the board has no room for another.
  Process* Add(ProcessId id, pid_t pid, uint32_t host = 0);
  Process* Find(ProcessId id);
  // The process must have fewer than kMaxLanes.
  Lane& AddLane(Process& process, RingWriter downlink);
  Lane* Find(LaneId id);
  void Remove(ProcessId id);

  // Those of all processes, past and present.
  roce::Counters TotalCounters() const;
  ProcessStats StatsOf(const Process& process) const;
  // The slots that their QPs and address handles refer to.
  GidSlots GidsInUse(uint32_t device) const;

 private:
  roce::Counters CountersOf(const Process& process) const;

  Descriptor board_file_;
  BoardMapping board_;
  QpLedger ledger_;
  std::map<ProcessId, Process> processes_;
  std::deque<uint32_t> free_slots_;
  roce::Counters departed_;
};

}  // namespace uroce::pmd
