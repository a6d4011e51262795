#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "tools/report/junit.h"
#include "tools/report/text.h"

namespace uroce::capture {

// How much of a file was read, and so what a verdict on it covers.
struct Extent {
  uint64_t frames = 0;
  std::string problem;   // Why reading ended early, or empty.
  bool damaged = false;  // So that more frames may follow. Otherwise the file is merely cut off.

  // The end of a verdict's line.
  std::string Text() const {
    if (problem.empty())
      return absl::StrCat("read the whole file, ", report::Count(frames, "frame"));
    return absl::StrCat("read ", damaged ? "only " : "", report::Count(frames, "frame"),
                        ", and then ", problem);
  }

  report::TestCase AsTestCase() const {
    using enum report::TestCase::Result;
    if (problem.empty()) return {"whole-file", kPassed, "", Text()};
    return {"whole-file", damaged ? kError : kSkipped, Text()};
  }

  // Takes a report whose `verdict` is that on the frames that were read.
  template <typename Json>
  void AddTo(Json& report) const {
    report["frames_read"] = frames;
    report["whole_file"] = problem.empty();
    if (!damaged) return;
    report["verdict"] = "cannot be judged";
    report["error"] = report::Printable(Text());
  }
};

}  // namespace uroce::capture
