#include "pmd/engine/multicast_groups.h"

#include <cerrno>

#include "pmd/ipc/rings/board.h"

namespace uroce::pmd {

int MulticastGroups::Join(const roce::Gid& group, LaneId lane) {
  if (!groups_.contains(group)) {
    if (groups_.size() == max_groups_) return ENOMEM;
    if (const int error = network_.JoinGroup(group); error != 0) return error;
  }
  groups_[group].insert(lane);
  return 0;
}

int MulticastGroups::Leave(const roce::Gid& group, LaneId lane) {
  const auto found = groups_.find(group);
  if (found == groups_.end() || found->second.erase(lane) == 0) return EINVAL;
  if (found->second.empty()) {
    network_.LeaveGroup(group);
    groups_.erase(found);
  }
  return 0;
}

void MulticastGroups::LeaveAll(ProcessId process) {
  for (auto next = groups_.begin(); next != groups_.end();) {
    const roce::Gid group = (next++)->first;
    for (uint32_t lane = 0; lane < kMaxLanes; ++lane) Leave(group, {process, lane});
  }
}

const MulticastGroups::Members* MulticastGroups::MembersOf(const roce::Gid& group) const {
  const auto found = groups_.find(group);
  return found != groups_.end() ? &found->second : nullptr;
}

}  // namespace uroce::pmd
