#pragma once

#include <array>
#include <cstdint>

#include "roce/counters.h"
#include "roce/time.h"
#include "roce/transport/qp_attributes.h"

namespace uroce::roce {

// What only the counter files of a device show.
enum class Detail : uint8_t {
  kTxFrameBytes,
  kRxFrameBytes,
  kWritesServed,
  kReadsServed,
  kAtomicsServed,
  kNoReceivePosted,
  kImpliedNaks,
  kRetriesExceeded,
  kRnrRetriesExceeded,
  kSendErrors,
  kSendsFlushed,
  kRefusedForAccess,
  kRefusedAsInvalid,
  kReceiveErrors,
  kReceivesFlushed,
  kReceivesTooShort,
  kAccessViolations,
};

struct Details {
  std::array<uint64_t, static_cast<size_t>(Detail::kAccessViolations) + 1> values{};

  uint64_t operator[](Detail detail) const { return values[static_cast<size_t>(detail)]; }
  void Add(Detail detail, uint64_t amount = 1) { values[static_cast<size_t>(detail)] += amount; }
  Details& operator+=(const Details& other) {
    for (size_t i = 0; i < values.size(); ++i) values[i] += other.values[i];
    return *this;
  }
};

// What a QP shows of itself: to `uroce stats`, and to a local peer that wonders why it got no
// answer. It may lie in shared memory, so a reader must expect any value in any field.
struct alignas(64) QpRecord {
  enum class Fate : uint8_t { kOpen, kDestroyed, kProcessExited };
  static constexpr uint32_t kNoPsn = UINT32_MAX;

  Details details;
  Counters counters;
  uint64_t paced_rate = 0;  // In bit/s, or 0 while congestion control does not hold the QP back.

  // Whoever hands out the QP's number writes these.
  uint32_t number = 0;
  uint32_t device = 0;
  int32_t pid = 0;
  uint32_t process = 0;  // These two are where its frames go.
  uint8_t lane = 0;
  Fate fate = Fate::kOpen;
  uint8_t read_depth = 0;  // The QP writes this one, which is here to save room.
  // The PSN of the oldest response of this QP's that a slow link keeps from the wire.
  uint32_t oldest_held_response = kNoPsn;
  // The last stretch of time in which a slow link held this QP's requests, or responses to them.
  // It may end in the future.
  Time held_since{};
  Time held_until{};

  QpType type = QpType::kRc;
  QpState state = QpState::kReset;
  uint16_t path_mtu = 0;
  // The PSN of the oldest packet without an answer, as of when a read last began or ended.
  uint32_t first_unanswered = 0;
  uint32_t peer_qp = 0;
  Psn first_receive_psn;
  Gid address;
  Gid peer_address;
  Reason failure;  // Why it went to the error state, if not on request.

  // Its last ACK to a peer across the wire, which the engine repeats once the QP has closed.
  uint8_t last_ack_bytes = 0;
  std::array<uint8_t, kMaxEnvelopeBytes + kBthBytes + 4 + kIcrcBytes> last_ack{};
};
static_assert(sizeof(QpRecord) == 896, "docs/diagnostics.md gives its size");

// For the fields that change while others rely on them. A frame that follows the change orders it.
inline void StoreShared(uint32_t& field, uint32_t value) {
  __atomic_store_n(&field, value, __ATOMIC_RELAXED);
}
inline uint32_t LoadShared(const uint32_t& field) {
  return __atomic_load_n(&field, __ATOMIC_RELAXED);
}

}  // namespace uroce::roce
