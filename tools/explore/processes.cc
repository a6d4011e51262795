#include "tools/explore/processes.h"

#include <elfutils/libdwfl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/os/shortage.h"

namespace uroce::explore {
namespace {

constexpr size_t kMaxFrames = 64;

std::vector<Task> TasksIn(const std::string& folder) {
  std::vector<Task> tasks;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const pid_t id = std::atoi(entry->path().filename().c_str());
    if (id > 0) tasks.push_back(TaskOf(id));
  }
  return tasks;
}

int AddFrame(Dwfl_Frame* state, void* argument) {
  Stack& stack = *static_cast<Stack*>(argument);
  Dwarf_Addr address = 0;
  bool is_current = false;
  if (!dwfl_frame_pc(state, &address, &is_current)) return DWARF_CB_ABORT;
  if (!is_current) --address;  // From the return address into the call.
  Dwfl_Module* module = dwfl_addrmodule(dwfl_thread_dwfl(dwfl_frame_thread(state)), address);
  Dwarf_Addr bias = 0;
  if (module == nullptr || dwfl_module_getelf(module, &bias) == nullptr) {
    stack.push_back({0, "?"});
  } else {
    stack.push_back({address - bias, dwfl_module_info(module, nullptr, nullptr, nullptr, nullptr,
                                                      nullptr, nullptr, nullptr)});
  }
  return stack.size() < kMaxFrames ? DWARF_CB_OK : DWARF_CB_ABORT;
}

}  // namespace

Task TaskOf(pid_t thread) {
  Task task{thread};
  std::ifstream status(absl::StrCat("/proc/", thread, "/status"));
  for (std::string line; std::getline(status, line);) {
    const std::string value = line.substr(line.find('\t') + 1);
    if (line.starts_with("Name:")) task.name = value;
    if (line.starts_with("State:")) task.state = value[0];
    if (line.starts_with("Tgid:")) task.process = std::atoi(value.c_str());
    if (!line.starts_with("PPid:")) continue;
    task.parent = std::atoi(value.c_str());
    break;
  }
  std::ranges::replace(task.name, '\t', ' ');
  return task;
}

std::vector<Task> ThreadsOf(pid_t process) {
  return TasksIn(absl::StrCat("/proc/", process, "/task"));
}

std::vector<Task> Descendants() {
  const std::vector<Task> all = TasksIn("/proc");
  std::vector<Task> found = {{.id = getpid()}};
  for (size_t i = 0; i < found.size(); ++i) {
    for (const Task& task : all) {
      if (task.parent == found[i].id) found.push_back(task);
    }
  }
  found.erase(found.begin());
  return found;
}

absl::Status LeaveChildrenBehind() {
  sigset_t signals;
  sigset_t inherited;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, signal);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &signals, &inherited);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) return absl::UnavailableError("cannot start a process: " + pmd::ErrorText(errno));
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    sigprocmask(SIG_SETMASK, &inherited, nullptr);
    return absl::OkStatus();
  }
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    const int signal = sigwaitinfo(&signals, nullptr);
    if (signal > 0 && signal != SIGCHLD) kill(child, signal);
  }
  _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

Unwinder::Unwinder(pid_t thread) {
  // Unwinding needs no debug information, which is slow to read.
  static const Dwfl_Callbacks kCallbacks{
      .find_elf = dwfl_linux_proc_find_elf,
      .find_debuginfo = [](Dwfl_Module*, void**, const char*, Dwarf_Addr, const char*, const char*,
                           GElf_Word, char**) { return -1; }};
  session_ = {dwfl_begin(&kCallbacks), dwfl_end};
  dwfl_linux_proc_report(session_.get(), thread);
  dwfl_report_end(session_.get(), nullptr, nullptr);
  dwfl_linux_proc_attach(session_.get(), thread, /*assume_ptrace_stopped=*/true);
}

Stack Unwinder::StackOf(pid_t thread) const {
  Stack stack;
  dwfl_getthread_frames(session_.get(), thread, AddFrame, &stack);
  return stack;
}

}  // namespace uroce::explore
