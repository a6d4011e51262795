#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/cluster/host.h"
#include "tools/command/installation.h"

namespace uroce::tools {

enum class IfKilled { kChildDies, kChildGoesOn };

// Runs a command in this process's place: it has our stdio, and gets the signals that are sent to
// us. Returns its wait status. Signals stay blocked afterwards, so that cleaning up is not cut
// short. It runs on `host`, if there is one.
absl::StatusOr<int> RunChild(const std::vector<std::string>& command, const Variables& variables,
                             const cluster::Host* host = nullptr,
                             IfKilled if_killed = IfKilled::kChildDies);

// False for the statuses with which we, env(1), shells and the dynamic loader say that a program
// could not start.
bool HasStarted(int wait_status);

// Returns the child's exit status or, if a signal ended the child, ends this process by the same.
int EndLikeChild(int wait_status);

}  // namespace uroce::tools
