#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "faults/language.h"
#include "pmd/ipc/settings/settings.h"
#include "pmd/net/network.h"
#include "pmd/server/control_server.h"
#include "roce/counters.h"

namespace uroce::pmd {

class CmService;
class Fabric;
class ProcessTable;

// The engine's device side: its network, its switch and its services to applications.
class Nic {
 public:
  // Starts DPDK and opens the port and the capture. `settings.seed` must be set if there are
  // faults. An error's message is for the user. Tests bring a network of their own.
  static absl::StatusOr<std::unique_ptr<Nic>> Open(
      const Settings& settings, EventLoop& loop, ControlServer& server,
      decltype(&OpenNetwork) open_network = OpenNetwork);
  ~Nic();

  // Forwards frames and runs the event loop until `done`, which is asked after each turn.
  void Run(const std::function<bool()>& done);

  Network& network();
  ProcessTable& processes();
  const CmService& cm() const;
  const Profile& profile() const;
  // The listener gets the settings after each live change of the faults.
  void OnFaultsChanged(std::function<void(const Settings&)> listener);
  // The listener gets the faults that are in force: at once, and whenever that may have changed.
  void OnFaultsInForce(std::function<void(const faults::Faults&)> listener);
  // Before any process attaches.
  void SetFabric(Fabric& fabric);
  // Puts a line in the log of each process that has a device open.
  void Say(const roce::Explanation& line);
  // The processes that have a device or rdma_cm open.
  std::vector<pid_t> Users() const;
  // Totals for the engine and every process that has used it.
  roce::Counters TotalCounters() const;
  // Until when a peer across the wire may still need an answer for a QP or connection that has
  // closed. The past, if there is no wire.
  roce::Time NeededUntil() const;

  // Gives up what the capture's file held before, as its first frame would.
  void StartCapture();
  // Writes out every frame sent so far. An error means that the capture is incomplete.
  absl::Status FlushCapture();
  // Later frames are not recorded.
  void CloseCapture();

 private:
  struct Parts;
  explicit Nic(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace uroce::pmd
