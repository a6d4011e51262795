#pragma once

#include <string_view>

#include "pmd/ipc/control/cm_messages.h"
#include "verbs_provider/calls/watched_call.h"

// The commands of rdma_cm, as faults and `uroce explore` see them.
namespace uroce::verbs_provider {

// The function of librdmacm that a command stands for. Null for one that no fault strikes.
const char* FunctionOf(uint32_t command);

// Returns 0, or the errno of a fault, having said so.
int InjectedCmFailure(const WatchedCall& call, const char* function);

// Tells the journal what a command that succeeded has done.
void JournalCommand(uint32_t command, std::string_view input, std::string_view response);

}  // namespace uroce::verbs_provider
