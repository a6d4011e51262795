#include "pmd/engine/process_table.h"

#include "pmd/ipc/os/shortage.h"

namespace uroce::pmd {

absl::StatusOr<std::unique_ptr<ProcessTable>> ProcessTable::Create(uint32_t devices_per_host,
                                                                   uint32_t hosts) {
  Descriptor file = SharedMemory::CreateFile("uroce-board", sizeof(Board));
  BoardMapping board(file, Doorbell::CreateEventFile());
  QpLedger ledger(devices_per_host, hosts);
  if (!board.valid() || !ledger.valid()) {
    return absl::ResourceExhaustedError(std::string("cannot make shared memory: ") +
                                        ErrorText(errno));
  }
  return std::make_unique<ProcessTable>(std::move(file), std::move(board), std::move(ledger));
}

ProcessTable::ProcessTable(Descriptor board_file, BoardMapping board, QpLedger ledger)
    : board_file_(std::move(board_file)), board_(std::move(board)), ledger_(std::move(ledger)) {
  for (uint32_t place = 1; place < kMaxProcesses; ++place) free_slots_.push_back(place * kMaxLanes);
}

Process* ProcessTable::Add(ProcessId id, pid_t pid, uint32_t host) {
  if (free_slots_.empty()) return nullptr;
  // The slots that have rested longest, since peers may ring their last owner for a moment yet.
  Process& process =
      processes_[id] = {.id = id, .pid = pid, .host = host, .first_slot = free_slots_.front()};
  free_slots_.pop_front();
  ledger_.AddOwner(id, pid);
  return &process;
}

Lane& ProcessTable::AddLane(Process& process, RingWriter downlink) {
  const uint32_t slot = process.first_slot + static_cast<uint32_t>(process.lanes.size());
  board_.CountersOf(slot) = {};
  return process.lanes.emplace_back(Lane{slot, board_.BellOf(slot), std::move(downlink)});
}

Lane* ProcessTable::Find(LaneId id) {
  Process* process = Find(id.process);
  return process != nullptr && id.index < process->lanes.size() ? &process->lanes[id.index]
                                                                : nullptr;
}

roce::Counters ProcessTable::CountersOf(const Process& process) const {
  roce::Counters total;
  for (const Lane& lane : process.lanes) total += board_.CountersOf(lane.slot);
  return total;
}

Process* ProcessTable::Find(ProcessId id) {
  const auto found = processes_.find(id);
  return found == processes_.end() ? nullptr : &found->second;
}

void ProcessTable::Remove(ProcessId id) {
  const Process& process = processes_.at(id);
  departed_ += CountersOf(process);
  free_slots_.push_back(process.first_slot);
  ledger_.RemoveOwner(id);
  processes_.erase(id);
  for (auto& [other_id, other] : processes_) {
    std::erase_if(other.links, [id](const LinkEnds& ends) { return ends.to.process == id; });
  }
}

roce::Counters ProcessTable::TotalCounters() const {
  roce::Counters total = departed_;
  for (const auto& [id, process] : processes_) total += CountersOf(process);
  return total;
}

ProcessStats ProcessTable::StatsOf(const Process& process) const {
  ProcessStats stats = ledger_.StatsOf(process.id);
  stats.host = process.host;
  stats.counters += CountersOf(process);
  const ResourceTable* table = process.resource_table();
  if (table == nullptr) return stats;
  stats.holdings.registered_bytes = table->registered_bytes;
  for (uint32_t device = 0; device < devices_per_host(); ++device) {
    stats.holdings.pds += table->CountOf(device, ResourceKind::kPd);
    stats.holdings.cqs += table->CountOf(device, ResourceKind::kCq);
    stats.holdings.srqs += table->CountOf(device, ResourceKind::kSrq);
    stats.holdings.mrs += table->CountOf(device, ResourceKind::kMr);
  }
  return stats;
}

GidSlots ProcessTable::GidsInUse(uint32_t device) const {
  GidSlots slots = 0;
  for (const auto& [id, process] : processes_) {
    if (const ResourceTable* table = process.resource_table()) slots |= table->gids_in_use[device];
  }
  return slots;
}

}  // namespace uroce::pmd
