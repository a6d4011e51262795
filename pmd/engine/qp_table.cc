#include "pmd/engine/qp_table.h"

#include <algorithm>

#include "roce/mix.h"

namespace uroce::pmd {

void QpTable::SetIdentity(ProcessId owner, uint64_t program) {
  const auto past = past_owners_.find(program);
  owners_[owner] = {program, roce::Mix(program + (past != past_owners_.end() ? past->second : 0))};
}

uint32_t QpTable::Allocate(LaneId owner, uint32_t device) {
  if (open_counts_[device] == qps_per_device_ || ledger_.full()) return 0;
  ++open_counts_[device];
  // Numbers go round, so that stray packets for an old QP do not reach a new one.
  while (true) {
    const uint32_t qp = next_qp_;
    next_qp_ = qp + 1 == roce::kMulticastQp ? kFirstQp : qp + 1;
    if (entries_.contains(qp) || !ledger_.Open(qp, owner, device)) continue;
    Owner& maker = owners_[owner.process];
    entries_[qp] = {.owner = owner.process,
                    .lane_index = owner.index,
                    .device = device,
                    .identity = roce::Mix(maker.identity + maker.qps++)};
    return qp;
  }
}

QpEntry* QpTable::Find(uint32_t qp) {
  const auto found = entries_.find(qp);
  return found == entries_.end() ? nullptr : &found->second;
}

QpEntry* QpTable::FindOwned(uint32_t qp, ProcessId owner) {
  QpEntry* entry = Find(qp);
  return entry != nullptr && entry->owner == owner && !entry->closed ? entry : nullptr;
}

std::vector<uint32_t> QpTable::OpenQps() const {
  std::vector<uint32_t> qps;
  for (const auto& [qp, entry] : entries_) {
    if (!entry.closed) qps.push_back(qp);
  }
  std::ranges::sort(qps);
  return qps;
}

void QpTable::Close(uint32_t qp, roce::Time now) {
  QpEntry& entry = entries_.at(qp);
  entry.closed = true;
  // The engine need not have seen an ACK that went to the wire.
  if (const roce::QpRecord* record = ledger_.RecordOf(qp)) {
    const size_t bytes = std::min<size_t>(record->last_ack_bytes, record->last_ack.size());
    if (bytes > 0) entry.last_ack.assign(record->last_ack.data(), record->last_ack.data() + bytes);
    entry.peer_on_wire |= bytes > 0;
  }
  ledger_.Close(qp);
  --open_counts_[entry.device];
  const roce::Time until = now + std::clamp(entry.retry_period, kMinRetryPeriod, kMaxRetryPeriod);
  expiries_.emplace(until, qp);
  if (entry.peer_on_wire) needed_until_ = std::max(needed_until_, until);
}

void QpTable::CloseAllOf(ProcessId owner, roce::Time now) {
  for (const auto& [qp, entry] : entries_) {
    if (entry.owner != owner || entry.closed) continue;
    Close(qp, now);
    ledger_.MarkOwnerExited(qp);
  }
  if (past_owners_.size() == kMaxPrograms) past_owners_.clear();
  const auto gone = owners_.extract(owner);
  if (gone && gone.mapped().qps > 0) ++past_owners_[gone.mapped().program];
}

void QpTable::Expire(roce::Time now, const std::function<void(uint32_t qp)>& forgotten) {
  while (!expiries_.empty() && expiries_.begin()->first <= now) {
    entries_.erase(expiries_.begin()->second);
    forgotten(expiries_.begin()->second);
    expiries_.erase(expiries_.begin());
  }
}

}  // namespace uroce::pmd
