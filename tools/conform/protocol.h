#pragma once

#include <array>
#include <cerrno>
#include <cstdint>
#include <string>
#include <string_view>

// What the runner asks of a device's host. protocol_text.h says how it travels. Enumerations and
// flags that are not defined here have the values of verbs.
namespace uroce::conform {

inline constexpr uint16_t kDefaultPort = 18791;
inline constexpr uint32_t kBufferBytes = 65536;
inline constexpr uint32_t kQueueDepth = 64;

enum class Command : uint32_t {
  kOpenProbe,  // Makes an RC QP that lasts for the session.
  kOpen,       // Replaces the QP, CQ, buffer and regions of the case before.
  kModify,
  kPostSend,
  kPostReceive,
  kFill,
  kRead,
  kPollCompletion,
  kPollEvent,
  kQueryState,
  kArm,     // Sets the SRQ's limit.
  kManage,  // Takes a step in the connection manager.
};

enum QpKind : uint32_t { kRcQp = 2, kUcQp = 3, kUdQp = 4, kXrcSendQp = 9, kXrcReceiveQp = 10 };
constexpr bool IsReliableQp(uint32_t kind) { return kind != kUcQp && kind != kUdQp; }

enum Management : uint32_t { kListen, kConnect, kAccept, kReject, kDisconnect };
// An event of rdma_cm has its usual number, and this more.
inline constexpr uint32_t kCmEvents = 100;

// What a case needs of a device, as bits in the order of kNeedNames.
enum Need : uint32_t {
  // As a responder. The same as a requester is kPosted times that.
  kNeedsSend = 1 << 0,
  kNeedsWrite = 1 << 1,
  kNeedsRead = 1 << 2,
  kNeedsAtomic = 1 << 3,
  kNeedsImmediate = 1 << 4,
  kNeedsInvalidate = 1 << 5,
  kNeedsFlush = 1 << 6,
  kNeedsAtomicWrite = 1 << 7,
  kPosted = 1 << 8,
  kNeedsRequester = 0xFF * kPosted,
  kNeedsUc = 1 << 16,
  kNeedsUd = 1 << 17,
  kNeedsXrc = 1 << 18,
  kNeedsSrq = 1 << 19,
  kNeedsWindows = 1 << 20,
  kNeedsCnp = 1 << 21,
  kNeedsCm = 1 << 22,
};
inline constexpr std::array<std::string_view, 23> kNeedNames = {"send",
                                                                "write",
                                                                "read",
                                                                "atomic",
                                                                "immediate",
                                                                "invalidate",
                                                                "flush",
                                                                "atomic-write",
                                                                "post-send",
                                                                "post-write",
                                                                "post-read",
                                                                "post-atomic",
                                                                "post-immediate",
                                                                "post-invalidate",
                                                                "post-flush",
                                                                "post-atomic-write",
                                                                "uc",
                                                                "ud",
                                                                "xrc",
                                                                "srq",
                                                                "windows",
                                                                "cnp",
                                                                "cm"};

// The keys of a case. All but the window are regions that cover its buffer.
enum Region : uint32_t {
  kAll,
  kReadOnly,
  kWriteOnly,
  kLocalOnly,
  kForeign,
  kStale,
  kWindow,
  kRegions
};
inline constexpr std::array<std::string_view, kRegions> kRegionNames = {
    "all", "read_only", "write_only", "local_only", "foreign", "stale", "window"};

inline constexpr uint32_t kBindAccess = 16;
inline constexpr uint32_t kFlushAccess = 256;
constexpr uint32_t AccessOf(uint32_t region, uint32_t needs) {
  constexpr std::array<uint32_t, kWindow> kAccess = {15, 4, 3, 1, 15, 15};
  if (region != kAll) return kAccess[region];
  return kAccess[region] | ((needs & kNeedsWindows) != 0 ? kBindAccess : 0) |
         ((needs & kNeedsFlush) != 0 ? kFlushAccess : 0);
}

struct QpSetup {
  uint32_t kind = kRcQp;
  uint32_t state = 3;  // RTS
  uint32_t mtu = 256;
  uint32_t peer_qp = 0;
  uint32_t receive_psn = 1000;
  uint32_t send_psn = 5000;
  uint32_t timeout = 0;
  uint32_t retry_count = 7;
  uint32_t rnr_retry = 7;
  uint32_t min_rnr_timer = 12;
  uint32_t read_depth = 4;
  uint32_t responder_depth = 4;
  uint32_t access = 14;  // Remote write, read and atomic.
  uint32_t queue_key = 0x1111;
  uint32_t needs = 0;
  uint32_t reach = 0;  // The case touches nothing of the buffer from here on.
};

// Offsets count from the start of the buffer.
struct Work {
  uint64_t id = 0;
  uint64_t remote_address = 0;
  uint64_t swap_or_add = 0;
  uint64_t compare = 0;
  uint32_t opcode = 0;
  uint32_t flags = 0;
  uint32_t offset = 0;
  uint32_t length = 0;
  uint32_t second_offset = 0;
  uint32_t second_length = 0;
  uint32_t lkey = 0;
  uint32_t rkey = 0;
  uint32_t immediate_or_key = 0;  // In host order.
  uint32_t queue_key = 0;
  uint32_t srq = 0;     // Of an XRC request.
  uint32_t access = 0;  // Of a bind.
};

struct Request {
  Command command{};
  uint32_t value = 0;  // The state, the limit, or the step.
  uint32_t port = 0;   // To connect to.
  QpSetup setup;
  Work work;
};

inline constexpr uint32_t kAsAsked = UINT32_MAX;

struct Opened {
  uint64_t address = 0;
  uint32_t qp = 0;
  uint32_t srq = 0;
  uint32_t regions = (1 << kRegions) - 1;  // A bit for each that the device has.
  std::array<uint32_t, kRegions> lkeys{};
  std::array<uint32_t, kRegions> rkeys{};
  // Of a QP that goes on from earlier cases: the PSN that it expects, and its MSN.
  uint32_t psn = kAsAsked;
  uint32_t msn = 0;
};

struct Completed {
  uint64_t id = 0;
  uint32_t status = 0;
  uint32_t opcode = 0;
  uint32_t flags = 0;
  uint32_t length = 0;
  uint32_t immediate = 0;  // In host order.
  uint32_t source_qp = 0;
};

struct Reply {
  int32_t error = 0;   // An errno. EOPNOTSUPP skips the case.
  uint32_t found = 0;  // Whether a poll found something.
  uint32_t value = 0;  // The event, the state, or the port that it listens on.
  Opened opened;
  Completed completed;
  std::string reason;
};

inline Reply Refusal(int error, std::string reason) {
  return {.error = error, .reason = std::move(reason)};
}

// Such as "write,read".
inline std::string NamesOfNeeds(uint32_t needs) {
  std::string names;
  for (size_t bit = 0; bit < kNeedNames.size(); ++bit) {
    if ((needs >> bit & 1) != 0) names.append(names.empty() ? "" : ",").append(kNeedNames[bit]);
  }
  return names;
}

}  // namespace uroce::conform
