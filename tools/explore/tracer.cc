#include "tools/explore/tracer.h"

#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/os/descriptor.h"
#include "pmd/ipc/os/shortage.h"
#include "tools/explore/symbols.h"

namespace uroce::explore {
namespace {

constexpr size_t kSamplesOfARunningThread = 7;
constexpr useconds_t kMicrosecondsBetweenSamples = 2000;

bool IsFatal(int signal) {
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE ||
         signal == SIGABRT || signal == SIGSYS || signal == SIGTRAP;
}

long Request(__ptrace_request request, pid_t thread, long value = 0) {
  return ptrace(request, thread, nullptr, value);
}

// LeakSanitizer has to trace its process itself, and a sanitizer reports its own crashes.
bool HasLeakSanitizer(pid_t process) {
  bool found = false;
  ForEachDynamicSymbol(absl::StrCat("/proc/", process, "/exe"), [&](std::string_view name, bool) {
    found = found || name == "__asan_init" || name == "__lsan_init";
  });
  return found;
}

// A stop ends a few waits with EINTR, such as epoll_wait. The program must not notice.
void HideInterruption([[maybe_unused]] pid_t thread) {
#ifdef __x86_64__
  constexpr int kRestartUnlessHandled = 514;  // The kernel's ERESTARTNOHAND.
  user_regs_struct registers{};
  if (ptrace(PTRACE_GETREGS, thread, nullptr, &registers) != 0 ||
      static_cast<long>(registers.orig_rax) < 0 || static_cast<long>(registers.rax) != -EINTR) {
    return;
  }
  registers.rax = -kRestartUnlessHandled;
  ptrace(PTRACE_SETREGS, thread, nullptr, &registers);
#endif
}

bool IsHandling(const Stack& now, const Stack& fault) {
  return !fault.empty() && now.size() > 1 &&
         std::find(now.begin() + 1, now.end(), fault.front()) != now.end();
}

// From the outermost frame inwards, for as long as most samples agree.
Stack SharedPart(std::vector<Stack> samples) {
  const auto majority = static_cast<long>(samples.size() / 2 + 1);
  Stack shared;
  while (true) {
    std::erase_if(samples, [](const Stack& sample) { return sample.empty(); });
    const auto outermost = [](const Stack& sample) { return sample.back(); };
    const auto common = std::ranges::find_if(samples, [&](const Stack& sample) {
      return std::ranges::count(samples, sample.back(), outermost) >= majority;
    });
    if (common == samples.end()) return shared;
    shared.insert(shared.begin(), common->back());
    std::erase_if(samples, [&](const Stack& sample) { return sample.back() != shared.front(); });
    for (Stack& sample : samples) sample.pop_back();
  }
}

}  // namespace

absl::StatusOr<pid_t> Tracer::Start(const std::vector<std::string>& command,
                                    const std::function<void()>& prepare) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  int ends[2] = {-1, -1};
  const pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
  const pmd::Descriptor gate(ends[0]);
  pmd::Descriptor opener(ends[1]);
  if (child < 0) return absl::UnavailableError("cannot start a process: " + pmd::ErrorText(errno));
  if (child == 0) {
    opener.Close();
    if (char byte = 0; read(gate.get(), &byte, 1) != 1) _exit(1);
    prepare();
    execvp(arguments[0], arguments.data());
    std::fprintf(stderr, "uroce: cannot run '%s': %s\n", arguments[0], std::strerror(errno));
    _exit(127);
  }
  constexpr long kOptions = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE |
                            PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT | PTRACE_O_EXITKILL;
  if (Request(PTRACE_SEIZE, child, kOptions) == 0 && write(opener.get(), "", 1) == 1) return child;
  return absl::PermissionDeniedError(absl::StrCat(
      "cannot trace the command (", std::strerror(errno),
      "): explore needs ptrace, which a debugger or kernel.yama.ptrace_scope can rule out"));
}

bool Tracer::Serve() {
  while (true) {
    int status = 0;
    const pid_t thread = waitpid(-1, &status, __WALL | WNOHANG);
    if (thread <= 0) return thread == 0;
    OnStatus(thread, status);
  }
}

