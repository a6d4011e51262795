#pragma once

#include <functional>
#include <map>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "pmd/engine/qp_ledger.h"
#include "pmd/ipc/control/verbs_messages.h"

namespace uroce::pmd {

struct QpEntry {
  ProcessId owner = kEngineId;  // The engine owns XRC targets.
  uint32_t lane_index = 0;
  uint32_t device = 0;
  uint64_t identity = 0;  // For seeded faults, which must not depend on QP numbers.
  roce::Duration retry_period{};
  bool closed = false;
  bool peer_on_wire = false;
  std::vector<uint8_t> last_ack;  // The whole frame.

  LaneId lane() const { return {owner, lane_index}; }
};

// Hands out QP numbers, which are unique over all devices, and knows who has each.
//
// A closed QP's entry stays for one retry period, so that its last ACK can be sent again. Without
// that, a program that exits on its last receive would fail its peer whenever that ACK is lost.
class QpTable {
 public:
  static constexpr roce::Duration kMinRetryPeriod = std::chrono::seconds(1);
  static constexpr roce::Duration kMaxRetryPeriod = std::chrono::seconds(5);

  QpTable(QpLedger& ledger, uint32_t qps_per_device)
      : ledger_(ledger), qps_per_device_(qps_per_device), open_counts_(ledger.devices()) {}

  // A QP's identity is made of its owner's, and of how many QPs that has had before. An owner's is
  // made of its program's, and of how many owners with that one have come and gone.
  void SetIdentity(ProcessId owner, uint64_t program);

  // Returns 0 if the device has its fill.
  uint32_t Allocate(LaneId owner, uint32_t device);
  QpEntry* Find(uint32_t qp);
  // Null unless the QP is open and belongs to `owner`.
  QpEntry* FindOwned(uint32_t qp, ProcessId owner);
  // In rising order.
  std::vector<uint32_t> OpenQps() const;

  void Close(uint32_t qp, roce::Time now);
  void CloseAllOf(ProcessId owner, roce::Time now);
  // Forgets closed QPs whose time is up, and calls back with each one.
  void Expire(roce::Time now, const std::function<void(uint32_t qp)>& forgotten);

  // Until when a peer on the wire may need the last ACK of a closed QP.
  roce::Time NeededUntil() const { return needed_until_; }

 private:
  // Linux devices also leave the lowest numbers to special QPs.
  static constexpr uint32_t kFirstQp = 17;

  static constexpr size_t kMaxPrograms = 65536;

  struct Owner {
    uint64_t program = 0;
    uint64_t identity = 0;
    uint64_t qps = 0;
  };

  QpLedger& ledger_;
  const uint32_t qps_per_device_;
  std::map<ProcessId, Owner> owners_;
  std::map<uint64_t, uint64_t> past_owners_;  // By program.
  absl::flat_hash_map<uint32_t, QpEntry> entries_;
  std::multimap<roce::Time, uint32_t> expiries_;
  std::vector<uint32_t> open_counts_;  // By device.
  uint32_t next_qp_ = kFirstQp;
  roce::Time needed_until_{};
};

}  // namespace uroce::pmd
