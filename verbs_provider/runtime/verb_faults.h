#pragma once

#include "pmd/ipc/control/fault_messages.h"
#include "pmd/ipc/rings/ring.h"
#include "roce/transport/adapter.h"
#include "verbs_provider/runtime/engine_client.h"

// The faults that act in an application's process. The engine decides when they do.
namespace uroce::verbs_provider {

// Tells the engine which program this is, and takes on the faults that are in force.
void IntroduceProcess(EngineClient& engine);
// Takes on a change, and confirms it.
void TakeFaults(EngineClient& engine, const pmd::FaultsChanged& change);
// For a record of RecordKind::kFault, other than the frame that it may hold.
void FailQp(roce::Adapter& adapter, const pmd::Record& record);

}  // namespace uroce::verbs_provider
