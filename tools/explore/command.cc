#include "tools/explore/command.h"

#include <sched.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "roce/units.h"
#include "tools/explore/formats.h"
#include "tools/explore/processes.h"
#include "tools/explore/search.h"
#include "tools/report/output.h"
#include "tools/report/text.h"

namespace uroce::explore {
namespace {

constexpr uint64_t kMaxShards = 10'000;
constexpr std::chrono::hours kMaxTime(24 * 30);

absl::Status ReadTime(const char* option, const std::string& text, roce::Duration& time) {
  // As for timeout(1), m is minutes. Nobody means milliseconds here.
  const roce::Parsed<roce::Duration> parsed =
      roce::ParseDuration(text.ends_with('m') ? text + "in" : text);
  time = parsed.value;
  if (parsed.ok() && time > roce::Duration() && time <= kMaxTime) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      option, ": ",
      parsed.ok() ? absl::StrCat("'", text, "' is not above 0 and within 30 days") : parsed.error));
}

absl::Status ReadShard(const std::string& text, Shard& shard) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(text, absl::MaxSplits('/', 1));
  if (absl::SimpleAtoi(parts.first, &shard.index) && absl::SimpleAtoi(parts.second, &shard.count) &&
      --shard.index < shard.count && shard.count <= kMaxShards) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat("--shard: '", text,
                                                 "' is not K/N with K from 1 to N and N at most ",
                                                 kMaxShards, ", as in 2/4"));
}

size_t UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

Recipe RecipeOf(const pmd::Settings& settings, const std::vector<std::string>& command) {
  Recipe recipe{.is_strict = settings.strict, .command = command};
  for (const pmd::Option& option : pmd::AllOptions()) {
    if (&option == pmd::FindOption("name")) continue;  // Each run has an engine of its own.
    for (const std::string& value : option.ValuesIn(settings)) {
      recipe.options.push_back(absl::StrCat("--", option.key));
      if (!option.Is<pmd::Option::Flag>()) recipe.options.push_back(value);
    }
  }
  return recipe;
}

absl::StatusOr<Terms> TermsOf(const Options& options, const pmd::Settings& settings,
                              const std::vector<std::string>& command) {
  for (const char* key : {"pcap", "fabric-report", "fabric-html"}) {
    if (pmd::FindOption(key)->ValuesIn(settings).empty()) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("--", key,
                     " is for one run: give it to the `uroce run` line of a finding, whose folder "
                     "has a capture already"));
  }
  Terms terms{
      .recipe = RecipeOf(settings, command),
      .jobs = options.jobs > 0 ? options.jobs : std::clamp<size_t>(UsableCores(), 2, kMaxJobs),
      .seed = settings.seed.value_or(0),
      .has_wire = settings.HasWire(),
      .folder = options.findings};
  terms.recipe.verify = options.watch.verify;
  if (options.runs > 0) terms.runs = options.runs;
  absl::Status status = ReadTime("--timeout", options.timeout, terms.timeout);
  if (!options.time.empty()) status.Update(ReadTime("--time", options.time, terms.time.emplace()));
  status.Update(ReadShard(options.shard, terms.shard));
  status.Update(report::CheckDistinct(
      {command[0]},
      {{"--junit", options.junit}, {"--html", options.html}, {"--log", settings.log, true}}));
  for (const std::string* path : {&options.junit, &options.html}) {
    if (!path->empty()) status.Update(report::CheckWritable(*path));
  }
  if (std::ranges::count(options.ignore, "") > 0) {
    status.Update(
        absl::InvalidArgumentError("--ignore: an empty pattern would hide every finding"));
  }
  absl::StatusOr<SavedFindings> saved = ReadFindings(options.findings);
  status.Update(saved.status());
  if (!status.ok()) return status;
  terms.saved = *std::move(saved);
  terms.saved.ignored.insert(terms.saved.ignored.end(), options.ignore.begin(),
                             options.ignore.end());
  return terms;
}

}  // namespace

int Explore(const Options& options, const pmd::Settings& settings,
            const std::vector<std::string>& command) {
  const absl::StatusOr<Terms> terms = TermsOf(options, settings, command);
  if (!terms.ok()) return report::CannotJudge(terms.status(), options.json);
  // The search ends all its descendants.
  if (const absl::Status left = LeaveChildrenBehind(); !left.ok()) {
    return report::CannotJudge(left, options.json);
  }
  absl::StatusOr<Result> result = Search(*terms);
  if (!result.ok()) {
    const std::string why(result.status().message());
    if (!options.junit.empty()) report::WriteFile(options.junit, JunitOfError(why)).IgnoreError();
    return report::CannotJudge(result.status(), options.json);
  }
  result->command = report::ShellLine(command);
  absl::Status status =
      report::WriteStandardOutput(options.json ? ToJson(*result) : ToText(*result));
  if (!options.junit.empty()) status.Update(report::WriteFile(options.junit, ToJunit(*result)));
  if (!options.html.empty()) status.Update(report::WriteFile(options.html, ToHtml(*result)));
  if (!status.ok()) return report::CannotJudge(status, false);
  return result->CountUnignored() > 0 ? report::kExitViolations : report::kExitConforms;
}

}  // namespace uroce::explore
