#pragma once

#include <utility>

#include "pmd/ipc/os/shared_memory.h"
#include "roce/transport/qp_record.h"

namespace uroce::pmd {

// The records of all of an engine's QPs, in memory that it shares with its applications. A QP's
// number gives its place. Only the pages in use take memory.
class QpRecordTable {
 public:
  explicit QpRecordTable(SharedMemory memory) : memory_(std::move(memory)) {}

  bool valid() const { return capacity() != 0; }
  size_t capacity() const { return memory_.size() / sizeof(roce::QpRecord); }
  size_t PlaceOf(uint32_t qp) const { return qp % capacity(); }
  roce::QpRecord& At(size_t place) const {
    return reinterpret_cast<roce::QpRecord*>(memory_.data())[place];
  }

  // Null if there has been no such QP of late.
  roce::QpRecord* Find(uint32_t qp) const {
    if (!valid() || qp == 0) return nullptr;
    roce::QpRecord& record = At(PlaceOf(qp));
    return record.number == qp ? &record : nullptr;
  }

 private:
  SharedMemory memory_;
};

}  // namespace uroce::pmd
