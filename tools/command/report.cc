#include "tools/command/report.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "tools/report/output.h"
#include "tools/report/text.h"

namespace uroce::tools {

void Note(absl::string_view message) {
  std::fputs(absl::StrCat("uroce: ", report::Printable(std::string(message)), "\n").c_str(),
             stderr);
}

int Fail(const absl::Status& error) {
  Note(error.message());
  return kExitFailure;
}

int Print(const std::string& text) {
  const absl::Status status = report::WriteStandardOutput(text);
  return status.ok() ? 0 : Fail(status);
}

std::string ShellWord(const std::string& text) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || std::strchr("_-+=.,/:%@", c) != nullptr;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", R"('\'')"}}), "'");
}

}  // namespace uroce::tools
