#include "pmd/engine/process_table.h"

#include "pmd/ipc/os/shortage.h"

namespace uroce::pmd {

absl::StatusOr<std::unique_ptr<ProcessTable>> ProcessTable::Create(size_t devices) {
  Descriptor file = SharedMemory::CreateFile("uroce-board", sizeof(Board));
  SharedMemory board(file);
  Descriptor bell = Doorbell::CreateFile();
  QpLedger ledger(devices);
  if (board.size() == 0 || !bell.valid() || !ledger.valid()) {
    return absl::ResourceExhaustedError(std::string("cannot make shared memory: ") +
                                        ErrorText(errno));
  }
  return std::make_unique<ProcessTable>(std::move(file), std::move(board), std::move(bell),
                                        std::move(ledger));
}

ProcessTable::ProcessTable(Descriptor board_file, SharedMemory board, Descriptor bell,
                           QpLedger ledger)
    : board_file_(std::move(board_file)),
      board_(std::move(board)),
      engine_bell_(this->board().slots[kEngineSlot], std::move(bell)),
      ledger_(std::move(ledger)) {
  for (uint32_t slot = kEngineSlot + 1; slot < kMaxProcesses; ++slot) free_slots_.push_back(slot);
}

Process* ProcessTable::Add(ProcessId id, pid_t pid) {
  Descriptor bell = Doorbell::CreateFile();
  if (free_slots_.empty() || !bell.valid()) return nullptr;
  // The slot that has rested longest, since peers may ring its last owner for a moment yet.
  const uint32_t slot = free_slots_.front();
  free_slots_.pop_front();
  board().slots[slot].counters = {};
  Process& process = processes_[id];
  process = {.id = id, .pid = pid, .slot = slot, .bell = {board().slots[slot], std::move(bell)}};
  ledger_.AddOwner(id, pid);
  return &process;
}

Process* ProcessTable::Find(ProcessId id) {
  const auto found = processes_.find(id);
  return found == processes_.end() ? nullptr : &found->second;
}

void ProcessTable::Remove(ProcessId id) {
  const uint32_t slot = processes_.at(id).slot;
  departed_ += board().slots[slot].counters;
  free_slots_.push_back(slot);
  ledger_.RemoveOwner(id);
  processes_.erase(id);
}

roce::Counters ProcessTable::TotalCounters() const {
  roce::Counters total = departed_;
  for (const auto& [id, process] : processes_) total += board().slots[process.slot].counters;
  return total;
}

ProcessStats ProcessTable::StatsOf(const Process& process) const {
  ProcessStats stats = ledger_.StatsOf(process.id);
  stats.counters += board().slots[process.slot].counters;
  return stats;
}

}  // namespace uroce::pmd
