#pragma once

#include <atomic>
#include <string>
#include <string_view>

#include "pmd/ipc/control/fault_messages.h"

// The calls that a program makes, as faults and `uroce explore` see them. The provider and the
// rdma_cm library each have their own copy of all this.
namespace uroce::verbs_provider {

// Set while a fault waits for a call, or there is a journal. Otherwise no WatchedCall is needed.
inline std::atomic<bool> calls_are_watched;

// What faults call this process.
const char* ProcessName();
// Whether the user has chosen that.
bool HasGivenName();

// Tells the engine that a fault has struck, and returns once that has had its effect.
using StrikeReporter = void(const pmd::CallStruck& strike);
void SetCallFaults(const pmd::FaultsChanged& faults, bool from_new_engine, StrikeReporter* report);

// Lasts as long as one call of the program's, and carries out the faults that strike it. The thread
// must hold none of uroce's locks.
class WatchedCall {
 public:
  // `verb` is as a fault spells it. `statuses` are the errors that its request could complete with.
  explicit WatchedCall(std::string_view verb, const char* statuses = "");
  WatchedCall(const WatchedCall&) = delete;
  WatchedCall& operator=(const WatchedCall&) = delete;
  ~WatchedCall();

  // The errno with which it must fail, or 0.
  int error() const { return error_; }
  // The status with which its request must complete, or 0.
  int status() const { return status_; }

 private:
  void Pause() const;

  int error_ = 0;
  int status_ = 0;
  int64_t pause_ns_ = 0;
};

// For the journal. The object is of this thread's latest WatchedCall.
void NoteMade(const char* kind, uint64_t id);
void NoteFreed(const char* kind, uint64_t id);

}  // namespace uroce::verbs_provider
