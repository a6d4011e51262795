#include "tools/explore/baseline.h"

#include <sys/wait.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

namespace uroce::explore {

std::string GistOf(std::string_view line) {
  std::string gist;
  for (const auto* at = line.begin(); at != line.end();) {
    const auto* end = std::find_if_not(at, line.end(), absl::ascii_isalnum);
    if (at != end && std::none_of(at, end, absl::ascii_isdigit))
      gist.append(at, end).push_back(' ');
    at = std::find_if(end, line.end(), absl::ascii_isalnum);
  }
  return gist;
}

std::map<std::string, size_t> CountObjects(const Process& process) {
  std::map<std::string, size_t> counts;
  for (const auto& [key, object] : process.objects) {
    ++counts[object.kind];
    ++counts[object.site];
  }
  return counts;
}

void Baseline::Add(const Run& run) {
  // One that is cut off has had a server left, and has been watched for a while.
  const roce::Duration lingered = run.cut_off ? run.since_command_ended : roce::Duration();
  durations.insert(run.elapsed - lingered);
  duration = *std::next(durations.begin(), std::ssize(durations) / 2);
  for (const auto& [pid, process] : run.trace.processes) {
    if (!process.UsesRdma()) continue;
    if (!process.wait_status || process.asked_to_end || WIFSIGNALED(*process.wait_status)) {
      daemons.insert(process.Label());
      idle_stacks.insert(process.last_stacks.begin(), process.last_stacks.end());
    }
    if (process.wait_status != 0) failing.insert(process.name);
    for (const auto& [what, count] : CountObjects(process)) {
      size_t& most = left_over[{process.name, what}];
      most = std::max(most, count);
    }
  }
  for (const std::string* text : {&run.output, &run.verify_output}) {
    for (const absl::string_view line : absl::StrSplit(*text, '\n')) {
      lines.insert(GistOf({line.data(), line.size()}));
    }
  }
}

size_t Baseline::LeftOver(const std::string& name, const std::string& kind_or_site) const {
  const auto found = left_over.find({name, kind_or_site});
  return found != left_over.end() ? found->second : 0;
}

}  // namespace uroce::explore
