#pragma once

#include <cstdint>
#include <optional>

#include "verbs_provider/runtime/runtime.h"

namespace uroce::verbs_provider {

// Runs the transport for a moment in a thread that is about to block on a completion channel. An
// event that comes meanwhile wakes no thread, and does not pass through the channel's socket.
// Returns its element, or nothing if the caller has to read the socket. It takes the mutex.
std::optional<uint64_t> AwaitEventAwake(Runtime& runtime, const void* channel);

}  // namespace uroce::verbs_provider
