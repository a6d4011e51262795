#pragma once

#include <sys/types.h>

#include <memory>

#include "absl/status/status.h"
#include "tools/explore/stack.h"

struct Dwfl;

// Other processes, as /proc shows them.
namespace uroce::explore {

struct Task {
  pid_t id = 0;
  std::string name;
  char state = 'X';  // As ps shows it.
  pid_t process = 0;
  pid_t parent = 0;
};

// Its state is 'X' if there is no such thread.
Task TaskOf(pid_t thread);
std::vector<Task> ThreadsOf(pid_t process);
// Of this process. Zombies count.
std::vector<Task> Descendants();

// Carries on in a child, which has none of the children that this process may have inherited
// through exec. The parent only passes signals on, and ends as the child does.
absl::Status LeaveChildrenBehind();

// Reads the stacks of threads that this one traces, and has stopped.
class Unwinder {
 public:
  // Any live thread of the process will do.
  explicit Unwinder(pid_t thread);

  Stack StackOf(pid_t thread) const;

 private:
  std::shared_ptr<Dwfl> session_;
};

}  // namespace uroce::explore
