#include "tools/explore/folder.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "pmd/ipc/os/shortage.h"
#include "tools/explore/formats.h"
#include "tools/report/output.h"

namespace uroce::explore {
namespace {

constexpr char kCaseFile[] = "case.json";
constexpr char kIgnoreFile[] = "ignore.txt";
constexpr uintmax_t kMaxSavedBytes = 1 << 20;

// Empty if there is no such file.
absl::StatusOr<std::string> ReadSaved(const std::filesystem::path& path) {
  std::error_code error;
  if (!std::filesystem::exists(path, error)) return "";
  const uintmax_t size = std::filesystem::file_size(path, error);
  std::ifstream file;
  if (!error) file.open(path, std::ios::binary);
  if (!file.is_open()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "cannot read ", path.string(), ": ", error ? error.message() : pmd::ErrorText(errno)));
  }
  if (size > kMaxSavedBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat(path.string(), ": such a file has at most ", kMaxSavedBytes, " bytes"));
  }
  std::string text(std::istreambuf_iterator<char>(file), {});
  if (text.find('\0') == std::string::npos) return text;
  return absl::InvalidArgumentError(path.string() + ": this is not UTF-8 text: save it as UTF-8");
}

}  // namespace

absl::StatusOr<SavedFindings> ReadFindings(const std::string& folder) {
  namespace fs = std::filesystem;
  SavedFindings saved;
  std::error_code error;
  fs::path existing = fs::absolute(folder, error);
  while (!fs::exists(existing, error) && existing.has_relative_path())
    existing = existing.parent_path();
  errno = ENOTDIR;
  if (!fs::is_directory(existing, error) || access(existing.c_str(), W_OK | X_OK) != 0) {
    return absl::InvalidArgumentError(absl::StrCat("cannot keep findings in '", folder, "' (",
                                                   pmd::ErrorText(errno),
                                                   "): name another folder with --findings"));
  }
  const absl::StatusOr<std::string> patterns = ReadSaved(fs::path(folder) / kIgnoreFile);
  if (!patterns.ok()) return patterns.status();
  for (absl::string_view line :
       absl::StrSplit(absl::StripPrefix(*patterns, "\xEF\xBB\xBF"), absl::ByAnyChar("\r\n"))) {
    line = absl::StripAsciiWhitespace(line);
    if (!line.empty() && line[0] != '#') saved.ignored.emplace_back(line);
  }
  const std::set<fs::path> entries(fs::directory_iterator(folder, error), {});
  for (const fs::path& entry : entries) {
    const absl::StatusOr<std::string> text = ReadSaved(entry / kCaseFile);
    if (!text.ok()) return text.status();
    if (text->empty()) continue;
    const absl::StatusOr<Injections> faults = CaseFromJson(*text);
    if (!faults.ok()) {
      return absl::InvalidArgumentError(absl::StrCat(
          (entry / kCaseFile).string(), ": ", faults.status().message(), ". Mend or remove it"));
    }
    saved.cases.push_back(*faults);
  }
  return saved;
}

absl::Status SaveFinding(const std::string& folder, const std::string& capture, bool is_whole,
                         Finding& finding) {
  namespace fs = std::filesystem;
  const fs::path own = fs::path(folder) / finding.id;
  std::error_code error;
  fs::create_directories(own, error);
  finding.folder = own;
  const fs::path kept = own / "capture.pcapng";
  if (!is_whole && fs::exists(own / "report.txt", error)) {
    finding.has_capture = fs::exists(kept, error);
    return absl::OkStatus();
  }
  fs::remove(kept, error);
  finding.has_capture = !capture.empty() && fs::copy_file(capture, kept, error);
  absl::Status status = report::WriteFile(own / kCaseFile, CaseToJson(finding.faults));
  status.Update(report::WriteFile(own / "report.txt", ReportOf(finding)));
  status.Update(report::WriteFile(own / "output.txt", finding.output));
  return status;
}

}  // namespace uroce::explore
