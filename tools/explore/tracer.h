#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "absl/status/statusor.h"
#include "tools/explore/processes.h"

namespace uroce::explore {

// Follows a command and all that it starts with ptrace, which sees a crash whatever the program's
// handlers or its parent make of it. This process must be their subreaper.
class Tracer {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnCrash(const Task& process, int signal, const Stack& stack) = 0;
    virtual void OnEnded(pid_t id, int wait_status) = 0;
    // A signal asks the process to end. Returns whether it may have that now, or else it is
    // dropped.
    virtual bool OnAskedToEnd(pid_t process, int signal) = 0;
  };

  explicit Tracer(Listener& listener) : listener_(listener) {}

  // `prepare` runs in the new process.
  absl::StatusOr<pid_t> Start(const std::vector<std::string>& command,
                              const std::function<void()>& prepare);
  // Deals with all that has happened. Returns whether any process is left.
  bool Serve();
  // Where each of the program's threads is. For one that runs, that is what most samples share.
  std::vector<std::pair<Task, Stack>> StacksOf(pid_t process);

 private:
  struct Fault {
    Task process;
    pid_t thread;
    int signal;
    Stack stack;
  };

  void OnStatus(pid_t thread, int status);
  void OnFatalSignal(pid_t thread, int signal);
  void OnChildSignal(pid_t thread);
  void OnExiting(pid_t thread);
  Stack Sample(const Unwinder& unwinder, pid_t thread);

  Listener& listener_;
  std::set<pid_t> let_go_;
  std::map<pid_t, Fault> faults_;  // The latest of each process, which it may yet survive.
};

}  // namespace uroce::explore
