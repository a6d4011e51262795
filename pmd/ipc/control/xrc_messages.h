#pragma once

#include "pmd/ipc/control/channel.h"
#include "pmd/ipc/rings/ring.h"
#include "roce/transport/responder.h"

// XRC domains and targets belong to the engine, since they outlive any one process. A target's
// requests run in the process whose SRQ they name: the engine lends the target to that process,
// and recalls it when a request names another's SRQ.
namespace uroce::pmd {

inline constexpr uint32_t kMaxXrcDomains = 65536;

// With a descriptor, the domain is the one tied to that file.
struct OpenXrcDomain {
  static constexpr uint16_t kType = kXrcMessages;
  using Reply = uint32_t;
  uint32_t device;
  int32_t open_flags;
};

struct CloseXrcDomain {
  static constexpr uint16_t kType = kXrcMessages + 1;
  using Reply = Empty;
  uint32_t domain;
};

struct AllocateXrcSrq {
  static constexpr uint16_t kType = kXrcMessages + 2;
  using Reply = uint32_t;
  uint32_t domain;
};

struct ReleaseXrcSrq {
  static constexpr uint16_t kType = kXrcMessages + 3;
  using Reply = Empty;
  uint32_t srq;
};

// A `qp` of 0 creates one. The target lives until every handle to it is closed.
struct OpenXrcTarget {
  static constexpr uint16_t kType = kXrcMessages + 4;
  using Reply = uint32_t;
  uint32_t domain;
  uint32_t qp;
};

struct CloseXrcTarget {
  static constexpr uint16_t kType = kXrcMessages + 5;
  using Reply = Empty;
  uint32_t qp;
};

struct ModifyXrcTarget {
  static constexpr uint16_t kType = kXrcMessages + 6;
  using Reply = roce::Reason;  // Why it is refused, if it is.
  uint32_t qp;
  uint32_t mask;
  roce::QpAttributes attributes;
};

struct QueryXrcTarget {
  static constexpr uint16_t kType = kXrcMessages + 7;
  using Reply = roce::QpAttributes;
  uint32_t qp;
};

// The body of kXrcLend and kXrcReturn.
struct XrcLease {
  uint32_t serial;  // A return with an older one is ignored.
  uint32_t domain;
  roce::QpAttributes attributes;
  roce::ResponderState responder;
};
static_assert(sizeof(XrcLease) <= kMaxRecordBytes);

// The body of kXrcEvent is a roce::AsyncEvent, from a borrower. The engine passes it on in this
// notice to each process with a handle.
struct XrcTargetEvent {
  static constexpr uint16_t kType = kXrcMessages + 0x80;
  uint32_t qp;
  roce::AsyncEvent event;
};

}  // namespace uroce::pmd
