#pragma once

#include <deque>
#include <map>
#include <vector>

#include "pmd/ipc/control/stats_messages.h"
#include "pmd/ipc/rings/qp_record_table.h"

namespace uroce::pmd {

// The engine's side of the QP records: it opens and closes them, and sums them up. A closed record
// stays for a while, so that a peer can still read what became of the QP.
class QpLedger {
 public:
  explicit QpLedger(uint32_t devices_per_host, uint32_t hosts = 1);

  uint32_t devices_per_host() const { return devices_per_host_; }
  size_t devices() const { return closed_.size(); }

  // See roce::kLabelsPerHost.
  uint32_t LabelOf(uint32_t device) const;
  bool valid() const { return table_.valid(); }
  int fd() const { return file_.get(); }
  roce::QpRecord* RecordOf(uint32_t qp) const { return table_.Find(qp); }

  void AddOwner(ProcessId id, pid_t pid) { owners_[id] = {.id = id, .pid = pid}; }
  void RemoveOwner(ProcessId id) { owners_.erase(id); }
  // Its counters hold only the drops that CountDrop() has seen.
  const ProcessStats& StatsOf(ProcessId owner) const { return owners_.at(owner); }

  // Returns false if an open QP has that number's place. Some place is free unless it is full().
  bool Open(uint32_t qp, LaneId owner, uint32_t device);
  void Close(uint32_t qp);
  // Follows Close().
  void MarkOwnerExited(uint32_t qp) const;

  // For a cause that only the engine counts, since the QP's process writes the others.
  void CountDrop(uint32_t qp, roce::Counter cause);

  // Only a cluster can get there before each of its devices has its fill.
  bool full() const { return open_.size() == table_.capacity(); }
  size_t open_qps() const { return open_.size(); }
  void CopyOpenRecords(roce::QpRecord* to) const;
  // Sums over each device's QPs, past and present.
  std::vector<DeviceStats> SumByDevice(uint32_t first, uint32_t count) const;

 private:
  struct Entry {
    uint32_t qp;
    ProcessId owner;
    uint32_t device;
  };

  const Entry* FindOpen(uint32_t qp) const;
  void Release(size_t place);

  uint32_t devices_per_host_;
  Descriptor file_;
  QpRecordTable table_;
  std::map<size_t, Entry> open_;  // By place.
  std::deque<size_t> lately_closed_;
  std::vector<uint32_t> chunk_users_;  // Open and lately closed records.
  std::vector<DeviceStats> closed_;
  std::map<ProcessId, ProcessStats> owners_;
};

}  // namespace uroce::pmd
