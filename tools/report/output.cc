#include "tools/report/output.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "pmd/ipc/os/output_file.h"
#include "tools/report/junit.h"
#include "tools/report/text.h"

namespace uroce::report {
namespace {

namespace fs = std::filesystem;

absl::Status CannotWrite(const std::string& what) {
  return absl::UnavailableError(
      absl::StrCat("cannot write ", what, ": ", pmd::OutputErrorText(errno)));
}

// Where writing to `path` would make a file. Linux too gives up after 40 links.
fs::path PlaceOfNewFile(fs::path path) {
  std::error_code error;
  for (int links = 0; links < 40 && fs::is_symlink(path, error); ++links) {
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return fs::weakly_canonical(fs::absolute(path, error), error);
}

// Devices and pipes can be shared.
bool AreOneFile(const std::string& one, const std::string& other) {
  if (one.empty() || other.empty()) return false;
  std::error_code error;
  if (fs::exists(one, error)) {
    return fs::is_regular_file(one, error) && fs::equivalent(one, other, error);
  }
  const fs::path place = PlaceOfNewFile(one);
  return !place.empty() && place == PlaceOfNewFile(other);
}

}  // namespace

int CannotJudge(const absl::Status& error, bool json) {
  const std::string message = Printable(std::string(error.message()));
  std::fprintf(stderr, "uroce: %s\n", message.c_str());
  if (json) {
    const std::string quoted = absl::StrReplaceAll(
        message, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}, {"\t", "\\t"}});
    std::printf("{\"verdict\": \"cannot be judged\", \"error\": \"%s\"}\n", quoted.c_str());
  }
  return kExitCannotJudge;
}

int CannotJudge(const absl::Status& error, bool json, const std::string& junit,
                const std::string& suite) {
  const TestCase test = {"run", TestCase::Result::kError, std::string(error.message())};
  // The first error is the one to tell.
  if (!junit.empty()) WriteFile(junit, JunitXml(suite, {test})).IgnoreError();
  return CannotJudge(error, json);
}

absl::Status WriteFile(const std::string& path, std::string_view content) {
  pmd::Descriptor file = pmd::ReserveOutput(path, pmd::Readers::kAsUmask);
  const bool written = file.valid() && pmd::EmptyOutput(file, pmd::Readers::kAsUmask) &&
                       pmd::WriteAll(file, content) && close(file.Release()) == 0;
  return written ? absl::OkStatus() : CannotWrite(path);
}

absl::Status WriteStandardOutput(std::string_view content) {
  const bool written = std::fwrite(content.data(), 1, content.size(), stdout) == content.size() &&
                       std::fflush(stdout) == 0;
  return written ? absl::OkStatus() : CannotWrite("output");
}

absl::Status CheckWritable(const std::string& path) {
  if (const int made = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
      made >= 0) {
    close(made);
    unlink(path.c_str());
    return absl::OkStatus();
  }
  if (errno != EEXIST) return CannotWrite(path);
  struct stat found {};
  if (stat(path.c_str(), &found) != 0) return absl::OkStatus();  // A link to a file yet to be made.
  if (S_ISDIR(found.st_mode)) {
    errno = EISDIR;
    return CannotWrite(path);
  }
  return access(path.c_str(), W_OK) == 0 ? absl::OkStatus() : CannotWrite(path);
}

absl::Status CheckDistinct(const std::vector<std::string>& inputs, std::vector<Output> outputs) {
  for (const std::string& input : inputs) {
    for (const Output& output : outputs) {
      if (!AreOneFile(output.path, input == "-" ? "/dev/stdin" : input)) continue;
      return absl::InvalidArgumentError(absl::StrCat(output.option, " would overwrite the input ",
                                                     output.path, ": name another file"));
    }
  }
  outputs.push_back({"standard output", "/dev/stdout", true});
  outputs.push_back({"standard error", "/dev/stderr", true});
  for (auto one = outputs.begin(); one != outputs.end(); ++one) {
    for (auto other = one + 1; other != outputs.end(); ++other) {
      if ((one->appends && other->appends) || !AreOneFile(one->path, other->path)) continue;
      return absl::InvalidArgumentError(absl::StrCat(one->option, " and ", other->option,
                                                     " would both write to ", one->path,
                                                     ": give each a file of its own"));
    }
  }
  return absl::OkStatus();
}

}  // namespace uroce::report
