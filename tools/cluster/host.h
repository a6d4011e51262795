#pragma once

#include <sys/types.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "pmd/ipc/os/descriptor.h"

namespace uroce::cluster {

// Names the file that lists the hosts, and so is set on each of them.
inline constexpr char kHostListVariable[] = "UROCE_HOSTFILE";

// A host of a running cluster, and the way into it. It works from outside and from any host.
class Host {
 public:
  using Variables = std::vector<std::pair<std::string, std::string>>;

  // `root` is the engine's runtime folder, and `namespaces` come with the reply to EnterHost.
  Host(std::string root, uint32_t index, std::vector<pmd::Descriptor> namespaces)
      : root_(std::move(root)), index_(index), namespaces_(std::move(namespaces)) {}

  uint32_t index() const { return index_; }

  // Adds what lets launchers find the hosts. `uroce` is the path of the command.
  absl::Status AddVariables(const std::string& uroce, Variables& variables) const;

  // As fork(), but the child is among the cluster's processes. It has to call Enter().
  pid_t Fork() const;
  absl::Status Enter() const;

  // Moves this process into the host's network, and into nothing else of it.
  absl::Status JoinNetwork() const;

 private:
  bool JoinUsers() const;

  std::string root_;
  uint32_t index_;
  std::vector<pmd::Descriptor> namespaces_;
};

}  // namespace uroce::cluster
