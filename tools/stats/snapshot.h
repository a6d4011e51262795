#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "pmd/ipc/control/stats_messages.h"

namespace uroce::stats {

struct Activity {
  roce::Counters total;
  roce::Counters recent{};  // Since the snapshot before.
};

struct Device {
  uint32_t number = 0;  // The engine's.
  bool link_up = false;
  uint32_t qps = 0;
  Activity activity;
};

struct Process {
  pmd::ProcessId id = 0;
  pid_t pid = 0;
  uint32_t host = 0;
  std::string command;
  std::string state;
  uint32_t qps = 0;
  pmd::Holdings holdings;
  Activity activity;
};

struct Qp {
  roce::QpRecord record;
  Activity activity;

  bool IsConnected() const {
    return record.type != roce::QpType::kUd && record.state >= roce::QpState::kRtr &&
           record.path_mtu != 0;
  }
};

// An engine's counters at one moment. Processes and QPs are in the order of their numbers.
struct Snapshot {
  static absl::StatusOr<Snapshot> From(const pmd::Answer<pmd::GetStats::Reply>& answer);

  // Fills in what is recent.
  void CompareWith(const Snapshot& earlier);
  double PerSecond(const Activity& activity, roce::Counter counter) const {
    return seconds > 0 ? static_cast<double>(activity.recent[counter]) / seconds : 0;
  }

  // These take the engine's number of a device.
  uint32_t HostOf(uint32_t device) const { return device / devices_per_host; }
  std::string NameOf(uint32_t device) const;
  // In a cluster, such as "host2/uroce0".
  std::string FullNameOf(uint32_t device) const;

  bool is_cluster = false;
  uint32_t devices_per_host = 1;
  roce::Time taken{};
  double seconds = 0;  // Since the snapshot before.
  roce::Counters totals;
  std::vector<Device> devices;
  std::vector<Process> processes;
  std::vector<Qp> qps;
};

// A snapshot with rates, for which it watches a moment if any QP is open.
absl::StatusOr<Snapshot> TakeWithRates(const std::function<absl::StatusOr<Snapshot>()>& take,
                                       roce::Duration moment = std::chrono::milliseconds(100));

}  // namespace uroce::stats
