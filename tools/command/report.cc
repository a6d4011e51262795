#include "tools/command/report.h"

#include <cstdio>

#include "absl/strings/str_cat.h"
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

}  // namespace uroce::tools
