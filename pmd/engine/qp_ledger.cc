#include "pmd/engine/qp_ledger.h"

#include <sys/mman.h>

#include "roce/explain/device_label.h"

namespace uroce::pmd {
namespace {

using roce::QpRecord;

constexpr size_t kClosedRecordsKept = 4096;

// Memory goes back to the system in chunks of whole pages.
constexpr size_t kChunkRecords = 256;
static_assert(kChunkRecords * sizeof(QpRecord) % 16384 == 0 && kMaxQps % kChunkRecords == 0);

void AddTo(DeviceStats& device, const QpRecord& record) {
  device.counters += record.counters;
  device.details += record.details;
}

}  // namespace

QpLedger::QpLedger(uint32_t devices_per_host, uint32_t hosts)
    : devices_per_host_(devices_per_host),
      file_(SharedMemory::CreateFile(
          "uroce-qps",
          size_t{std::min(devices_per_host * hosts, kMaxDevices)} * kMaxQps * sizeof(QpRecord))),
      table_(SharedMemory(file_)),
      chunk_users_(table_.capacity() / kChunkRecords),
      closed_(size_t{devices_per_host} * hosts) {
  AddOwner(kEngineId, getpid());
}

uint32_t QpLedger::LabelOf(uint32_t device) const {
  if (devices() == devices_per_host_) return device;
  return (device / devices_per_host_ + 1) * roce::kLabelsPerHost + device % devices_per_host_;
}

bool QpLedger::Open(uint32_t qp, LaneId owner, uint32_t device) {
  const size_t place = table_.PlaceOf(qp);
  if (!open_.emplace(place, Entry{qp, owner.process, device}).second) return false;
  ++chunk_users_[place / kChunkRecords];
  ProcessStats& process = owners_[owner.process];
  ++process.qps;
  table_.At(place) = {.number = qp,
                      .device = LabelOf(device),
                      .pid = process.pid,
                      .process = owner.process,
                      .lane = static_cast<uint8_t>(owner.index)};
  return true;
}

const QpLedger::Entry* QpLedger::FindOpen(uint32_t qp) const {
  const auto found = open_.find(table_.PlaceOf(qp));
  return found != open_.end() && found->second.qp == qp ? &found->second : nullptr;
}

void QpLedger::Close(uint32_t qp) {
  const Entry* entry = FindOpen(qp);
  if (entry == nullptr) return;
  const size_t place = table_.PlaceOf(qp);
  QpRecord& record = table_.At(place);
  record.fate = QpRecord::Fate::kDestroyed;
  AddTo(closed_[entry->device], record);
  if (const auto owner = owners_.find(entry->owner); owner != owners_.end()) --owner->second.qps;
  open_.erase(place);

  lately_closed_.push_back(place);
  if (lately_closed_.size() > kClosedRecordsKept) {
    Release(lately_closed_.front());
    lately_closed_.pop_front();
  }
}

// QP numbers go round, so without this the whole table would come to take memory.
void QpLedger::Release(size_t place) {
  const size_t chunk = place / kChunkRecords;
  if (--chunk_users_[chunk] > 0) return;
  madvise(&table_.At(chunk * kChunkRecords), kChunkRecords * sizeof(QpRecord), MADV_REMOVE);
}

void QpLedger::MarkOwnerExited(uint32_t qp) const {
  if (QpRecord* record = RecordOf(qp)) record->fate = QpRecord::Fate::kProcessExited;
}

void QpLedger::CountDrop(uint32_t qp, roce::Counter cause) {
  const Entry* entry = FindOpen(qp);
  if (entry == nullptr) return;
  table_.At(table_.PlaceOf(qp)).counters.Add(cause);
  const auto owner = owners_.find(entry->owner);
  if (owner != owners_.end()) owner->second.counters.Add(cause);
}

void QpLedger::CopyOpenRecords(QpRecord* to) const {
  for (const auto& [place, entry] : open_) *to++ = table_.At(place);
}

std::vector<DeviceStats> QpLedger::SumByDevice(uint32_t first, uint32_t count) const {
  std::vector<DeviceStats> devices(closed_.begin() + first, closed_.begin() + first + count);
  for (const auto& [place, entry] : open_) {
    if (entry.device - first >= count) continue;
    AddTo(devices[entry.device - first], table_.At(place));
    ++devices[entry.device - first].qps;
  }
  return devices;
}

}  // namespace uroce::pmd
