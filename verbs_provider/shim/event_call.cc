// The one wait in libibverbs that would not otherwise reach the provider.

#include <pthread.h>

#include <cerrno>

#include "verbs_provider/shim/interpose.h"
#include "verbs_provider/shim/memory_calls.h"
#include "verbs_provider/shim/signal_calls.h"

extern "C" {
__attribute__((visibility("default"))) constinit uroce::shim::Hooks uroce_shim_hooks{
    nullptr, uroce::shim::ThisThread, uroce::shim::RelaySignals, uroce::shim::WatchMemory,
    uroce::shim::CallKernel};
}

namespace uroce::shim {
namespace {

using GetEvent = decltype(ibv_get_cq_event);

GetEvent* FindGetEvent() {
  constexpr char kSymbol[] = "ibv_get_cq_event";
  void* function = dlsym(RTLD_NEXT, kSymbol);
  if (function == nullptr) {
    // A plugin has loaded it with RTLD_LOCAL. The handle keeps it loaded.
    void* library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (library != nullptr) function = dlsym(library, kSymbol);
  }
  return reinterpret_cast<GetEvent*>(function);
}

constinit std::atomic<GetEvent*> next_get_event = nullptr;

}  // namespace

UROCE_EXPORT(int, ibv_get_cq_event, (ibv_comp_channel * channel, ibv_cq** cq, void** cq_context)) {
  // It stays a cancellation point even if it never has to read.
  pthread_testcancel();
  EventHook* hook = uroce_shim_hooks.await_event;
  const int result = hook != nullptr ? hook(channel, cq) : kReadChannel;
  if (result == 0) {
    *cq_context = (*cq)->cq_context;
    return 0;
  }
  if (next_get_event.load() == nullptr) next_get_event = FindGetEvent();
  GetEvent* next = next_get_event.load();
  if (result == kReadChannel && next != nullptr) return next(channel, cq, cq_context);
  errno = result == kReadChannel ? ENOSYS : -result;
  return -1;
}

}  // namespace uroce::shim
