#pragma once

#include <cstdint>
#include <string_view>

#include "roce/reasons/reason.h"
#include "roce/time.h"
#include "roce/wire/path.h"

namespace uroce::roce {

enum class QpType : uint8_t { kRc, kUc, kUd, kXrcInitiator, kXrcTarget };

constexpr Service ServiceOf(QpType type) {
  constexpr Service kServices[] = {Service::kRc, Service::kUc, Service::kUd, Service::kXrc,
                                   Service::kXrc};
  return kServices[static_cast<size_t>(type)];
}
constexpr bool IsReliable(QpType type) { return type != QpType::kUc && type != QpType::kUd; }

// The values of these two enums are those of verbs.
enum class QpState : uint8_t { kReset, kInit, kRtr, kRts, kSqd, kSqe, kError };

enum QpAttribute : uint32_t {
  kAttrState = 1 << 0,
  kAttrCurrentState = 1 << 1,
  kAttrNotifyDrained = 1 << 2,
  kAttrAccess = 1 << 3,
  kAttrPkeyIndex = 1 << 4,
  kAttrPort = 1 << 5,
  kAttrQueueKey = 1 << 6,
  kAttrPath = 1 << 7,
  kAttrPathMtu = 1 << 8,
  kAttrTimeout = 1 << 9,
  kAttrRetryCount = 1 << 10,
  kAttrRnrRetry = 1 << 11,
  kAttrReceivePsn = 1 << 12,
  kAttrReadDepth = 1 << 13,
  kAttrAlternatePath = 1 << 14,
  kAttrMinRnrTimer = 1 << 15,
  kAttrSendPsn = 1 << 16,
  kAttrResponderDepth = 1 << 17,
  kAttrMigrationState = 1 << 18,
  kAttrCapacity = 1 << 19,
  kAttrDestinationQp = 1 << 20,
};

inline constexpr uint8_t kInfiniteRnrRetry = 7;

struct QpAttributes {
  QpState state = QpState::kReset;
  bool notify_drained = false;
  uint8_t timeout = 0;  // An exponent. 0 waits for ever.
  uint8_t retry_count = 0;
  uint8_t rnr_retry = 0;
  uint8_t min_rnr_timer = 0;
  uint8_t read_depth = 0;
  uint8_t responder_depth = 0;
  uint32_t access = 0;
  uint32_t queue_key = 0;
  uint32_t path_mtu = 0;  // In bytes.
  uint32_t destination_qp = 0;
  Psn receive_psn;
  Psn send_psn;
  Path path;
};

std::string_view NameOf(QpState state);
std::string_view NameOf(QpType type);

uint32_t RequiredAttributes(QpType type, QpState from, QpState to);
// Says why a QP may not go between two states with the attributes in `mask`, or nothing if it may.
Reason CheckTransition(QpType type, QpState from, QpState to, uint32_t mask);
// Says which value in `mask` is out of range, or nothing.
Reason CheckValues(const QpAttributes& attributes, uint32_t mask);

// Copies the attributes in `mask`, but not the state.
void CopyAttributes(const QpAttributes& from, uint32_t mask, QpAttributes& to);

// The wait that the timer field of an RNR NAK asks for.
Duration RnrDelay(uint8_t timer);

}  // namespace uroce::roce
