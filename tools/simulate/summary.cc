#include "tools/simulate/summary.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tools/report/text.h"

namespace uroce::simulate {
namespace {

namespace fabric = sim::fabric;
using absl::StrCat;
using enum Unit;
using Row = std::vector<std::string>;

constexpr size_t kMaxWorkloadRows = 32;
constexpr size_t kMaxWorkloadFigures = 3;
constexpr size_t kMaxCheckRows = 40;
constexpr size_t kMaxWarnings = 8;

void AddCells(const Metrics& metrics, std::initializer_list<const char*> names, Row& row) {
  for (const char* name : names) {
    const Metric& metric = *std::ranges::find(metrics, name, &Metric::name);
    row.push_back(Format(metric.value, metric.unit));
  }
}

void DropEmptyColumns(Table& table, std::string_view kept) {
  for (size_t column = table.rows[0].size(); column-- > 0;) {
    const auto says_nothing = [column](const Row& row) {
      return row[column] == "-" || row[column] == "0" || row[column].empty();
    };
    if (table.rows[0][column] == kept) continue;
    if (!std::all_of(table.rows.begin() + 1, table.rows.end(), says_nothing)) continue;
    for (Row& row : table.rows) row.erase(row.begin() + static_cast<ptrdiff_t>(column));
    if (column < table.text_columns) --table.text_columns;
  }
}

// The `count` items with the least keys, in order. Ties keep their order.
template <typename T, typename Key>
std::vector<const T*> FirstBy(const std::vector<T>& items, size_t count, Key key) {
  std::vector<const T*> order;
  for (const T& item : items) order.push_back(&item);
  std::ranges::stable_sort(order, [&key](const T* a, const T* b) { return key(*a) < key(*b); });
  order.resize(std::min(count, order.size()));
  return order;
}

std::string RunName(const Outcome& outcome, bool with_seed) {
  const std::string label = outcome.variant->Label();
  return with_seed ? StrCat(label, label.empty() ? "" : ", ", "seed ", outcome.seed) : label;
}

// With more digits, where three would seem to contradict the verdict.
std::string SeenText(const Check& check) {
  const std::string text = Format(check.seen.value, check.seen.unit);
  const double value = check.seen.value;
  const bool close = check.bound->Allows(value * 1.005) || check.bound->Allows(value * 0.995);
  return !check.met() && close && check.seen.unit != kCount
             ? absl::StrFormat("%s (%.7g)", text, value)
             : text;
}

}  // namespace

std::string Counted(size_t count, const char* one, const char* many) {
  return StrCat(Format(static_cast<double>(count), kCount), " ", count == 1 ? one : many);
}

std::vector<Group> GroupsOf(const Study& study, Outcomes outcomes) {
  const bool by_seed = study.variants.size() == 1;
  const size_t size = by_seed ? 1 : study.seeds.size();
  std::vector<Group> groups;
  for (size_t i = 0; i < outcomes.size(); i += size) {
    groups.push_back({RunName(outcomes[i], by_seed), outcomes.subspan(i, size)});
  }
  return groups;
}

Spread SpreadOf(Outcomes outcomes, const std::string& metric) {
  Spread spread = {NAN, 0, NAN};
  double count = 0;
  for (const Outcome& outcome : outcomes) {
    const double value = outcome[metric];
    if (std::isnan(value)) continue;
    spread = {std::fmin(spread.least, value), spread.mean + value, std::fmax(spread.most, value)};
    ++count;
  }
  spread.mean = count > 0 ? spread.mean / count : NAN;
  return spread;
}

std::vector<Figure> KeyFigures(Outcomes outcomes) {
  std::vector<Figure> figures = {{"goodput", "Goodput", kRate}};
  const std::vector<fabric::FlowSummary>& workloads = outcomes[0].result.workloads;
  if (workloads.size() > 1 && workloads.size() <= kMaxWorkloadFigures) {
    for (const fabric::FlowSummary& workload : workloads) {
      figures.push_back({workload.name + ".goodput", "Of " + workload.name, kRate});
    }
  }
  if (SpreadOf(outcomes, "flows").most > 1) figures.push_back({"jain", "Jain", kRatio});
  const Figure optional[] = {{"completion.p99", "Completion p99", kSeconds},
                             {"slowdown.p99", "Slowdown p99", kRatio},
                             {"failed", "Failed", kCount},
                             {"max_queue", "Peak queue", kBytes},
                             {"pauses", "Pauses", kCount},
                             {"ecn_marks", "ECN marks", kCount},
                             {"drops", "Drops", kCount},
                             {"retransmitted_packets", "Sent again", kCount}};
  for (const Figure& figure : optional) {
    if (SpreadOf(outcomes, figure.metric).most > 0) figures.push_back(figure);
  }
  return figures;
}

std::string LinkName(const fabric::Result& result, uint32_t from, uint32_t to) {
  return StrCat(result.nodes[from], " → ", result.nodes[to]);
}

std::string Extent(const Study& study, Outcomes outcomes) {
  const fabric::Result& result = outcomes[0].result;
  Row parts;
  if (outcomes.size() == 1) {
    parts = {StrCat(Counted(result.hosts, "host", "hosts"), ", ",
                    Counted(result.nodes.size() - result.hosts, "switch", "switches"), " and ",
                    Counted(result.links.size() / 2, "link", "links")),
             RunName(outcomes[0], true), Format(outcomes[0]["time"], kSeconds) + " simulated"};
  } else {
    parts = {Counted(outcomes.size(), "run", "runs"),
             study.seeds.size() == 1 ? StrCat("seed ", study.seeds[0])
                                     : Counted(study.seeds.size(), "seed", "seeds")};
  }
  if (!study.changes.empty()) parts.push_back("with " + absl::StrJoin(study.changes, ", "));
  return absl::StrJoin(parts, "; ");
}

std::vector<std::string> Warnings(Outcomes outcomes) {
  Row lines;
  for (const Outcome& outcome : outcomes) {
    const fabric::Result& result = outcome.result;
    const bool several_seeds = outcomes.front().seed != outcomes.back().seed;
    const std::string run = outcomes.size() == 1 ? "" : RunName(outcome, several_seeds) + ": ";
    if (const std::optional<fabric::Deadlock>& deadlock = result.deadlock) {
      lines.push_back(StrCat(run, "PFC deadlock at ",
                             Format(fabric::Seconds(deadlock->time), kSeconds), " on priority ",
                             deadlock->priority, ": ", absl::StrJoin(deadlock->cycle, " → "), " → ",
                             deadlock->cycle.front()));
    }
    if (result.wrong_bytes > 0) {
      lines.push_back(StrCat(run, Counted(result.wrong_bytes, "byte", "bytes"), " arrived wrong"));
    }
    for (const std::string& note : result.notes) {
      lines.push_back(run + note);
      if (outcomes.size() > 1) break;
    }
  }
  if (const size_t count = lines.size(); count > kMaxWarnings) {
    lines.resize(kMaxWarnings);
    lines.push_back(StrCat("--json has ", count - kMaxWarnings, " more"));
  }
  return lines;
}

Table WorkloadTable(const fabric::Result& result) {
  Table table = {{{"Workload", "Flows", "Done", "Failed", "Goodput", "Slowest", "Fastest", "Jain",
                   "Completion p50", "p99", "Slowdown p50", "p99"}}};
  const auto add = [&table](const std::string& name, const fabric::FlowSummary& flows) {
    AddCells(MetricsOf(flows),
             {"flows", "completed", "failed", "goodput", "flow_goodput.min", "flow_goodput.max",
              "jain", "completion.p50", "completion.p99", "slowdown.p50", "slowdown.p99"},
             table.rows.emplace_back(Row{name}));
  };
  for (const fabric::FlowSummary& workload : result.workloads) {
    if (table.rows.size() <= kMaxWorkloadRows) add(workload.name, workload);
  }
  if (result.workloads.size() > 1) add("all", result.total);
  if (result.workloads.size() > kMaxWorkloadRows) {
    table.footnote = StrCat("The first of ", result.workloads.size(), " workloads");
  }
  const bool any_ends = std::ranges::any_of(
      result.flows, [](const fabric::FlowResult& flow) { return flow.size > 0; });
  DropEmptyColumns(table, any_ends ? "Done" : "Goodput");
  return table;
}

Table FlowTable(const fabric::Result& result, size_t most_rows) {
  Table table = {{{"Flow", "Workload", "Error", "Delivered", "Goodput", "Completion", "Slowdown"}},
                 3};
  const bool all = result.flows.size() <= most_rows;
  const auto speed = [all](const fabric::FlowResult& flow) {
    return all ? std::tuple(false, 0.0, 0.0)
               : std::tuple(flow.status == fabric::FlowStatus::kCompleted, -flow.slowdown,
                            flow.goodput);
  };
  for (const fabric::FlowResult* flow : FirstBy(result.flows, most_rows, speed)) {
    const bool completed = flow->status == fabric::FlowStatus::kCompleted;
    table.rows.push_back(
        {LinkName(result, flow->from, flow->to),
         result.workloads.size() > 1 ? result.workloads[flow->workload].name : "", flow->error,
         Format(static_cast<double>(flow->delivered), kBytes), Format(flow->goodput, kRate),
         Format(completed ? fabric::Seconds(flow->end - flow->start) : NAN, kSeconds),
         Format(completed ? flow->slowdown : NAN, kRatio)});
  }
  if (!all) table.footnote = "The slowest of " + Counted(result.flows.size(), "flow", "flows");
  DropEmptyColumns(table, "Goodput");
  return table;
}

Table LinkTable(const fabric::Result& result, size_t most_rows) {
  Table table = {{{"Link", "Rate", "Use", "Peak queue", "Mean queue", "ECN marks", "Pauses",
                   "Paused", "Drops"}}};
  const auto calm = [](const fabric::LinkResult& link) {
    const double whole_kilobytes = std::floor(link.mean_queue / 1000);  // Less is an ACK or two.
    return std::tuple(link.drops.total() == 0, -whole_kilobytes, -link.paused, -link.utilization);
  };
  for (const fabric::LinkResult* link : FirstBy(result.links, most_rows, calm)) {
    AddCells(MetricsOf(*link),
             {"rate", "utilization", "max_queue", "mean_queue", "ecn_marks", "pauses", "paused",
              "drops"},
             table.rows.emplace_back(Row{LinkName(result, link->from, link->to)}));
  }
  if (result.links.size() > most_rows) {
    table.footnote =
        "The most congested of " + Counted(result.links.size(), "direction", "directions");
  }
  DropEmptyColumns(table, "Use");
  return table;
}

Table SweepTable(const Study& study, Outcomes outcomes) {
  const std::vector<Figure> figures = KeyFigures(outcomes);
  const bool by_seed = study.variants.size() == 1;
  const auto names = [by_seed](const Outcome& outcome, bool titles) {
    const Variant& variant = *outcome.variant;
    Row row;
    if (!variant.case_name.empty()) row.push_back(titles ? "Case" : variant.case_name);
    for (const auto& [key, value] : variant.settings) row.push_back(titles ? key : value);
    if (by_seed) row.push_back(titles ? "Seed" : StrCat(outcome.seed));
    return row;
  };
  Table table = {{names(outcomes[0], true)}};
  table.text_columns = table.rows[0].size();
  for (const Figure& figure : figures) table.rows[0].push_back(figure.title);
  const auto add = [&](Row row, Outcomes runs) {
    for (const Figure& figure : figures) {
      row.push_back(Format(SpreadOf(runs, figure.metric).mean, figure.unit));
    }
    table.rows.push_back(row);
  };
  for (const Group& group : GroupsOf(study, outcomes)) {
    if (table.rows.size() <= kMaxVariants) add(names(group.outcomes[0], false), group.outcomes);
  }
  if (by_seed) {
    Row mean(table.text_columns);
    mean.back() = "mean";
    add(mean, outcomes);
    if (outcomes.size() > kMaxVariants) table.footnote = "The first seeds, and the mean of all";
  } else if (study.seeds.size() > 1) {
    table.footnote = StrCat("Means over ", study.seeds.size(), " seeds");
  }
  return table;
}

Table CheckTable(const Study& study, Outcomes outcomes) {
  Table table = {{{"Bound", "Run", "Metric", "Expected", "Seen"}}, 5};
  const bool all = study.seeds.size() == 1 && CountChecks(outcomes) <= kMaxCheckRows;
  for (const Outcome& outcome : outcomes) {
    for (const Check& check : outcome.checks) {
      if ((!all && check.met()) || table.rows.size() > kMaxCheckRows) continue;
      table.rows.push_back({check.met() ? "met" : "MISSED",
                            RunName(outcome, study.seeds.size() > 1), check.bound->metric,
                            check.bound->text, SeenText(check)});
    }
  }
  if (outcomes.size() == 1) {
    for (Row& row : table.rows) row.erase(row.begin() + 1);
  }
  if (CountMissed(outcomes) > kMaxCheckRows) table.footnote = "The first that were missed";
  return table;
}

std::string Verdict(Outcomes outcomes) {
  const size_t checks = CountChecks(outcomes);
  if (checks == 0) return "";
  return StrCat(CountMissed(outcomes) == 0 ? "Met " : "Missed ",
                CountMissed(outcomes) == 0 ? checks : CountMissed(outcomes), " of ",
                report::Count(checks, "expectation"));
}

}  // namespace uroce::simulate
