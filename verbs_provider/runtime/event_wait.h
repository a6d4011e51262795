#pragma once

#include <cstdint>

#include "verbs_provider/runtime/runtime.h"

namespace uroce::verbs_provider {

// Runs the transport for a moment in a thread that is about to block on a completion channel. An
// event that comes meanwhile wakes no thread, and does not pass through the channel's socket.
// Returns 0 with the event's element, EINTR, or EAGAIN if the caller has to read the socket. It
// takes the mutex.
int AwaitEventAwake(Runtime& runtime, const void* channel, uint64_t& element);

}  // namespace uroce::verbs_provider
