#include "tools/simulate/page.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "tools/html/chart.h"
#include "tools/html/head.h"
#include "tools/report/text.h"
#include "tools/simulate/link_map.h"
#include "tools/simulate/summary.h"

namespace uroce::simulate {
namespace {

namespace fabric = sim::fabric;
using absl::StrAppend;
using absl::StrCat;
using html::Line;
using html::LineChart;
using report::EscapeMarkup;
using enum Unit;
using Lines = std::vector<Line>;
using Numbers = std::vector<double>;

constexpr size_t kTableRows = 8;
constexpr size_t kMaxBars = 48;
constexpr size_t kMaxRankedPoints = 200;

constexpr char kStyle[] = "<style>td, th { white-space: nowrap }</style>\n";

// Ticks are round, and need no trailing zero.
std::string Formatted(double value, Unit unit) {
  return absl::StrReplaceAll(Format(value, unit), {{".50 ", ".5 "}, {".0%", "%"}});
}

html::Scale ScaleOf(Unit unit) {
  const double finest = unit == kSeconds ? 1e-9 : (unit == kShare || unit == kRatio ? 0.01 : 1);
  return {[unit](double value) { return Formatted(value, unit); }, finest};
}

std::string TableOf(const Table& table) {
  if (table.rows.size() < 2) return "";
  std::string rows;
  for (const std::vector<std::string>& row : table.rows) {
    rows += "<tr>";
    for (size_t i = 0; i < row.size(); ++i) {
      const bool number = i >= table.text_columns;
      const char* style = number               ? " class='number'"
                          : row[i] == "met"    ? " class='conforms'"
                          : row[i] == "MISSED" ? " class='violation'"
                                               : "";
      StrAppend(&rows, &row == table.rows.data() ? "<th" : "<td", style, ">", EscapeMarkup(row[i]));
    }
  }
  return StrCat("<div class='table'><table>", rows, "</table><span class='dim'>",
                EscapeMarkup(table.footnote), "</span></div>\n");
}

std::string Charts(const std::string& figures) {
  return figures.empty() ? "" : StrCat("<div class='charts'>", figures, "</div>");
}

std::string Tiles(const Outcome& outcome) {
  std::vector<html::Tile> tiles;
  for (const Figure& figure : KeyFigures({&outcome, 1})) {
    tiles.push_back(
        {html::Shortened(figure.title, 24), Format(outcome[figure.metric], figure.unit)});
  }
  return html::Tiles(tiles);
}

Line OverTime(std::string name, const fabric::Result& result, const Numbers& values) {
  const double interval = fabric::Seconds(result.series.interval);
  Line line = {std::move(name)};
  for (size_t i = 0; i < values.size(); ++i) {
    const double middle = (static_cast<double>(i) + 0.5) * interval;
    line.points.push_back({std::min(middle, fabric::Seconds(result.end)), values[i]});
  }
  return line;
}

double PeakOf(const Line& line) {
  double peak = 0;
  for (const html::Point& point : line.points) peak = std::max(peak, point.y);
  return peak;
}

// Each point becomes a weighted mean of those within `reach` samples.
Line Blurred(const Line& raw, ptrdiff_t reach) {
  Line line = raw;
  const ptrdiff_t count = std::ssize(raw.points);
  for (ptrdiff_t i = 0; i < count; ++i) {
    double weights = 0;
    double total = 0;
    for (ptrdiff_t j = std::max<ptrdiff_t>(i - reach, 0); j <= i + reach && j < count; ++j) {
      const auto weight = static_cast<double>(reach + 1 - std::abs(j - i));
      weights += weight;
      total += weight * raw.points[j].y;
    }
    line.points[i].y = total / weights;
  }
  return line;
}

// A sample may hold only a packet or two, or fall between two pauses. Such a line would fill the
// chart with its jumps, so it is blurred until its ups and downs add up to a few times its height.
Line Smoothed(const Line& raw) {
  constexpr double kMaxTravel = 5;
  constexpr ptrdiff_t kLeastWindows = 24;
  Line line = raw;
  for (ptrdiff_t reach = 1; reach * kLeastWindows <= std::ssize(raw.points); reach *= 2) {
    double travel = 0;
    for (size_t i = 1; i < line.points.size(); ++i) {
      travel += std::abs(line.points[i].y - line.points[i - 1].y);
    }
    if (travel <= kMaxTravel * PeakOf(line)) break;
    line = Blurred(raw, reach);
  }
  return line;
}

// A starved flow is news, but an empty queue is left out. The other lines keep their colours.
std::string TimeChart(const html::Caption& caption, Unit unit, Lines lines) {
  constexpr double kLeastVisible = 0.003;
  double peak = 0;
  for (Line& line : lines) {
    if (unit == kRate || unit == kShare) line = Smoothed(line);
    peak = std::max(peak, PeakOf(line));
  }
  for (Line& line : lines) {
    if (unit == kRate ? peak == 0 : PeakOf(line) <= kLeastVisible * peak) line.points.clear();
  }
  return LineChart(caption, ScaleOf(kSeconds), ScaleOf(unit), lines);
}

// The values in rising order, over their percentile. Many are thinned out, least in the tail.
Line Ranked(std::string name, Numbers values) {
  std::ranges::sort(values);
  Line line = {std::move(name)};
  const size_t count = values.size();
  const size_t steps = std::min(count, kMaxRankedPoints);
  const auto share = [count](size_t rank) {
    return static_cast<double>(rank) / static_cast<double>(count);
  };
  for (size_t step = 0; step < steps; ++step) {
    const size_t first = step * count / steps;
    const size_t end = (step + 1) * count / steps;
    line.points.push_back({share(first), values[first]});
    line.points.push_back({share(end), values[end - 1]});
  }
  return line;
}

std::string RankedChart(const html::Caption& caption, Unit unit, const Lines& lines) {
  constexpr double kMostLinearRatio = 20;
  html::Scale percentile = {[](double share) { return StrCat("p", std::lround(100 * share)); },
                            0.01, 1};
  html::Scale up = ScaleOf(unit);
  double least = INFINITY;
  double most = 0;
  for (const Line& line : lines) {
    if (line.points.empty()) continue;
    least = std::min(least, line.points.front().y);
    most = std::max(most, line.points.back().y);
  }
  up.logarithmic = unit != kShare && least > 0 && most > kMostLinearRatio * least;
  if (unit == kShare) up.most = 1;
  if (unit == kRatio) up.format = [](double ratio) { return StrCat(ratio, "×"); };
  return LineChart(caption, percentile, up, lines);
}

// Collects the completed flows of workloads, or of runs, to draw a line for each.
class Completions {
 public:
  void Add(const std::string& name, const fabric::Result& result,
           std::optional<uint32_t> workload) {
    Numbers times;
    Numbers slowdowns;
    for (const fabric::FlowResult& flow : result.flows) {
      if (flow.status != fabric::FlowStatus::kCompleted) continue;
      if (workload && flow.workload != *workload) continue;
      times.push_back(fabric::Seconds(flow.end - flow.start));
      slowdowns.push_back(flow.slowdown);
    }
    most_flows_ = std::max(most_flows_, times.size());
    times_.push_back(Ranked(name, std::move(times)));
    slowdowns_.push_back(Ranked(name, std::move(slowdowns)));
  }

