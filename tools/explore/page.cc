#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "roce/units.h"
#include "tools/explore/formats.h"
#include "tools/html/chart.h"
#include "tools/html/head.h"
#include "tools/report/text.h"

namespace uroce::explore {
namespace {

using absl::StrAppend;
using absl::StrCat;
using report::EscapeMarkup;

constexpr size_t kMaxTitleLetters = 120;
constexpr size_t kMaxOutputLetters = 8000;

constexpr char kMapStyle[] = R"(<style>
.map td { font-size: .9em; overflow-wrap: anywhere } .map td:last-child { width: 50% }
.map small { display: block; color: var(--dim) }
.chip { display: inline-block; margin: 1px 3px 1px 0; padding: 0 6px; border: 1px solid;
  border-radius: 9px; font-size: 12px; text-decoration: none; white-space: nowrap }
.passed { color: var(--good) } .error-exit { color: var(--blue) } .stranded { color: var(--warn) }
.finding { color: var(--paper); background: var(--bad); border-color: var(--bad) }
.missed, .broken, .untried { color: var(--dim); border-style: dashed }
</style>
)";

struct Look {
  Outcome outcome;
  const char* sign;  // For those who cannot tell the colours apart.
  const char* meaning;
};

// In the order of a chart's colours.
constexpr Look kLooks[] = {
    {Outcome::kErrorExit, "↩", "error exit"},  {Outcome::kStranded, "…", "peer never came"},
    {Outcome::kPassed, "✓", "passed"},         {Outcome::kFinding, "✗", "finding"},
    {Outcome::kMissed, "∅", "did not strike"}, {Outcome::kBroken, "?", "could not be run"},
    {Outcome::kUntried, "·", "not tried"}};

std::string Chip(const Result& result, const Attempt& attempt) {
  const Look& look = *std::ranges::find(kLooks, attempt.outcome, &Look::outcome);
  std::string tip = look.meaning;
  for (const Injection& fault : attempt.faults) StrAppend(&tip, "\n--fault ", fault.Spec());
  std::string link;
  for (const Finding& finding : result.findings) {
    if (finding.symptom.signature == attempt.signature) link = StrCat(" href='#", finding.id, "'");
  }
  return StrCat("<a class='chip ", NameOf(attempt.outcome), "'", link, " title='",
                EscapeMarkup(tip), "'>", look.sign, " ", EscapeMarkup(attempt.label), "</a>");
}

// A row for each target that has an attempt which `wanted` takes.
std::string MapOf(const Result& result, const std::function<bool(const Attempt&)>& wanted) {
  std::map<std::string, std::string> rows;  // By process.
  for (const Target& target : result.targets) {
    std::string chips;
    for (const Attempt& attempt : target.attempts) {
      if (wanted(attempt)) chips += Chip(result, attempt);
    }
    if (chips.empty()) continue;
    std::string& row = rows[target.process];
    StrAppend(&row, "<tr><td><code>", EscapeMarkup(target.what), "</code><td>");
    if (!target.places.empty()) {
      StrAppend(&row, EscapeMarkup(target.places[0]), "<small>",
                EscapeMarkup(absl::StrJoin(target.places.begin() + 1, target.places.end(), " ← ")),
                "</small>");
    }
    if (!target.after.empty())
      StrAppend(&row, "<small><i>after ", EscapeMarkup(target.after), "</i></small>");
    StrAppend(&row, "<td>", chips, "\n");
  }
  std::string tables;
  for (const auto& [process, table] : rows) {
    StrAppend(&tables, "<h3>", process.empty() ? "The network" : EscapeMarkup(process),
              "</h3><table class='map'>", table, "</table>");
  }
  return tables;
}

std::string BlockOf(const Finding& finding) {
  std::string block =
      StrCat("<details id='", finding.id, finding.ignored ? "'>" : "' open>", "<summary><b class='",
             finding.ignored ? "dim'>ignored " : "violation'>", finding.symptom.kind, "</b> ",
             EscapeMarkup(finding.title), "</summary><pre>", EscapeMarkup(finding.command),
             "</pre><p class='dim'>", finding.tries > 0 ? "It repeats in " : "It was ",
             RepeatsOf(finding), ". The search met it in ", report::Count(finding.cases, "run"),
             ". Its files are in ", EscapeMarkup(finding.folder), ".</p>");
  for (const Exhibit& exhibit : finding.exhibits) {
    StrAppend(&block, "<p>", EscapeMarkup(exhibit.heading), "</p><pre>",
              EscapeMarkup(absl::StrJoin(exhibit.lines, "\n")), "</pre>");
  }
  return StrCat(block, "<details><summary>Output</summary><pre>",
                EscapeMarkup(html::Shortened(report::Printable(finding.output), kMaxOutputLetters)),
                "</pre></details></details>\n");
}

std::string ChartsOf(const Result& result) {
  const html::Scale counts{[](double count) { return StrCat(count); }};
  std::vector<html::Bar> runs;
  for (const Look& look : kLooks) {
    const auto found = result.outcomes.find(look.outcome);
    const double count = found != result.outcomes.end() ? static_cast<double>(found->second) : 0;
    if (count > 0 || look.outcome >= Outcome::kPassed)
      runs.push_back({look.meaning, count, count, count});
  }
  return StrCat("<div class='charts'>", html::BarChart({"Runs", "by outcome"}, counts, runs),
                "</div>");
}

std::string NotReached(const Result& result) {
  std::string section =
      MapOf(result, [](const Attempt& attempt) { return attempt.outcome < Outcome::kPassed; });
  if (!result.never_called.empty()) {
    section.insert(0,
                   StrCat("<p>The program links to these functions, but no run called them: <code>",
                          absl::StrJoin(result.never_called, "</code>, <code>"), "</code>.</p>"));
  }
  return section.empty() ? "<p>Every fault of the sweep was tried, and struck.</p>" : section;
}

}  // namespace

std::string ToHtml(const Result& result) {
  const std::string title = EscapeMarkup(html::Shortened(result.command, kMaxTitleLetters));
  const size_t count = result.CountUnignored();
  std::string page =
      StrCat(html::kHead, kMapStyle, "<title>uroce explore: ", title, "</title><h1>", title,
             "</h1><p id='verdict'>",
             count > 0 ? StrCat("<b class='violation'>", report::Count(count, "finding"))
                       : "<b class='conforms'>No finding",
             "</b> in ", report::Count(result.runs, "run"), ". ",
             absl::StrJoin(RemarksOn(result), " "), "</p>",
             html::Tiles({{"sites and kinds of packet", StrCat(result.targets.size())},
                          {"a run with no fault", roce::FormatDuration(result.clean_duration)},
                          {"the whole search", roce::FormatDuration(result.elapsed)},
                          {"seed", StrCat(result.seed)}}),
             ChartsOf(result));
  if (!result.findings.empty()) page += "<h2>Findings</h2>";
  for (const Finding& finding : result.findings) page += BlockOf(finding);
  page += "<h2>Sites</h2><p>";
  for (const Look& look : kLooks) {
    StrAppend(&page, "<span class='chip ", NameOf(look.outcome), "'>", look.sign, " ", look.meaning,
              "</span>");
  }
  return StrCat(
      page, "</p>",
      MapOf(result, [](const Attempt& attempt) { return attempt.outcome >= Outcome::kPassed; }),
      "<h2>Not reached</h2>", NotReached(result), "</html>\n");
}

}  // namespace uroce::explore
