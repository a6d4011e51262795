#include "tools/command/strict_tally.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "pmd/ipc/os/shortage.h"
#include "tools/command/report.h"
#include "verbs_provider/free_watch/free_watch.h"
#include "verbs_provider/strict/rules.h"

namespace uroce::tools {
namespace {

namespace strict = verbs_provider::strict;

std::string ReadAll(int fd) {
  std::string text;
  char block[4096];
  for (ssize_t size = 0; (size = read(fd, block, sizeof block)) > 0;) text.append(block, size);
  return text;
}

void TellEnclosingRun(const std::string& lines) {
  const char* path = std::getenv(strict::kTallyVariable);
  if (path == nullptr) return;
  const pmd::Descriptor file(open(path, O_WRONLY | O_APPEND | O_CLOEXEC));
  if (file.valid() && write(file.get(), lines.data(), lines.size()) < 0) {
    Note(absl::StrCat("cannot write ", path, ": ", pmd::ErrorText(errno)));
  }
}

}  // namespace

void AddStrictVariables(const pmd::Settings& settings, Variables& variables) {
  if (!settings.strict) return;
  for (auto& [name, value] : variables) {
    if (name != "LD_PRELOAD") continue;
    std::vector<std::string> libraries = absl::StrSplit(value, ':');
    // It lies beside the shim, which comes last. An enclosing run's gives way to it.
    const std::string folder = libraries.back().substr(0, libraries.back().rfind('/') + 1);
    std::erase_if(libraries,
                  [](const auto& path) { return absl::EndsWith(path, free_watch::kLibraryFile); });
    libraries.push_back(folder + free_watch::kLibraryFile);
    value = absl::StrJoin(libraries, ":");
  }
}

absl::StatusOr<StrictTally> StrictTally::OfRun(const std::string& root, Variables& variables) {
  StrictTally tally;
  tally.path_ = absl::StrCat(root, "/", strict::kEngineTallyFile, ".XXXXXX");
  tally.file_ = pmd::Descriptor(mkostemp(tally.path_.data(), O_CLOEXEC));
  if (!tally.file_.valid()) {
    return absl::UnavailableError(
        absl::StrCat("cannot make a file in ", root, ": ", pmd::ErrorText(errno)));
  }
  variables.emplace_back(strict::kTallyVariable, tally.path_);
  return tally;
}

StrictTally StrictTally::OfEngine(const std::string& root) {
  StrictTally tally;
  tally.path_ = absl::StrCat(root, "/", strict::kEngineTallyFile);
  tally.file_ = pmd::Descriptor(open(tally.path_.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0600));
  return tally;
}

bool StrictTally::Conclude() const {
  if (!file_.valid()) return false;
  unlink(path_.c_str());
  const std::string lines = ReadAll(file_.get());
  std::map<std::string, size_t> counts;
  size_t total = 0;
  for (const absl::string_view rule : absl::StrSplit(lines, '\n', absl::SkipEmpty())) {
    ++counts[std::string(rule)];
    ++total;
  }
  if (total == 0) return false;
  const auto spell = [](std::string* out, const auto& count) {
    absl::StrAppend(out, count.first,
                    count.second > 1 ? absl::StrCat(" (", count.second, ")") : "");
  };
  Note(absl::StrCat("--strict found ", total,
                    total == 1 ? " error: " : " errors: ", absl::StrJoin(counts, ", ", spell)));
  TellEnclosingRun(lines);
  return true;
}

}  // namespace uroce::tools
