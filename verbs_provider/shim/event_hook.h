#pragma once

#include <infiniband/verbs.h>

#include <atomic>

namespace uroce::shim {

// What ibv_get_cq_event tries before libibverbs reads the channel. Returns 0 with the CQ of an
// event that counts as read, EAGAIN to have the channel read, or another errno.
using EventHook = int(ibv_comp_channel* channel, ibv_cq** cq);

// The shim exports one under this name, for the provider to fill.
using EventHookSlot = std::atomic<EventHook*>;
inline constexpr char kEventHookSymbol[] = "uroce_event_hook";

}  // namespace uroce::shim