  std::string Figures() const {
    if (most_flows_ < 2 && times_.size() < 2) return "";
    return RankedChart({"Completion time", "by percentile of the completed flows"}, kSeconds,
                       times_) +
           RankedChart({"Slowdown", "against the same flow alone"}, kRatio, slowdowns_);
  }

 private:
  Lines times_;
  Lines slowdowns_;
  size_t most_flows_ = 0;
};

std::string TimeFigures(const fabric::Result& result) {
  const fabric::TimeSeries& series = result.series;
  Lines flows;
  for (const fabric::TimeSeries::FlowSeries& one : series.flows) {
    const fabric::FlowResult& flow = result.flows[one.flow];
    flows.push_back(OverTime(LinkName(result, flow.from, flow.to), result, one.goodput));
  }
  Lines throughputs;
  Lines queues;
  Lines paused;
  for (const fabric::TimeSeries::LinkSeries& one : series.links) {
    const fabric::LinkResult& link = result.links[one.link];
    const std::string name = LinkName(result, link.from, link.to);
    if (queues.size() == html::kColours) break;
    throughputs.push_back(OverTime(name, result, one.throughput));
    queues.push_back(OverTime(name, result, one.queue));
    paused.push_back(OverTime(name, result, one.paused));
  }
  const std::string interval = Formatted(fabric::Seconds(series.interval), kSeconds);
  const bool all_flows = flows.size() == result.flows.size();
  return StrCat(TimeChart({"Throughput", "goodput of all flows"}, kRate,
                          {OverTime("", result, series.goodput)}),
                flows.size() < 2
                    ? ""
                    : TimeChart({"Flows", all_flows ? "goodput of each" : "goodput of the largest"},
                                kRate, flows),
                TimeChart({"Queue depth", "peak of each " + interval}, kBytes, queues),
                TimeChart({"Link throughput", "of the most congested"}, kRate, throughputs),
                TimeChart({"Pauses", "PFC frames in each " + interval}, kCount,
                          {OverTime("", result, series.pauses)}),
                TimeChart({"Time paused", "of the most congested links"}, kShare, paused));
}

// For a fabric that is too large to draw.
std::string TierFigures(const fabric::Result& result) {
  const std::vector<uint32_t> tiers = TiersOf(result);
  std::map<std::pair<uint32_t, uint32_t>, std::pair<Numbers, Numbers>> stages;
  for (const fabric::LinkResult& link : result.links) {
    auto& [uses, queues] = stages[{tiers[link.from], tiers[link.to]}];
    uses.push_back(link.utilization);
    queues.push_back(static_cast<double>(link.max_queue));
  }
  const auto name_of = [](uint32_t tier) { return tier == 0 ? "hosts" : StrCat("tier ", tier); };
  Lines uses;
  Lines queues;
  for (const auto& [ends, values] : stages) {
    if (uses.size() == 2 * html::kColours) break;
    const std::string name = StrCat(name_of(ends.first), " → ", name_of(ends.second));
    uses.push_back(Ranked(name, values.first));
    queues.push_back(Ranked(name, values.second));
  }
  return RankedChart({"Link use", "by percentile of each tier's links"}, kShare, uses) +
         RankedChart({"Peak queue", "by percentile of each tier's links"}, kBytes, queues);
}

std::string RunSections(const Outcome& outcome, const char* heading) {
  const fabric::Result& result = outcome.result;
  const auto title = [heading](const char* text) {
    return StrCat("<", heading, ">", text, "</", heading, ">");
  };
  Completions completions;
  if (result.workloads.size() == 1 || result.workloads.size() > html::kColours) {
    completions.Add("", result, std::nullopt);
  } else {
    for (uint32_t i = 0; i < result.workloads.size(); ++i) {
      completions.Add(result.workloads[i].name, result, i);
    }
  }
  const std::string over_time = Charts(TimeFigures(result));
  const std::string map = LinkMap(result);
  return StrCat(Tiles(outcome), over_time.empty() ? "" : title("Over time"), over_time,
                title("Links"), map.empty() ? Charts(TierFigures(result)) : map,
                TableOf(LinkTable(result, kTableRows)), title("Flows"),
                TableOf(WorkloadTable(result)), Charts(completions.Figures()),
                result.flows.size() > 1 ? TableOf(FlowTable(result, kTableRows)) : "");
}

std::string BarFigures(const std::vector<Group>& groups, Outcomes outcomes) {
  const std::string remark =
      StrCat(groups[0].outcomes.size() > 1 ? "mean and range over the seeds" : "",
             groups.size() > kMaxBars ? StrCat(" (the first ", kMaxBars, ")") : "");
  std::string figures;
  for (const Figure& figure : KeyFigures(outcomes)) {
    std::vector<html::Bar> bars;
    for (size_t i = 0; i < std::min(groups.size(), kMaxBars); ++i) {
      const Spread spread = SpreadOf(groups[i].outcomes, figure.metric);
      bars.push_back({groups[i].label, spread.mean, spread.least, spread.most});
    }
    figures += html::BarChart({figure.title, remark}, ScaleOf(figure.unit), bars);
  }
  return figures;
}

Numbers DeepestQueue(const fabric::TimeSeries& series) {
  Numbers peaks(series.goodput.size());
  for (const fabric::TimeSeries::LinkSeries& link : series.links) {
    for (size_t i = 0; i < std::min(peaks.size(), link.queue.size()); ++i) {
      peaks[i] = std::max(peaks[i], link.queue[i]);
    }
  }
  return peaks;
}

std::string SweepSections(const Study& study, Outcomes outcomes) {
  const std::vector<Group> groups = GroupsOf(study, outcomes);
  Lines goodputs;
  Lines queues;
  Completions completions;
  std::string details;
  for (size_t i = 0; i < std::min(groups.size(), kDetailedVariants); ++i) {
    const Outcome& outcome = groups[i].outcomes[0];
    if (!outcome.detailed) continue;
    goodputs.push_back(OverTime(groups[i].label, outcome.result, outcome.result.series.goodput));
    queues.push_back(
        OverTime(groups[i].label, outcome.result, DeepestQueue(outcome.result.series)));
    completions.Add(groups[i].label, outcome.result, std::nullopt);
    StrAppend(&details, i == 0 ? "<details open>" : "<details>", "<summary>",
              EscapeMarkup(groups[i].label), "</summary>", RunSections(outcome, "h3"),
              "</details>\n");
  }
  std::string which;
  if (goodputs.size() < groups.size()) which = StrCat("The first ", goodputs.size(), " rows. ");
  if (groups[0].outcomes.size() > 1) StrAppend(&which, "With seed ", study.seeds[0], ".");
  return StrCat(
      "<h2>Comparison</h2>", TableOf(SweepTable(study, outcomes)),
      Charts(BarFigures(groups, outcomes)), "<h2>Runs</h2><p class='dim'>", which, "</p>",
      Charts(TimeChart({"Throughput", "goodput of all flows"}, kRate, goodputs) +
             TimeChart({"Queue depth", "the deepest of the most congested links"}, kBytes, queues) +
             completions.Figures()),
      details);
}

}  // namespace

std::string ToHtml(const Study& study, Outcomes outcomes) {
  const std::string name = EscapeMarkup(study.name);
  std::string page = StrCat(html::kHead, kLinkMapStyle, kStyle, "<title>uroce sim: ", name,
                            "</title><h1>", name, "</h1><p>", EscapeMarkup(study.description),
                            "</p><p class='dim'>", EscapeMarkup(Extent(study, outcomes)), "</p>");
  const bool has_checks = CountChecks(outcomes) > 0;
  if (has_checks) {
    StrAppend(&page, "<p id='verdict'><a href='#expectations' class='",
              CountMissed(outcomes) == 0 ? "conforms" : "violation", "'><b>", Verdict(outcomes),
              "</b></a></p>");
  }
  for (const std::string& warning : Warnings(outcomes)) {
    StrAppend(&page, "<p class='warning'>", EscapeMarkup(warning), "</p>");
  }
  page += outcomes.size() == 1 ? RunSections(outcomes[0], "h2") : SweepSections(study, outcomes);
  if (const std::string checks = TableOf(CheckTable(study, outcomes)); has_checks) {
    StrAppend(&page, "<h2 id='expectations'>Expectations</h2>",
              checks.empty() ? StrCat("<p>", Verdict(outcomes), ".</p>") : checks);
  }
  return page + "</html>\n";
}

}  // namespace uroce::simulate
