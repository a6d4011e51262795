#pragma once

#include "roce/queues/completion_queue.h"
#include "verbs_provider/runtime/event_queue.h"
#include "verbs_provider/runtime/lanes.h"

// How a thread of the program runs the transport while it waits.
namespace uroce::verbs_provider {

// For a poll that has found its CQ empty. It may give the CPU away, and `lock` meanwhile.
void PollForCompletions(Lanes& lanes, const LaneUse& use, const roce::CompletionQueue& cq,
                        std::unique_lock<Lane>& lock);
void OnCompletionsTaken(Lane& lane);

// For a thread that is about to block on a completion channel. An event that comes within a moment
// wakes no thread, and does not pass through the channel's socket. Returns 0 with the event's
// element, EINTR, or EAGAIN if the caller has to read the socket.
int AwaitEventAwake(Lanes& lanes, EventQueue& events, uint64_t& element);
void OnEventRead();

}  // namespace uroce::verbs_provider
