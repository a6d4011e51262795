#include "tools/check/command.h"

#include <cstdio>

#include "absl/strings/str_cat.h"
#include "tools/capture/reader.h"
#include "tools/check/checker.h"
#include "tools/check/formats.h"
#include "tools/report/output.h"
#include "tools/report/terminal.h"
#include "tools/report/text.h"

namespace uroce::check {
namespace {

absl::StatusOr<Options> OptionsOf(const Arguments& arguments) {
  if (arguments.file.empty()) {
    return absl::InvalidArgumentError("name a capture, or - for standard input");
  }
  Options options;
  for (const std::string& name : arguments.allow) {
    const std::optional<Rule> rule = FindRule(name);
    if (!rule) {
      return absl::InvalidArgumentError(
          absl::StrCat("--allow: there is no rule '", name, "': see `uroce check --list-rules`"));
    }
    options.allowed.set(IndexOf(*rule));
  }
  options.illustrate = !arguments.html.empty();
  const absl::Status status = report::CheckDistinct(
      {arguments.file}, {{"--junit", arguments.junit}, {"--html", arguments.html}});
  if (!status.ok()) return status;
  return options;
}

absl::StatusOr<Result> CheckFile(const std::string& path, const Options& options) {
  const absl::StatusOr<std::unique_ptr<capture::Reader>> opened = capture::Reader::Open(path);
  if (!opened.ok()) return opened.status();
  capture::Reader& reader = **opened;
  reader.IncludeDropped();
  Checker checker(options);
  report::Progress progress;
  while (const capture::Frame* frame = reader.Next()) {
    checker.Add(*frame);
    if (progress.Due()) progress.Show(frame->number, reader.FractionRead());
  }
  if (absl::Status status = reader.Verdict(); !status.ok()) return status;
  Result result = checker.Finish();
  result.file = reader.name();
  result.extent = reader.extent();
  result.undecoded_frames = reader.census().undecoded();
  result.roce_frames = reader.census().roce;
  result.mirrored_frames = reader.census().seen_twice;
  result.warnings = reader.Warnings();
  return result;
}

absl::Status Present(const Result& result, const Arguments& arguments) {
  absl::Status status;
  if (!arguments.junit.empty()) status.Update(report::WriteFile(arguments.junit, ToJunit(result)));
  if (!arguments.html.empty()) status.Update(report::WriteFile(arguments.html, ToHtml(result)));
  if (!status.ok()) return status;
  for (const std::string& warning : result.warnings) {
    std::fprintf(stderr, "uroce: warning: %s\n", report::Printable(warning).c_str());
  }
  return report::WriteStandardOutput(arguments.json ? ToJson(result) : ToText(result));
}

}  // namespace

int Run(const Arguments& arguments) {
  if (arguments.list_rules) {
    const absl::Status status = report::WriteStandardOutput(ListRules());
    return status.ok() ? 0 : report::CannotJudge(status, false);
  }
  const absl::StatusOr<Options> options = OptionsOf(arguments);
  if (!options.ok()) return report::CannotJudge(options.status(), arguments.json);
  const absl::StatusOr<Result> result = CheckFile(arguments.file, *options);
  const absl::Status status = result.ok() ? Present(*result, arguments) : result.status();
  if (!status.ok()) {
    return report::CannotJudge(status, arguments.json, arguments.junit, "uroce check");
  }
  if (result->extent.damaged) return report::kExitCannotJudge;
  return result->conforms() ? report::kExitConforms : report::kExitViolations;
}

}  // namespace uroce::check
