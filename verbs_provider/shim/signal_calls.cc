// Once a program has opened a device, its signal handlers are called through Relay(). That keeps
// them out of the middle of a verb, where they could call no verb themselves, and from the faults
// of a DMA. The program still sees its own handlers when it asks.

#include "verbs_provider/shim/signal_calls.h"

#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "verbs_provider/shim/interpose.h"

namespace uroce::shim {
namespace {

using Action = struct sigaction;

[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadState thread_state;
// A child of vfork() shares this memory, but not the handlers.
constinit std::atomic<pid_t> relaying_process = 0;
constinit Action programs_actions[NSIG]{};

void Wrap(int number);
bool IsRelay(sighandler_t handler);

// For the calls that install a handler and return the last one.
template <typename Install>
sighandler_t Replace(int number, Install install) {
  const sighandler_t last = install();
  if (last == SIG_ERR) return last;
  const sighandler_t shown = IsRelay(last) ? programs_actions[number].sa_handler : last;
  Wrap(number);
  return shown;
}

void NoteMask(int how, const sigset_t* set) {
  if (set != nullptr && how != SIG_UNBLOCK &&
      (sigismember(set, SIGSEGV) == 1 || sigismember(set, SIGBUS) == 1)) {
    thread_state.may_block_faults = true;
  }
}

}  // namespace

UROCE_INTERPOSE(int, sigaction, (int number, const Action* action, Action* last)) {
  if (const int result = next_sigaction(number, action, last); result != 0) return result;
  if (last != nullptr && IsRelay(last->sa_handler)) *last = programs_actions[number];
  if (action != nullptr) Wrap(number);
  return 0;
}

UROCE_INTERPOSE(sighandler_t, signal, (int number, sighandler_t handler)) {
  return Replace(number, [=] { return next_signal(number, handler); });
}

// What signal() stands for in a program that was compiled as strict ISO C.
UROCE_INTERPOSE(sighandler_t, __sysv_signal, (int number, sighandler_t handler)) {
  return Replace(number, [=] { return next___sysv_signal(number, handler); });
}

UROCE_INTERPOSE(int, sigprocmask, (int how, const sigset_t* set, sigset_t* last)) {
  NoteMask(how, set);
  return next_sigprocmask(how, set, last);
}

UROCE_INTERPOSE(int, pthread_sigmask, (int how, const sigset_t* set, sigset_t* last)) {
  NoteMask(how, set);
  return next_pthread_sigmask(how, set, last);
}

namespace {

bool IsMemoryFault(int number) { return number == SIGSEGV || number == SIGBUS; }

bool IsHandled(const Action& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

// These cannot wait, since the thread itself causes them, or they are to show where it is.
bool IsUrgent(int number) {
  return number == SIGABRT || number == SIGFPE || number == SIGILL || number == SIGSYS ||
         number == SIGTRAP || number == SIGPROF;
}

void Call(const Action& action, int number, siginfo_t* info, void* context) {
  // The handler runs under a mask of its own, and its return restores another.
  thread_state.may_block_faults = true;
  if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(number, info, context);
  } else {
    action.sa_handler(number);
  }
  thread_state.may_block_faults = true;
}

// Does for a memory fault what the kernel would have done with the program's action.
void PassFaultOn(int number, siginfo_t* info, void* context) {
  const Action action = programs_actions[number];
  if (IsHandled(action)) {
    if ((action.sa_flags & SA_RESETHAND) != 0) programs_actions[number] = {};
    next_pthread_sigmask(SIG_BLOCK, &action.sa_mask, nullptr);
    return Call(action, number, info, context);
  }
  const bool sent = info->si_code <= 0;
  if (sent && action.sa_handler == SIG_IGN) return;
  const Action by_default{};
  next_sigaction(number, &by_default, nullptr);
  if (sent) raise(number);  // A real fault comes again by itself.
}

void Install(int number);

void Defer(int number, siginfo_t* info, ucontext_t& interrupted) {
  const int saved_errno = errno;
  const int flags = programs_actions[number].sa_flags;
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  next_pthread_sigmask(SIG_BLOCK, &only, nullptr);
  sigaddset(&interrupted.uc_sigmask, number);
  if ((flags & SA_RESETHAND) != 0) Install(number);
  syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), number, info);
  __atomic_fetch_or(&thread_state.deferred_signals, uint64_t{1} << (number - 1), __ATOMIC_RELAXED);
  if ((flags & SA_RESTART) == 0) thread_state.interrupted = true;
  errno = saved_errno;
}

void Relay(int number, siginfo_t* info, void* context) {
  auto& interrupted = *static_cast<ucontext_t*>(context);
  if (!IsMemoryFault(number)) {
    if (thread_state.deferrals > 0) return Defer(number, info, interrupted);
    return Call(programs_actions[number], number, info, context);
  }
  if (thread_state.dma_escape == nullptr || info->si_code <= 0) {
    return PassFaultOn(number, info, context);
  }
  // A handler that wraps this one, as ThreadSanitizer's does, may have blocked the next fault.
  next_pthread_sigmask(SIG_SETMASK, &interrupted.uc_sigmask, nullptr);
  siglongjmp(*thread_state.dma_escape, 1);
}

bool IsRelay(sighandler_t handler) {
  return reinterpret_cast<void*>(handler) == reinterpret_cast<void*>(Relay);
}

void Install(int number) {
  Action relay = programs_actions[number];
  if (IsMemoryFault(number)) {
    relay = {};
    relay.sa_flags = SA_NODEFER | SA_ONSTACK | SA_RESTART;
  }
  relay.sa_sigaction = Relay;
  relay.sa_flags |= SA_SIGINFO;
  next_sigaction(number, &relay, nullptr);
}

// Puts Relay() before whatever action the signal has now.
void Wrap(int number) {
  if (relaying_process == 0 || relaying_process != getpid() || IsUrgent(number)) return;
  Action action{};
  if (next_sigaction(number, nullptr, &action) != 0 || IsRelay(action.sa_handler)) return;
  if (!IsHandled(action) && !IsMemoryFault(number)) return;
  programs_actions[number] = action;
  Install(number);
}

}  // namespace

ThreadState* ThisThread() { return &thread_state; }

void RelaySignals() {
  const int saved_errno = errno;
  relaying_process = getpid();
  for (int number = 1; number < NSIG; ++number) Wrap(number);
  errno = saved_errno;
}

}  // namespace uroce::shim
