#include "tools/simulate/metrics.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "roce/nearest_word.h"
#include "tools/report/parsed.h"

namespace uroce::simulate {
namespace {

namespace fabric = sim::fabric;
using absl::InvalidArgumentError;
using absl::StatusOr;
using absl::StrCat;
using enum Unit;

Metric Whole(std::string name, uint64_t value, Unit unit = kCount) {
  return {std::move(name), unit, static_cast<double>(value)};
}

void AddDistribution(const char* name, Unit unit, const fabric::Distribution& values, bool known,
                     Metrics& metrics) {
  const std::pair<const char*, double> figures[] = {{"min", values.min}, {"mean", values.mean},
                                                    {"p50", values.p50}, {"p95", values.p95},
                                                    {"p99", values.p99}, {"max", values.max}};
  for (const auto& [figure, value] : figures) {
    metrics.push_back({StrCat(name, ".", figure), unit, known ? value : NAN});
  }
}

void AddWithPrefix(const std::string& prefix, const Metrics& added, Metrics& metrics) {
  for (const Metric& metric : added) {
    metrics.push_back({prefix + metric.name, metric.unit, metric.value});
  }
}

std::string WithCommas(double value) {
  std::string digits = absl::StrFormat("%.0f", value);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

StatusOr<double> ParseAs(Unit unit, const std::string& text) {
  switch (unit) {
    case kRate:
      return report::AsStatus(roce::ParseRate(text));
    case kShare:
      return report::AsStatus(roce::ParseShare(text));
    case kBytes: {
      const StatusOr<uint64_t> bytes = report::AsStatus(roce::ParseBytes(text));
      return bytes.ok() ? StatusOr<double>(static_cast<double>(*bytes)) : bytes.status();
    }
    case kSeconds: {
      const StatusOr<roce::Duration> time = report::AsStatus(roce::ParseDuration(text));
      return time.ok() ? StatusOr<double>(static_cast<double>(time->count()) / 1e9) : time.status();
    }
    case kFlag:
      if (text == "true" || text == "false") return text == "true" ? 1.0 : 0.0;
      return InvalidArgumentError("give true or false");
    default:
      return report::AsStatus(roce::ParseNumber(text));
  }
}

}  // namespace

Metrics MetricsOf(const fabric::FlowSummary& flows) {
  Metrics metrics = {Whole("flows", flows.flows),
                     Whole("completed", flows.completed),
                     Whole("failed", flows.failed),
                     Whole("unfinished", flows.flows - flows.completed - flows.failed),
                     Whole("delivered", flows.delivered, kBytes),
                     {"elapsed", kSeconds, fabric::Seconds(flows.elapsed)},
                     {"goodput", kRate, flows.goodput},
                     {"jain", kRatio, flows.flow_goodput.max > 0 ? flows.jain : NAN}};
  AddDistribution("flow_goodput", kRate, flows.flow_goodput, flows.flows > 0, metrics);
  AddDistribution("completion", kSeconds, flows.completion_seconds, flows.completed > 0, metrics);
  AddDistribution("slowdown", kRatio, flows.slowdown, flows.completed > 0, metrics);
  return metrics;
}

Metrics MetricsOf(const fabric::LinkResult& link) {
  return {Whole("rate", link.rate, kRate),
          {"utilization", kShare, link.utilization},
          Whole("frames", link.frames),
          Whole("bytes", link.bytes, kBytes),
          Whole("max_queue", link.max_queue, kBytes),
          {"mean_queue", kBytes, link.mean_queue},
          Whole("ecn_marks", link.ecn_marks),
          Whole("pauses", link.pauses),
          {"paused", kSeconds, fabric::Seconds(link.paused)},
          Whole("drops", link.drops.total())};
}

Metrics MetricsOf(const fabric::Result& result) {
  double max_utilization = 0;
  for (const fabric::LinkResult& link : result.links) {
    max_utilization = std::max(max_utilization, link.utilization);
  }
  Metrics metrics = MetricsOf(result.total);
  metrics.insert(metrics.end(), {{"time", kSeconds, fabric::Seconds(result.end)},
                                 Whole("packet_hops", result.packet_hops),
                                 Whole("drops", result.drops.total()),
                                 Whole("buffer_drops", result.drops.buffer),
                                 Whole("headroom_drops", result.drops.headroom),
                                 Whole("oversize_drops", result.drops.oversize),
                                 Whole("fault_drops", result.drops.fault),
                                 Whole("pauses", result.pauses),
                                 Whole("ecn_marks", result.ecn_marks),
                                 Whole("max_queue", result.max_queue, kBytes),
                                 {"max_utilization", kShare, max_utilization},
                                 Whole("checked_bytes", result.checked_bytes, kBytes),
                                 Whole("wrong_bytes", result.wrong_bytes, kBytes),
                                 Whole("deadlock", result.deadlock.has_value(), kFlag)});
  for (size_t i = 0; i < roce::kCounterNames.size(); ++i) {
    const std::string name(roce::kCounterNames[i]);
    metrics.push_back(
        Whole(name, result.counters.values[i], name.ends_with("_bytes") ? kBytes : kCount));
  }
  return metrics;
}

StatusOr<Metric> FindMetric(const fabric::Result& result, const std::string& name) {
  Metrics metrics = MetricsOf(result);
  // Of thousands of workloads or links, a few stand for the rest in a suggestion.
  constexpr size_t kAlwaysCompared = 16;
  for (size_t i = 0; i < result.workloads.size(); ++i) {
    const std::string prefix = result.workloads[i].name + ".";
    if (i < kAlwaysCompared || name.starts_with(prefix)) {
      AddWithPrefix(prefix, MetricsOf(result.workloads[i]), metrics);
    }
  }
  for (size_t i = 0; name.starts_with("link.") && i < result.links.size(); ++i) {
    const fabric::LinkResult& link = result.links[i];
    const std::string prefix =
        StrCat("link.", result.nodes[link.from], ".", result.nodes[link.to], ".");
    if (i < kAlwaysCompared || name.starts_with(prefix)) {
      AddWithPrefix(prefix, MetricsOf(link), metrics);
    }
  }
  std::vector<std::string> names;
  for (const Metric& metric : metrics) {
    if (metric.name == name) return metric;
    names.push_back(metric.name);
  }
  return InvalidArgumentError(StrCat("unknown metric. Did you mean '",
                                     roce::NearestWord(name, names), "'? --json shows them all"));
}

std::string Format(double value, Unit unit) {
  if (std::isnan(value)) return "-";
  if (value == 0 && (unit == kBytes || unit == kRate || unit == kSeconds)) return "0";
  switch (unit) {
    case kCount:
      return value == std::floor(value) || value >= 100 ? WithCommas(value)
                                                        : roce::FormatNumber(value);
    case kBytes:
      return roce::FormatBytes(value);
    case kRate:
      return roce::FormatRate(value);
    case kSeconds:
      return roce::FormatDuration(std::chrono::duration<double>(value));
    case kShare:
      return absl::StrFormat("%.1f%%", 100 * value);
    case kRatio:
      return value <= 1 ? absl::StrFormat("%.3f", value) : roce::FormatNumber(value);
    case kFlag:
      break;
  }
  return value != 0 ? "true" : "false";
}

StatusOr<Bound> ParseBound(const Metric& metric, const std::string& text) {
  const std::string plain = absl::StrReplaceAll(
      absl::StripAsciiWhitespace(text),
      {{"≥", ">="}, {"≤", "<="}, {"±", "+-"}, {"+/-", "+-"}, {"==", "="}, {" to ", ".."}});
  absl::Status status;
  const auto read = [&](Unit unit, size_t from, size_t to = std::string::npos) {
    const std::string part(absl::StripAsciiWhitespace(plain.substr(from, to - from)));
    const StatusOr<double> value = ParseAs(unit, part);
    status.Update(value.status());
    // Or ">= 90" would be met by any rate at all.
    if (value.ok() && unit == kRate && roce::ParseNumber(part).ok() && *value > 0 && *value < 1e4) {
      status.Update(InvalidArgumentError(StrCat(part, " needs a unit, as in ", part, "G")));
    }
    return value.value_or(0);
  };
  Bound bound = {metric.name, text, -INFINITY, INFINITY};
  if (plain.starts_with(">=")) {
    bound.least = read(metric.unit, 2);
  } else if (plain.starts_with("<=")) {
    bound.most = read(metric.unit, 2);
  } else if (plain.starts_with('>')) {
    bound.least = std::nextafter(read(metric.unit, 1), INFINITY);
  } else if (plain.starts_with('<')) {
    bound.most = std::nextafter(read(metric.unit, 1), -INFINITY);
  } else if (const size_t dots = plain.find(".."); dots != std::string::npos) {
    bound.least = read(metric.unit, 0, dots);
    bound.most = read(metric.unit, dots + 2);
  } else if (const size_t sign = plain.find("+-"); sign != std::string::npos) {
    const double middle = read(metric.unit, 0, sign);
    const double margin = plain.ends_with('%') && metric.unit != kShare
                              ? middle * read(kShare, sign + 2)
                              : read(metric.unit, sign + 2);
    bound.least = middle - margin;
    bound.most = middle + margin;
  } else {
    bound.least = bound.most = read(metric.unit, plain.starts_with('=') ? 1 : 0);
  }
  if (!status.ok()) {
    return InvalidArgumentError(
        StrCat(status.message(), ". A bound is X, < X, <= X, > X, >= X, X..Y or X +- 1%"));
  }
  if (bound.least > bound.most) return InvalidArgumentError("the lower end comes first");
  return bound;
}

}  // namespace uroce::simulate
