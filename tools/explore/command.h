#pragma once

#include <string>
#include <vector>

#include "pmd/ipc/settings/settings.h"
#include "tools/explore/watcher.h"

// `uroce explore`, which docs/explore.md describes.
namespace uroce::explore {

inline constexpr int kMaxJobs = 256;

// As they were typed. What is empty or 0 was not given.
struct Options {
  std::string time;
  std::string timeout = "10s";
  uint64_t runs = 0;
  int jobs = 0;
  std::string shard = "1/1";
  std::string findings = "uroce-findings";
  std::vector<std::string> ignore;
  bool json = false;
  std::string junit;
  std::string html;
  WatchOptions watch;
};

// `settings` are the options of `uroce run`. Returns the exit status.
int Explore(const Options& options, const pmd::Settings& settings,
            const std::vector<std::string>& command);

}  // namespace uroce::explore
