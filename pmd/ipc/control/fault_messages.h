#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "pmd/ipc/control/verbs_messages.h"

// What the command, the engine and the processes say to each other about faults.
namespace uroce::pmd {

inline constexpr size_t kMaxFaultSpecs = 16;
inline constexpr size_t kMaxFaultSpecBytes = 256;

// Text inside a message's body. What does not fit is cut off.
template <size_t kBytes>
struct ShortText {
  std::array<char, kBytes> bytes{};

  static ShortText Of(std::string_view text) {
    ShortText result;
    text.copy(result.bytes.data(), kBytes);
    return result;
  }
  std::string_view view() const { return {bytes.begin(), std::ranges::find(bytes, '\0')}; }
};

// From the command. Text: the specs, each ended by a NUL. The reply comes once the change is in
// force, and its text lists the faults. A refusal's text is for the user.
struct ChangeFaults {
  static constexpr uint16_t kType = kVerbsMessages + 0x40;
  enum class Action : uint8_t { kList, kReplace, kAdd, kRemove };
  struct Reply {
    uint64_t seed;
    pid_t lagging_pid;  // A process that has not taken the change in time, or 0.
  };
  Action action = Action::kList;
  uint8_t has_seed = 0;
  uint64_t seed = 0;
};

// A fault that waits for a call of a process.
struct CallFault {
  enum class Action : uint32_t { kNone, kFail, kStatus, kPause, kKill, kTellEngine };
  struct Calls {
    uint64_t first;
    uint64_t last;
  };
  uint64_t id;  // Its calls are counted for as long as this stays the same.
  ShortText<32> verb;
  Action action;
  uint32_t site;                // 0 for any.
  int64_t value;                // An errno, a completion's status, or nanoseconds.
  std::array<Calls, 16> calls;  // From 1.
};

// A notice, which the process answers with ConfirmFaults.
struct FaultsChanged {
  static constexpr uint16_t kType = kVerbsMessages + 0xC0;
  uint64_t version;
  uint32_t any;
  uint32_t namesake;                            // The process is the Nth of its name.
  std::array<CallFault, kMaxFaultSpecs> calls;  // Those without an action are unused.
};

// The first request after Attach.
struct Introduce {
  static constexpr uint16_t kType = kVerbsMessages + 0x41;
  using Reply = FaultsChanged;
  uint64_t identity;  // The same in each run of a program.
  ShortText<kMaxFaultSpecBytes> name;
};

// From rdma_cm, whose connection gets no notices. The reply carries the board's file, whose
// `faults_version` says when to ask again.
struct GetCallFaults {
  static constexpr uint16_t kType = kVerbsMessages + 0x43;
  using Reply = FaultsChanged;
  ShortText<kMaxFaultSpecBytes> name;
};

// The call that a CallFault waits for has come. The reply comes once the fault is in force.
struct CallStruck {
  static constexpr uint16_t kType = kVerbsMessages + 0x44;
  using Reply = Empty;
  uint64_t id;
};

// From the first of these on, the engine counts the frames that pass its faults. The reply's text
// has the journal's `packets` records for them.
struct TakeCensus {
  static constexpr uint16_t kType = kVerbsMessages + 0x45;
  using Reply = Empty;
};

struct ConfirmFaults {
  static constexpr uint16_t kType = kVerbsMessages + 0x42;
  using Reply = Empty;
  uint64_t version;
};

// A notice, after which the engine drops the process. Its text is the reason.
struct DeviceFailed {
  static constexpr uint16_t kType = kVerbsMessages + 0xC1;
};

// The tag of a record of RecordKind::kFault.
enum FaultAction : uint32_t {
  kWithholdReceive,  // The record is a frame that must find no receive posted.
  kFailQp,           // The record is a QpFault.
};
struct QpFault {
  uint32_t qp;
  ShortText<kMaxFaultSpecBytes> spec;
};

}  // namespace uroce::pmd
