#pragma once

#include <functional>
#include <memory>
#include <string>

#include "pmd/cluster/keeper.h"
#include "pmd/cluster/rails.h"
#include "pmd/engine/nic.h"

namespace uroce::pmd {

// --hosts: all that a cluster's hosts have besides their devices.
class Hosts {
 public:
  // Writes the files of a host's devices into its folder.
  using Publish = std::function<absl::Status(uint32_t host, const std::string& folder)>;

  // The process must have one thread. `root` is the runtime folder.
  static absl::StatusOr<std::unique_ptr<Hosts>> Make(const Settings& settings,
                                                     const std::string& root);
  Hosts(const Settings& settings, std::string root, std::unique_ptr<Keeper> keeper);

  // Lets programs in. `on_lost` is called if the keeper dies, and the hosts with it.
  void Serve(EventLoop& loop, ControlServer& server, Nic& nic, Publish publish,
             const std::function<void()>& on_lost);

 private:
  absl::Status Prepare(uint32_t host);
  void OnEnter(Connection& connection, uint32_t host);
  void Apply(const faults::Faults& in_force);

  const std::string root_;
  std::unique_ptr<Keeper> keeper_;
  Rails rails_;
  Publish publish_;
  std::vector<std::string> powered_off_by_;  // For each host, a fault's spec or nothing.
  std::set<uint32_t> prepared_;
  std::optional<EventLoop::Watch> keeper_watch_;
};

}  // namespace uroce::pmd