void Tracer::OnStatus(pid_t thread, int status) {
  if (!WIFSTOPPED(status)) {
    let_go_.erase(thread);
    const auto fault = faults_.extract(thread);
    if (!fault.empty() && WIFSIGNALED(status) && IsFatal(WTERMSIG(status))) {
      listener_.OnCrash(fault.mapped().process, fault.mapped().signal, fault.mapped().stack);
    }
    return listener_.OnEnded(thread, status);
  }
  const int event = status >> 16;
  int signal = WSTOPSIG(status);
  if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
    Request(PTRACE_LISTEN, thread);  // Job control has stopped it.
    return;
  }
  if (event == PTRACE_EVENT_EXEC && HasLeakSanitizer(thread)) {
    Request(PTRACE_DETACH, thread);
    let_go_.insert(thread);
    return;
  }
  if (event == PTRACE_EVENT_EXIT) OnExiting(thread);
  if (event != 0) signal = 0;
  if (IsFatal(signal)) OnFatalSignal(thread, signal);
  if (signal == SIGCHLD) OnChildSignal(thread);
  const bool asks_to_end = signal == SIGTERM || signal == SIGINT;
  if (asks_to_end && !listener_.OnAskedToEnd(TaskOf(thread).process, signal)) signal = 0;
  // Only a traced process is woken by a signal that it ignores.
  if (event == 0 || event == PTRACE_EVENT_STOP) HideInterruption(thread);
  Request(PTRACE_CONT, thread, signal);
}

void Tracer::OnFatalSignal(pid_t thread, int signal) {
  const Task process = TaskOf(TaskOf(thread).process);
  Stack stack = Unwinder(thread).StackOf(thread);
  siginfo_t details{};
  ptrace(PTRACE_GETSIGINFO, thread, nullptr, &details);
  // A handler prints its own report, and then sends the signal again or aborts.
  const auto earlier = faults_.find(process.id);
  if (earlier != faults_.end() && (IsHandling(stack, earlier->second.stack) ||
                                   (details.si_code <= 0 && signal == earlier->second.signal))) {
    return;
  }
  faults_[process.id] = {process, thread, signal, std::move(stack)};
}

// Only its parent hears of the end of a process that is no longer traced.
void Tracer::OnChildSignal(pid_t thread) {
  siginfo_t details{};
  ptrace(PTRACE_GETSIGINFO, thread, nullptr, &details);
  const bool exited = details.si_code == CLD_EXITED;
  if ((exited || details.si_code == CLD_KILLED || details.si_code == CLD_DUMPED) &&
      let_go_.erase(details.si_pid) > 0) {
    listener_.OnEnded(details.si_pid,
                      exited ? W_EXITCODE(details.si_status, 0) : details.si_status);
  }
}

// Some handlers end with exit().
void Tracer::OnExiting(pid_t thread) {
  const auto fault =
      std::ranges::find(faults_, thread, [](const auto& entry) { return entry.second.thread; });
  if (fault == faults_.end() ||
      !IsHandling(Unwinder(thread).StackOf(thread), fault->second.stack)) {
    return;
  }
  listener_.OnCrash(fault->second.process, fault->second.signal, fault->second.stack);
  faults_.erase(fault);
}

Stack Tracer::Sample(const Unwinder& unwinder, pid_t thread) {
  constexpr int kMaxLooks = 20'000;
  constexpr useconds_t kMicrosecondsBetweenLooks = 200;
  const bool traced = Request(PTRACE_INTERRUPT, thread) == 0;
  if (!traced && (Request(PTRACE_SEIZE, thread) != 0 || Request(PTRACE_INTERRUPT, thread) != 0)) {
    return {};
  }
  // A thread in the midst of vfork() does not stop. Any other only has to get a core.
  int status = 0;
  for (int looks = 0; waitpid(thread, &status, __WALL | WNOHANG) != thread; ++looks) {
    if (looks == kMaxLooks || (looks > kMaxLooks / 100 && TaskOf(thread).state == 'D')) return {};
    usleep(kMicrosecondsBetweenLooks);
  }
  Stack stack = WIFSTOPPED(status) ? unwinder.StackOf(thread) : Stack();
  if (traced || !WIFSTOPPED(status)) {
    OnStatus(thread, status);
  } else {
    HideInterruption(thread);
    Request(PTRACE_DETACH, thread, status >> 16 == 0 ? WSTOPSIG(status) : 0);
  }
  return stack;
}

std::vector<std::pair<Task, Stack>> Tracer::StacksOf(pid_t process) {
  std::vector<Task> threads = ThreadsOf(process);
  std::erase_if(threads, [](const Task& thread) {
    return thread.name == "uroce" || thread.state == 'Z' || thread.state == 'X';
  });
  std::vector<std::pair<Task, Stack>> stacks;
  if (threads.empty()) return stacks;
  const Unwinder unwinder(threads.front().id);
  for (const Task& thread : threads) {
    std::vector<Stack> samples = {Sample(unwinder, thread.id)};
    while (thread.state == 'R' && samples.size() < kSamplesOfARunningThread) {
      usleep(kMicrosecondsBetweenSamples);
      samples.push_back(Sample(unwinder, thread.id));
    }
    stacks.emplace_back(thread, SharedPart(std::move(samples)));
  }
  return stacks;
}

}  // namespace uroce::explore
