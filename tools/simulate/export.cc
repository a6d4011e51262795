#include "tools/simulate/export.h"

#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "tools/report/text.h"

namespace uroce::simulate {
namespace {

namespace fabric = sim::fabric;
using absl::StrAppend;
using Json = nlohmann::ordered_json;
// A run may have millions of rows, so they are written one at a time.
using Sink = std::function<void(const Json& row)>;
using Rows = void (*)(const Outcome& outcome, const Sink& sink);

std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json JsonOf(const Metric& metric) {
  if (std::isnan(metric.value)) return nullptr;
  if (metric.unit == Unit::kFlag) return metric.value != 0;
  const bool counts = metric.unit == Unit::kCount || metric.unit == Unit::kBytes;
  return counts ? Json(std::llround(metric.value)) : Json(metric.value);
}

void Add(const Metrics& metrics, Json& object) {
  for (const Metric& metric : metrics) object[metric.name] = JsonOf(metric);
}

Json Ends(const fabric::Result& result, uint32_t from, uint32_t to) {
  return {{"from", result.nodes[from]}, {"to", result.nodes[to]}};
}

void WorkloadRows(const Outcome& outcome, const Sink& sink) {
  for (const fabric::FlowSummary& workload : outcome.result.workloads) {
    Json row = {{"name", workload.name}};
    Add(MetricsOf(workload), row);
    sink(row);
  }
}

void FlowRows(const Outcome& outcome, const Sink& sink) {
  constexpr const char* kStatuses[] = {"unfinished", "completed", "failed"};
  for (const fabric::FlowResult& flow : outcome.result.flows) {
    Json row = {{"workload", outcome.result.workloads[flow.workload].name}};
    row.update(Ends(outcome.result, flow.from, flow.to));
    row["status"] = kStatuses[static_cast<size_t>(flow.status)];
    row["path_mtu"] = flow.path_mtu;
    row["size"] = flow.size != 0 ? Json(flow.size) : Json();
    row["delivered"] = flow.delivered;
    row["start"] = fabric::Seconds(flow.start);
    row["end"] = fabric::Seconds(flow.end);
    row["goodput"] = flow.goodput;
    row["slowdown"] = flow.status == fabric::FlowStatus::kCompleted ? Json(flow.slowdown) : Json();
    row["error"] = flow.error.empty() ? Json() : Json(flow.error);
    sink(row);
  }
}

void LinkRows(const Outcome& outcome, const Sink& sink) {
  for (const fabric::LinkResult& link : outcome.result.links) {
    Json row = Ends(outcome.result, link.from, link.to);
    Add(MetricsOf(link), row);
    sink(row);
  }
}

void CheckRows(const Outcome& outcome, const Sink& sink) {
  for (const Check& check : outcome.checks) {
    sink({{"metric", check.bound->metric},
          {"bound", check.bound->text},
          {"value", JsonOf(check.seen)},
          {"met", check.met()}});
  }
}

void RunRow(const Outcome& outcome, const Sink& sink) {
  Json row = {{"met", CountMissed({&outcome, 1}) == 0}};
  Add(outcome.metrics, row);
  sink(row);
}

void SampleRows(const Outcome& outcome, const Sink& sink) {
  const fabric::Result& result = outcome.result;
  const fabric::TimeSeries& series = result.series;
  const auto add = [&](const char* name, Json row, const std::vector<double>& values) {
    row["series"] = name;
    for (size_t i = 0; i < values.size(); ++i) {
      row["time"] = fabric::Seconds(series.interval * static_cast<int64_t>(i));
      row["value"] = values[i];
      sink(row);
    }
  };
  const Json everywhere = {{"from", nullptr}, {"to", nullptr}};
  add("goodput", everywhere, series.goodput);
  add("pauses", everywhere, series.pauses);
  for (const fabric::TimeSeries::FlowSeries& one : series.flows) {
    const fabric::FlowResult& flow = result.flows[one.flow];
    add("flow_goodput", Ends(result, flow.from, flow.to), one.goodput);
  }
  for (const fabric::TimeSeries::LinkSeries& one : series.links) {
    const Json ends = Ends(result, result.links[one.link].from, result.links[one.link].to);
    add("throughput", ends, one.throughput);
    add("queue", ends, one.queue);
    add("paused", ends, one.paused);
  }
}

Json SeriesOf(const fabric::Result& result) {
  const fabric::TimeSeries& series = result.series;
  Json json = {{"interval", fabric::Seconds(series.interval)},
               {"goodput", series.goodput},
               {"pauses", series.pauses},
               {"flows", Json::array()},
               {"links", Json::array()}};
  for (const fabric::TimeSeries::FlowSeries& one : series.flows) {
    Json entry = Ends(result, result.flows[one.flow].from, result.flows[one.flow].to);
    entry["flow"] = one.flow;
    entry["goodput"] = one.goodput;
    json["flows"].push_back(entry);
  }
  for (const fabric::TimeSeries::LinkSeries& one : series.links) {
    Json entry = Ends(result, result.links[one.link].from, result.links[one.link].to);
    entry["throughput"] = one.throughput;
    entry["queue"] = one.queue;
    entry["paused"] = one.paused;
    json["links"].push_back(entry);
  }
  return json;
}

Json DeadlockOf(const fabric::Result& result) {
  if (!result.deadlock) return nullptr;
  return {{"time", fabric::Seconds(result.deadlock->time)},
          {"priority", result.deadlock->priority},
          {"cycle", result.deadlock->cycle}};
}

void AppendRun(const Outcome& outcome, std::string& out) {
  const auto field = [&out](const char* key, const Json& value) {
    StrAppend(&out, ",\n  \"", key, "\": ", Dump(value));
  };
  const auto list = [&](const char* key, Rows rows) {
    StrAppend(&out, ",\n  \"", key, "\": [");
    const char* gap = "\n   ";
    rows(outcome,
         [&](const Json& row) { StrAppend(&out, std::exchange(gap, ",\n   "), Dump(row)); });
    out += "]";
  };
  Json settings = Json::object();
  for (const auto& [key, value] : outcome.variant->settings) settings[key] = value;
  Json metrics;
  Add(outcome.metrics, metrics);
  const std::string& name = outcome.variant->case_name;
  StrAppend(&out, "\n {\"case\": ", Dump(name.empty() ? Json() : Json(name)));
  field("settings", settings);
  field("seed", outcome.seed);
  field("metrics", metrics);
  list("expectations", CheckRows);
  field("deadlock", DeadlockOf(outcome.result));
  field("notes", outcome.result.notes);
  list("workloads", WorkloadRows);
  if (outcome.detailed) {
    list("flows", FlowRows);
    list("links", LinkRows);
    field("series", SeriesOf(outcome.result));
  }
  out += "}";
}

std::string CsvCell(const Json& value) {
  if (!value.is_string()) return value.is_null() ? "" : value.dump();
  std::string text = report::Printable(value.get_ref<const std::string&>());
  // A spreadsheet would take it for a formula.
  if (text.find_first_of("=+-@\t") == 0) text.insert(0, "'");
  if (text.find_first_of(",\"\n") == std::string::npos) return text;
  return absl::StrCat("\"", absl::StrReplaceAll(text, {{"\"", "\"\""}}), "\"");
}

// Each line starts with the case, the swept values and the seed of its run.
std::string Csv(Outcomes outcomes, Rows rows) {
  std::string out;
  for (const Outcome& outcome : outcomes) {
    std::string titles;
    std::string run;
    if (!outcome.variant->case_name.empty()) {
      titles = "case,";
      run = CsvCell(outcome.variant->case_name) + ",";
    }
    for (const auto& [key, value] : outcome.variant->settings) {
      StrAppend(&titles, CsvCell(key), ",");
      StrAppend(&run, CsvCell(value), ",");
    }
    rows(outcome, [&](const Json& row) {
      if (out.empty()) {
        out = titles + "seed";
        for (const auto& cell : row.items()) StrAppend(&out, ",", cell.key());
        out += "\n";
      }
      StrAppend(&out, run, outcome.seed);
      for (const Json& cell : row) StrAppend(&out, ",", CsvCell(cell));
      out += "\n";
    });
  }
  return out;
}

}  // namespace

std::string ToJson(const Study& study, Outcomes outcomes) {
  std::string out = absl::StrCat(
      "{\"scenario\": ", Dump(study.name), ",\n \"description\": ", Dump(study.description),
      ",\n \"set\": ", Dump(study.changes), ",\n \"verdict\": \"",
      CountMissed(outcomes) == 0 ? "met" : "missed", "\",\n \"runs\": [");
  for (const Outcome& outcome : outcomes) {
    if (&outcome != outcomes.data()) out += ",";
    AppendRun(outcome, out);
  }
  out += "]}\n";
  return out;
}

std::string RunsCsv(const Study&, Outcomes outcomes) { return Csv(outcomes, RunRow); }
std::string FlowsCsv(const Study&, Outcomes outcomes) { return Csv(outcomes, FlowRows); }
std::string LinksCsv(const Study&, Outcomes outcomes) { return Csv(outcomes, LinkRows); }
std::string SeriesCsv(const Study&, Outcomes outcomes) { return Csv(outcomes, SampleRows); }

}  // namespace uroce::simulate
