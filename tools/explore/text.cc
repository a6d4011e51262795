#include "tools/report/text.h"

#include "absl/strings/str_cat.h"
#include "tools/explore/formats.h"
#include "tools/report/junit.h"
#include "tools/report/terminal.h"

namespace uroce::explore {

const char* NameOf(Outcome outcome) {
  constexpr const char* kNames[] = {"untried",    "missed",   "broken", "passed",
                                    "error-exit", "stranded", "finding"};
  return kNames[static_cast<size_t>(outcome)];
}

std::string RepeatsOf(const Finding& finding) {
  if (finding.tries == 0) return "seen once, and not shrunk";
  return absl::StrCat(finding.repeats, " of ", finding.tries, " runs");
}

std::string ReportOf(const Finding& finding) {
  std::string text =
      absl::StrCat(finding.Headline(), "\n\n", finding.command, "\n(", RepeatsOf(finding), ")\n");
  for (const Exhibit& exhibit : finding.exhibits) {
    absl::StrAppend(&text, "\n", exhibit.heading, ":\n");
    for (const std::string& line : exhibit.lines) absl::StrAppend(&text, "    ", line, "\n");
  }
  return report::Printable(text);
}

std::vector<std::string> RemarksOn(const Result& result) {
  std::vector<std::string> remarks;
  const auto add = [&remarks](size_t count, const char* noun, const char* rest) {
    if (count > 0) remarks.push_back(absl::StrCat(report::Count(count, noun), rest));
  };
  if (result.interrupted) remarks.emplace_back("The search was interrupted.");
  add(result.Count(Outcome::kUntried), "fault", " of the sweep went untried.");
  const auto broken = result.outcomes.find(Outcome::kBroken);
  add(broken != result.outcomes.end() ? broken->second : 0, "run", " could not be carried out.");
  add(result.unrepeated, "suspicion", " did not repeat.");
  return remarks;
}

std::string ToText(const Result& result) {
  using report::Colour;
  using report::Paint;
  using report::Printable;
  const size_t count = result.CountUnignored();
  const size_t ignored = result.findings.size() - count;
  std::string text = absl::StrCat(
      report::Count(result.runs, "run"), ", ",
      Paint(count > 0 ? Colour::kRed : Colour::kGreen, report::Count(count, "finding")),
      ignored > 0 ? absl::StrCat(", ", ignored, " ignored") : "", "\n");
  size_t number = 0;
  for (const Finding& finding : result.findings) {
    if (finding.ignored) continue;
    absl::StrAppend(&text, ++number, ". ", Paint(Colour::kBold, Printable(finding.Headline())),
                    "\n   ", Printable(finding.command), "      (", RepeatsOf(finding), ")\n   ",
                    Paint(Colour::kDim, Printable(finding.folder + "/report.txt")), "\n");
  }
  for (const std::string& remark : RemarksOn(result)) absl::StrAppend(&text, remark, "\n");
  return text;
}

std::string ToJunit(const Result& result) {
  using enum report::TestCase::Result;
  std::vector<report::TestCase> cases = {
      {"search", kPassed, "",
       absl::StrCat(report::Count(result.runs, "run"), " of ", result.command),
       std::chrono::duration<double>(result.elapsed).count()}};
  for (const Finding& finding : result.findings) {
    cases.push_back(
        {finding.id, finding.ignored ? kSkipped : kFailed, finding.Headline(), ReportOf(finding)});
  }
  return report::JunitXml("uroce explore", cases);
}

std::string JunitOfError(const std::string& why) {
  return report::JunitXml("uroce explore", {{"search", report::TestCase::Result::kError,
                                             why.substr(0, why.find('\n')), why}});
}

}  // namespace uroce::explore
