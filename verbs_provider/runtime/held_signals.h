#pragma once

#include <pthread.h>

#include <csignal>

namespace uroce::verbs_provider {

// Keeps the program's signals from the calling thread, and from threads that it starts meanwhile.
// The thread's own faults still come.
class HeldSignals {
 public:
  HeldSignals() {
    sigset_t held;
    sigfillset(&held);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS}) {
      sigdelset(&held, fault);
    }
    pthread_sigmask(SIG_BLOCK, &held, &previous_);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

  // Whether one has come that would have ended a read() with EINTR.
  bool Interrupt() const {
    sigset_t pending;
    sigpending(&pending);
    for (int number = 1; number < NSIG; ++number) {
      if (sigismember(&pending, number) != 1 || sigismember(&previous_, number) == 1) continue;
      struct sigaction action {};
      sigaction(number, nullptr, &action);
      const bool handled = action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
      if (handled && (action.sa_flags & SA_RESTART) == 0) return true;
    }
    return false;
  }

 private:
  sigset_t previous_{};
};

}  // namespace uroce::verbs_provider
