#include "tools/command/child_process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/os/shortage.h"
#include "tools/command/report.h"

namespace uroce::tools {
namespace {

constexpr int kExitBySignal = 128;

[[noreturn]] void Execute(const std::vector<std::string>& command, const Variables& variables) {
  Export(variables);
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int error = errno;
  Note(absl::StrCat("cannot run '", command[0], "': ", pmd::ErrorText(error)));
  _exit(error == ENOENT ? kExitNotFound : kExitCannotExecute);
}

// Lets a blocked signal have its usual effect on this process.
void Suffer(int number) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  raise(number);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  sigprocmask(SIG_BLOCK, &only, nullptr);
}

// A terminal signals its whole foreground group, except that a hang-up goes to the session's
// leader.
bool ChildHasItToo(const siginfo_t& signal) {
  const bool from_terminal = signal.si_code == SI_KERNEL && signal.si_signo != SIGALRM;
  return from_terminal && !(signal.si_signo == SIGHUP && getsid(0) == getpid());
}

int RelaySignalsUntilExit(pid_t child, const sigset_t& signals) {
  for (;;) {
    siginfo_t signal{};
    const int number = sigwaitinfo(&signals, &signal);
    if (number == SIGCHLD) {
      if (int status = 0; waitpid(child, &status, WNOHANG) == child) return status;
    } else if (number > 0) {
      if (!ChildHasItToo(signal) && signal.si_pid != child) kill(child, number);
      if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU) Suffer(number);
    }
  }
}

}  // namespace

absl::StatusOr<int> RunChild(const std::vector<std::string>& command, const Variables& variables,
                             const cluster::Host* host, IfKilled if_killed) {
  sigset_t all;
  sigset_t inherited_mask;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &inherited_mask);
  // If SIGCHLD stayed ignored, the child's status would be lost.
  const sighandler_t inherited_sigchld = std::signal(SIGCHLD, SIG_DFL);

  const pid_t parent = getpid();
  const pid_t child = host != nullptr ? host->Fork() : fork();
  if (child < 0) {
    return absl::UnavailableError(absl::StrCat("cannot start a process: ", pmd::ErrorText(errno)));
  }
  if (child == 0) {
    if (if_killed == IfKilled::kChildDies) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      // A parent outside the cluster has no pid there.
      if (getppid() != parent && (host == nullptr || getppid() != 0)) _exit(kExitFailure);
    }
    if (const absl::Status entered = host != nullptr ? host->Enter() : absl::OkStatus();
        !entered.ok()) {
      _exit(Fail(entered));
    }
    std::signal(SIGCHLD, inherited_sigchld);
    sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
    Execute(command, variables);
  }
  return RelaySignalsUntilExit(child, all);
}

bool HasStarted(int wait_status) {
  const int status = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0;
  return status != kExitCannotExecute && status != kExitNotFound;
}

int EndLikeChild(int wait_status) {
  if (WIFEXITED(wait_status)) return WEXITSTATUS(wait_status);
  const int number = WTERMSIG(wait_status);
  prctl(PR_SET_DUMPABLE, 0);  // Our core would overwrite the child's.
  std::signal(number, SIG_DFL);
  Suffer(number);
  return kExitBySignal + number;
}

}  // namespace uroce::tools
