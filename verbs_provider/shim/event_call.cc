// The one wait in libibverbs that would not otherwise reach the provider.

#include <pthread.h>
#include <unistd.h>

#include <bit>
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

// What libibverbs would do. A process can have several copies of that, and this suits them all.
int ReadEvent(ibv_comp_channel* channel, ibv_cq** cq) {
  ib_uverbs_comp_event_desc event{};
  if (read(channel->fd, &event, sizeof event) != sizeof event) return -1;
  *cq = reinterpret_cast<ibv_cq*>(event.cq_handle);
  std::bit_cast<void (*)(ibv_cq*)>((*cq)->context->ops._compat_cq_event)(*cq);
  return 0;
}

}  // namespace

UROCE_EXPORT(int, ibv_get_cq_event, (ibv_comp_channel * channel, ibv_cq** cq, void** cq_context)) {
  // It stays a cancellation point even if it never has to read.
  pthread_testcancel();
  EventHook* hook = uroce_shim_hooks.await_event;
  const int result = hook != nullptr ? hook(channel, cq) : kReadChannel;
  if (result < 0) errno = -result;
  if (result < 0 || (result == kReadChannel && ReadEvent(channel, cq) != 0)) return -1;
  *cq_context = (*cq)->cq_context;
  return 0;
}

}  // namespace uroce::shim
