#include "verbs_provider/runtime/guarded_dma.h"

#include <pthread.h>

#include <atomic>
#include <csetjmp>
#include <csignal>

#include "pmd/ipc/os/cache.h"

namespace uroce::verbs_provider {
namespace {

std::atomic<pthread_t> dma_thread;  // 0 outside a DMA.
sigjmp_buf dma_escape;

struct Chain {
  int signal;
  struct sigaction previous;
};
Chain chains[] = {{SIGSEGV}, {SIGBUS}};

void PassOn(Chain& chain, siginfo_t* info, void* context) {
  const struct sigaction previous = chain.previous;
  // A handler that was installed over this one may hand the signal back. The kernel leaves
  // si_errno zero for these signals, so it can carry a mark.
  constexpr int kPassedOn = 0x75726F63;
  const bool handed_back = info == nullptr || info->si_errno == kPassedOn;
  if (handed_back || previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN) {
    const bool sent = info == nullptr || info->si_code <= 0;
    if (sent && previous.sa_handler == SIG_IGN) return;
    signal(chain.signal, SIG_DFL);
    if (sent) raise(chain.signal);  // A real fault comes again by itself.
    return;
  }
  if ((previous.sa_flags & SA_RESETHAND) != 0) chain.previous = {};
  pthread_sigmask(SIG_BLOCK, &previous.sa_mask, nullptr);
  info->si_errno = kPassedOn;
  if ((previous.sa_flags & SA_SIGINFO) != 0) {
    previous.sa_sigaction(chain.signal, info, context);
  } else {
    previous.sa_handler(chain.signal);
  }
}

void OnFault(int signal, siginfo_t* info, void* context) {
  if (info != nullptr && info->si_code > 0 &&
      dma_thread.load(std::memory_order_relaxed) == pthread_self()) {
    // A handler that wraps this one, as ThreadSanitizer's does, may have blocked the next fault.
    if (context != nullptr) {
      pthread_sigmask(SIG_SETMASK, &static_cast<ucontext_t*>(context)->uc_sigmask, nullptr);
    }
    siglongjmp(dma_escape, 1);
  }
  PassOn(chains[signal == SIGSEGV ? 0 : 1], info, context);
}

// A full packet is mostly followed by one for the next bytes. The CPU does not fetch ahead across
// a page boundary by itself.
void PrefetchSequel(const uint8_t* memory, size_t size) {
  constexpr size_t kLargePayload = 1024;
  if (size < kLargePayload) return;
#pragma GCC unroll 8
  for (size_t at = size; at < 2 * size; at += pmd::kCacheLine) __builtin_prefetch(memory + at);
}

template <typename Access>
bool Guard(const Access& access) {
  // The signal mask is not saved, which would cost a system call: SA_NODEFER leaves it as it was.
  if (sigsetjmp(dma_escape, 0) != 0) {
    dma_thread.store(0, std::memory_order_relaxed);
    return false;
  }
  dma_thread.store(pthread_self(), std::memory_order_relaxed);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  access();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  dma_thread.store(0, std::memory_order_relaxed);
  return true;
}

}  // namespace

void GuardedDma::InstallHandlers() {
  for (Chain& chain : chains) {
    struct sigaction current {};
    sigaction(chain.signal, nullptr, &current);
    if (current.sa_sigaction == OnFault) continue;
    chain.previous = current;
    struct sigaction guard {};
    guard.sa_sigaction = OnFault;
    guard.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK | SA_RESTART;
    sigaction(chain.signal, &guard, nullptr);
  }
}

bool GuardedDma::Try(void (*call)(void*), void* argument) {
  return Guard([&] { call(argument); });
}

bool GuardedDma::Fetch(uint8_t* to, const uint8_t* memory, size_t size) {
  PrefetchSequel(memory, size);
  return Guard([=, this] { copier_.Copy(to, memory, size); });
}

bool GuardedDma::Place(uint8_t* memory, const uint8_t* from, size_t size) {
  PrefetchSequel(memory, size);
  return Guard([=, this] { Dma::Place(memory, from, size); });
}

bool GuardedDma::Apply(uint64_t* word, roce::AtomicOperation& operation) {
  return Guard([&] { Dma::Apply(word, operation); });
}

}  // namespace uroce::verbs_provider
