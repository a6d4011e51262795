#include "pmd/ipc/rings/ring.h"

#include <algorithm>
#include <bit>

namespace uroce::pmd {
namespace {

// The control block, and the room that the last record may run into.
constexpr size_t kOverheadBytes = 8192;
constexpr size_t kMinCapacity = 32 * 1024;
constexpr size_t kMaxCapacity = 8192 * 1024;

}  // namespace

Descriptor CreateRingFile(size_t capacity) {
  static_assert(sizeof(Ring::Control) + Ring::SpanOf(kMaxRecordBytes) <= kOverheadBytes);
  return SharedMemory::CreateFile("uroce-ring", capacity + kOverheadBytes);
}

Ring::Ring(const Descriptor& file) : memory_(file) {
  const size_t size = memory_.size();
  if (size >= kOverheadBytes + kMinCapacity && size <= kOverheadBytes + kMaxCapacity &&
      std::has_single_bit(size - kOverheadBytes)) {
    capacity_ = size - kOverheadBytes;
  }
}

bool RingWriter::Write(const Record& record, size_t limit) {
  uint8_t* to = Reserve(record.bytes.size(), limit);
  if (to == nullptr) return false;
  if (!record.bytes.empty()) std::memmove(to, record.bytes.data(), record.bytes.size());
  Commit(record.kind, record.tag, record.bytes.size());
  return true;
}

bool RingReader::Release() {
  // Sequentially consistent: either this sees the request, or the writer sees the room.
  control().consumed.store(position_);
  uint64_t wanted = control().wake_writer_at.load();
  return wanted != 0 && position_ >= wanted &&
         control().wake_writer_at.compare_exchange_strong(wanted, 0);
}

}  // namespace uroce::pmd
