#pragma once

#include <sys/types.h>

#include <memory>

#include "tools/explore/stack.h"

struct Dwfl;

// What /proc says of other processes.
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
