#pragma once

#include <sys/types.h>

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "pmd/ipc/control/cluster_messages.h"
#include "pmd/ipc/settings/settings.h"

namespace uroce::pmd {

// The process that makes a cluster's namespaces, and is then the init of its one PID namespace. So
// the kernel ends every process of the cluster when the keeper ends, and the keeper ends when the
// engine does. The engine stays outside, where it sees real users and pids. As the owner of the
// user namespace it has every capability over what is inside.
class Keeper {
 public:
  struct Host {
    Descriptor network;
    Descriptor uts;
    Descriptor ipc;
    Descriptor netlink;   // This and the next are sockets of `network`.
    Descriptor listener;  // It has the engine's name.
  };

  // The process must have one thread. `root` is the runtime folder. An error names the cure.
  static absl::StatusOr<std::unique_ptr<Keeper>> Start(const Settings& settings,
                                                       const std::string& root);
  Keeper(pid_t pid, Channel channel) : pid_(pid), channel_(std::move(channel)) {}
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;
  ~Keeper();

  // Readable once the keeper has died.
  int fd() const { return channel_.fd(); }
  std::vector<Host>& hosts() { return hosts_; }
  // A netlink socket of one more network namespace, which is for the switches.
  Descriptor TakeSwitchRoom() { return std::move(switch_room_); }
  std::array<int, EnterHost::kNamespaces> NamespacesOf(uint32_t host) const;
  void KillProcessesOf(uint32_t host) const;

 private:
  pid_t pid_;
  Channel channel_;
  std::vector<Descriptor> shared_;  // The first three of EnterHost::Namespace.
  std::vector<Host> hosts_;
  Descriptor switch_room_;
};

// The refusal for a step that the system does not allow, with its cure.
absl::Status NamespacesRefused(const std::string& step, int error);

}  // namespace uroce::pmd
