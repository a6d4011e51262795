#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "pmd/ipc/control/cluster_messages.h"
#include "pmd/ipc/control/session_messages.h"
#include "pmd/ipc/control/stats_messages.h"
#include "pmd/ipc/settings/settings.h"
#include "tools/cluster/host.h"
#include "tools/command/installation.h"

namespace uroce::tools {

// The command's connection to an engine.
class Engine {
 public:
  enum class Stay : bool { kUntilLeave, kUntilStop };

  // Looks at an engine without keeping it. NotFound: none has this name.
  static absl::StatusOr<Engine> Find(const std::string& name);
  // Keeps the engine that `wanted` names, and starts it if it isn't running.
  static absl::StatusOr<Engine> Join(const pmd::Settings& wanted, Stay stay);
  // The names of this user's engines in this network namespace.
  static std::vector<std::string> Names();

  // The engine's, but with the --quiet, --verbose and --log that Join() was given.
  const pmd::Settings& settings() const { return settings_; }
  const pmd::session::EngineState& state() const { return state_; }
  std::string root() const { return state_.root.data(); }
  bool started_here() const { return started_here_; }

  // What gives a program the device, and the --quiet, --verbose and --log of settings().
  absl::StatusOr<Variables> Environment(const cluster::Host* host = nullptr) const;
  // A host of the cluster: by default the one that this process is on, or else the first. Null if
  // the engine has no cluster and no host was named.
  absl::StatusOr<std::unique_ptr<cluster::Host>> FindHost(std::optional<uint32_t> host) const;
  // See pmd::DescribeFabric. Empty without a fabric.
  absl::StatusOr<std::string> DescribeFabric(bool conclude) const;

  std::vector<pmd::DeviceState> Devices() const;
  // Why the port has gone down, or nothing.
  std::string WhyDown() const;
  // Each rdma_cm listener, as in "tcp 0.0.0.0:7174 pid 42".
  std::vector<std::string> Listeners(uint32_t host = 0) const;
  absl::StatusOr<roce::Counters> Counters() const;
  absl::StatusOr<pmd::Answer<pmd::GetStats::Reply>> Stats() const;

  // If the engine exits, these return once it has gone. DataLoss: the capture is incomplete.
  // Aborted: the engine has died.
  absl::Status Leave(bool command_ran);
  absl::Status Stop();

 private:
  template <typename Request>
  static absl::StatusOr<Engine> Greet(const std::string& name, const Request& request,
                                      const std::string& text = "", std::span<const int> fds = {});
  static absl::StatusOr<Engine> TryToJoin(const pmd::Settings& wanted, Stay stay,
                                          const pmd::Descriptor& log_file);
  static bool DismissLingerers();

  template <typename Request>
  absl::Status Part(const Request& request);
  void AwaitExit() const;

  pmd::Channel channel_;
  pmd::Descriptor log_;           // The engine's standard error.
  pmd::Descriptor reserved_log_;  // The file of --log, so that no capture takes it.
  pmd::session::EngineState state_;
  pmd::Settings settings_;
  bool started_here_ = false;
};

// A command line that addresses this engine, such as "`uroce down --name a`".
std::string CommandFor(const std::string& subcommand, const std::string& name);

}  // namespace uroce::tools
