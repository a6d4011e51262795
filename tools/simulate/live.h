#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "pmd/ipc/settings/settings.h"
#include "sim/fabric/result.h"
#include "sim/fabric/scenario.h"

namespace uroce::simulate {

struct Study;

// The scenario of --fabric, whose hosts are a cluster's devices. Its workloads do not run.
class LiveScenario {
 public:
  struct Host {
    std::string name;
    uint64_t rate;  // This and the next are its link's.
    uint32_t mtu;
  };

  static absl::StatusOr<LiveScenario> Read(const pmd::Settings& settings);

  const sim::fabric::Scenario& get() const;
  const std::vector<Host>& hosts() const { return hosts_; }
  // Writes --fabric-report and --fabric-html, and returns the report as text.
  absl::StatusOr<std::string> Report(sim::fabric::Result result,
                                     const pmd::Settings& settings) const;

 private:
  std::shared_ptr<const Study> study_;
  std::vector<Host> hosts_;
};

}  // namespace uroce::simulate
