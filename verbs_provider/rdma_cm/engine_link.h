#pragma once

#include <mutex>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "pmd/ipc/control/cm_messages.h"
#include "pmd/ipc/os/shared_memory.h"
#include "verbs_provider/process/guarded_channel.h"
#include "verbs_provider/rdma_cm/id_records.h"

namespace uroce::verbs_provider {

// The process's one control connection for rdma_cm, made on first use and again after a fork.
// No call waits for more than the engine's immediate reply.
class EngineLink {
 public:
  static EngineLink& Get();

  // Each returns 0 or an errno: ENODEV if there is no engine.
  int OpenFile(pmd::Descriptor& file);
  int Run(const pmd::RunCmCommand& command, const std::string& input, std::span<const int> files,
          std::string& response);
  // Takes on the faults that the engine has for this process's calls, if they have changed.
  void UpdateFaults();

 private:
  static constexpr size_t kMaxDistinctNotes = 64;

  EngineLink();

  template <typename Request>
  pmd::Answer<typename Request::Reply> Call(const Request& request, std::string text,
                                            std::span<const int> files);
  int Connect();
  void PrintEachOnce(std::string_view lines);

  std::mutex mutex_;
  GuardedChannel channel_;
  pmd::SharedMemory board_;  // Of the engine that `channel_` leads to, once that has been asked.
  uint64_t faults_version_ = 0;
  IdRecords records_;
  std::set<std::string> printed_;
};

}  // namespace uroce::verbs_provider
