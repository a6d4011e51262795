#pragma once

#include <map>
#include <set>

#include "pmd/ipc/control/verbs_messages.h"
#include "pmd/net/network.h"

namespace uroce::pmd {

// Which processes have joined each multicast group. The network is in a group while any has.
class MulticastGroups {
 public:
  using Members = std::set<LaneId>;

  MulticastGroups(Network& network, size_t max_groups)
      : network_(network), max_groups_(max_groups) {}

  // Both return 0 or an errno.
  int Join(const roce::Gid& group, LaneId lane);
  int Leave(const roce::Gid& group, LaneId lane);
  void LeaveAll(ProcessId process);

  // Null if it has none.
  const Members* MembersOf(const roce::Gid& group) const;

 private:
  Network& network_;
  const size_t max_groups_;
  std::map<roce::Gid, Members> groups_;
};

}  // namespace uroce::pmd
