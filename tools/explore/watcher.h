#pragma once

#include <chrono>
#include <csignal>
#include <string>
#include <vector>

// What stands between `uroce run` and the command in each run of a search. It only observes, and
// adds these records to the journal (pmd/ipc/control/journal.h):
//   crash     NAME SIGNAL STACK
//   died      WAIT_STATUS
//   asked     STUCK               A signal asks it to end. Its threads may come before.
//   ended     WAIT_STATUS         The command has. Other processes may be left.
//   resting                       For a moment no process has made a new call or sent a packet.
//   thread    NAME ID STACK       One of those that the next `stalled` is about.
//   stalled   LAST                That has gone on for kStallTime, or the run is being cut off.
//   moved                         Both are over.
//   finishing                     No process is left, and kCutOffSignal does nothing any more.
//   strikes   SPEC COUNT
//   verified  WAIT_STATUS
//   done
namespace uroce::explore {

inline constexpr char kWatchCommand[] = "watch-run";

// Longer than the waits between the retries of a QP that rdma_cm has made, or of rdma_cm itself.
inline constexpr std::chrono::milliseconds kStallTime(1200);
// For a server to clean up after its last client.
inline constexpr std::chrono::milliseconds kSettlingTime(100);

// Has it note where the processes are, end them, and finish as usual. SIGTERM only ends them,
// or `--verify` if that has begun.
inline constexpr int kCutOffSignal = SIGUSR1;

// Beside the journal.
inline constexpr char kVerifyOutputFile[] = "verify";
inline constexpr char kSanitizerReportFile[] = "sanitizer";  // A dot and a pid follow.

struct WatchOptions {
  std::string verify;
  bool settles = false;  // A process gets kSettlingTime before a signal that asks it to end.
};

int Watch(const WatchOptions& options, const std::vector<std::string>& command);

}  // namespace uroce::explore
