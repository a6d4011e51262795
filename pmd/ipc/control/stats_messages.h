#pragma once

#include <sys/types.h>

#include <array>

#include "pmd/ipc/control/verbs_messages.h"
#include "roce/transport/qp_record.h"

// How the engine gives out its counters.
namespace uroce::pmd {

struct DeviceStats {
  roce::Counters counters;
  roce::Details details;
  uint32_t qps = 0;
  uint32_t times_link_went_down = 0;
  bool link_up = false;
};

// A process's PDs, CQs, SRQs and MRs, on all devices.
struct Holdings {
  uint32_t pds = 0;
  uint32_t cqs = 0;
  uint32_t srqs = 0;
  uint32_t mrs = 0;
  uint64_t registered_bytes = 0;
};

struct ProcessStats {
  roce::Counters counters;
  ProcessId id = 0;
  pid_t pid = 0;
  uint32_t host = 0;
  uint32_t qps = 0;
  Holdings holdings{};
};

// From a process that has attached. The descriptor is a memory file with its ResourceTable.
struct ShareResources {
  static constexpr uint16_t kType = kVerbsMessages + 0x20;
  using Reply = Empty;
};

// The reply's descriptor is a memory file with so many QpRecords, ProcessStats and DeviceStats,
// in that order. The devices are those of the first host, then those of the second, and so on.
struct GetStats {
  static constexpr uint16_t kType = kSessionMessages + 0x41;
  struct Reply {
    roce::Time taken;
    roce::Counters totals;
    uint32_t hosts = 0;  // 0 without a cluster.
    uint32_t devices = 0;
    uint32_t qps = 0;
    uint32_t processes = 0;

    size_t FileBytes() const {
      return qps * sizeof(roce::QpRecord) + processes * sizeof(ProcessStats) +
             devices * sizeof(DeviceStats);
    }
  };
};

}  // namespace uroce::pmd
