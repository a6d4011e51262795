#include "tools/simulate/study.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "roce/nearest_word.h"
#include "sim/fabric/simulate.h"
#include "tools/simulate/document.h"
#include "tools/simulate/scenario_keys.h"

namespace uroce::simulate {
namespace {

using absl::Status;
using absl::StatusOr;
using absl::StrCat;
using enum Value::Kind;
using Values = std::vector<Value>;

// Each variant holds its own copy of the file's links, routes and workloads.
constexpr size_t kMaxTablesInAll = 1'000'000;
constexpr size_t kMaxBytesInAll = 128 << 20;
// Each of these is searched for among the others.
constexpr size_t kMaxSweptKeys = 64;
constexpr size_t kMaxChanges = 4096;

// A scenario file with the command line's changes, before it is multiplied out.
struct Plan {
  Value base;
  Values cases;  // Tables, keyed by their names.
  Values axes;   // Lists, under dotted keys.
  Values sets;
  Value seeds = {.text = "1"};
};

void Replace(Values& values, const Value& value) {
  const auto old = std::ranges::find(values, value.key, &Value::key);
  (old == values.end() ? values.emplace_back() : *old) = value;
}

// A list as it is, or else the parts of a text between commas, with "1..4" written out.
StatusOr<Value> ExpandList(const Value& value) {
  Value list = {kList, value.key, value.place};
  if (value.kind != kText) list.items = value.items;
  for (const absl::string_view part : absl::StrSplit(value.text, ',', absl::SkipWhitespace())) {
    const std::pair<std::string, std::string> ends = absl::StrSplit(part, absl::MaxSplits("..", 1));
    uint64_t first = 0;
    uint64_t last = 0;
    if (!absl::SimpleAtoi(ends.first, &first) || !absl::SimpleAtoi(ends.second, &last)) {
      list.items.push_back({kText, "", value.place, std::string(absl::StripAsciiWhitespace(part))});
      continue;
    }
    if (last < first) return Refuse(value, value.key, "the lower end of a range comes first");
    if (last - first >= kMaxRuns || list.items.size() > kMaxRuns) {
      return Refuse(value, value.key, StrCat("a sweep has at most ", kMaxRuns, " runs"));
    }
    for (uint64_t i = 0; i <= last - first; ++i) {
      list.items.push_back({kText, "", value.place, StrCat(first + i)});
    }
  }
  if (list.items.empty()) return Refuse(value, value.key, "give at least one value");
  return list;
}

Status AddAxis(const Value& value, Plan& plan) {
  if (value.key == "seed") {
    plan.seeds = value;
    return absl::OkStatus();
  }
  if (plan.axes.size() == kMaxSweptKeys &&
      std::ranges::count(plan.axes, value.key, &Value::key) == 0) {
    return Refuse(value, value.key, StrCat("a sweep has at most ", kMaxSweptKeys, " keys"));
  }
  const StatusOr<Value> list = ExpandList(value);
  if (list.ok()) Replace(plan.axes, *list);
  return list.status();
}

StatusOr<Value> ParseAssignment(const std::string& text, const std::string& option) {
  const size_t sign = text.find('=');
  if (sign == std::string::npos) {
    return absl::InvalidArgumentError(
        StrCat(option, " ", text, ": give KEY=VALUE, as in switch.pfc=false"));
  }
  StatusOr<Value> value =
      ParseValue(std::string(absl::StripAsciiWhitespace(text.substr(sign + 1))), option);
  if (value.ok()) value->key = std::string(absl::StripAsciiWhitespace(text.substr(0, sign)));
  return value;
}

Status AddOverrides(const Overrides& overrides, Plan& plan) {
  for (const std::string& text : overrides.sets) {
    const StatusOr<Value> value = ParseAssignment(text, "--set");
    if (!value.ok()) return value.status();
    std::erase_if(plan.axes, [&](const Value& axis) { return axis.key == value->key; });
    (value->key == "seed" ? plan.seeds : plan.sets.emplace_back()) = *value;
  }
  for (const std::string& text : overrides.sweeps) {
    const StatusOr<Value> value = ParseAssignment(text, "--sweep");
    if (!value.ok()) return value.status();
    if (std::ranges::count(plan.sets, value->key, &Value::key) > 0) {
      return Refuse(*value, value->key, "--set gives it too: keep one");
    }
    if (Status status = AddAxis(*value, plan); !status.ok()) return status;
  }
  if (!overrides.seeds.empty()) plan.seeds = {kText, "seed", "--seed", overrides.seeds};
  return absl::OkStatus();
}

Status AddCases(const Value& cases, const std::vector<std::string>& wanted, Plan& plan) {
  std::vector<std::string> names;
  if (cases.AsList().size() > kMaxVariants) {
    return Refuse(cases, "case", StrCat("a file has at most ", kMaxVariants, " cases"));
  }
  for (const Value* given : cases.key.empty() ? std::vector<const Value*>() : cases.AsList()) {
    if (given->kind != kTable) return Refuse(*given, "case", "start each one with [[case]]");
    Value table = *given;
    table.key = table.Take("name").text;
    if (table.key.empty()) return Refuse(table, "case.name", "each case needs a name");
    if (std::ranges::count(names, table.key) > 0) {
      return Refuse(table, "case.name", StrCat("two cases have the name '", table.key, "'"));
    }
    names.push_back(table.key);
    if (wanted.empty() || std::ranges::count(wanted, table.key) > 0) plan.cases.push_back(table);
  }
  for (const std::string& name : wanted) {
    if (std::ranges::count(names, name) > 0) continue;
    return Refuse({.place = "--case"}, name,
                  names.empty() ? "the scenario has no [[case]]"
                                : StrCat("there is no such case. Did you mean '",
                                         roce::NearestWord(name, names), "'?"));
  }
  if (plan.cases.empty()) plan.cases.push_back({.kind = kTable});
  return absl::OkStatus();
}

StatusOr<Plan> PlanOf(Value root, const Overrides& overrides) {
  Plan plan;
  if (root.Find("seed") != nullptr) plan.seeds = root.Take("seed");
  const Value sweep = root.Take("sweep");
  if (sweep.kind != kTable) return Refuse(sweep, "sweep", "give one table, [sweep]");
  Status status;
  for (const Value& axis : Flatten(sweep)) status.Update(AddAxis(axis, plan));
  status.Update(AddCases(root.Take("case"), overrides.cases, plan));
  status.Update(AddOverrides(overrides, plan));
  if (!status.ok()) return status;
  plan.base = std::move(root);
  return plan;
}

StatusOr<std::vector<uint64_t>> SeedsOf(const Value& value) {
  const StatusOr<Value> list = ExpandList(value);
  if (!list.ok()) return list.status();
  std::vector<uint64_t> seeds;
  for (const Value& item : list->items) {
    if (!absl::SimpleAtoi(item.text, &seeds.emplace_back())) {
      return Refuse(item, "seed", "give a whole number, a list, or a range such as 1..8");
    }
  }
  return seeds;
}

StatusOr<std::vector<Bound>> BoundsOf(const Values& given, const sim::fabric::Scenario& scenario) {
  std::vector<Bound> bounds;
  if (given.empty()) return bounds;
  const sim::fabric::Result outline = sim::fabric::Outline(scenario);
  for (const Value& value : given) {
    const StatusOr<Metric> metric = FindMetric(outline, value.key);
    if (metric.ok() && value.text == "none") continue;
    const StatusOr<Bound> bound =
        metric.ok() ? ParseBound(*metric, value.ToString()) : metric.status();
    if (!bound.ok()) {
      return Refuse(value, "expect." + value.key, std::string(bound.status().message()));
    }
    bounds.push_back(*bound);
  }
  return bounds;
}

Status Complete(Variant& variant, Value root, const Values& changes, bool no_expect) {
  constexpr std::string_view kExpect = "expect.";
  const Value expect = root.Take("expect");
  if (expect.kind != kTable) return Refuse(expect, "expect", "give one table, [expect]");
  Values bounds = Flatten(expect);
  for (Value change : changes) {
    const std::string first = change.key.substr(0, change.key.find_first_of(".["));
    if (bounds.size() > kMaxBounds) break;
    if (change.key.starts_with(kExpect)) {
      change.key.erase(0, kExpect.size());
      Replace(bounds, change);
    } else if (first == "seed" || first == "sweep" || first == "case" || first == "expect" ||
               first == "description") {
      return Refuse(change, change.key, "it holds for the whole file, and cannot be changed here");
    } else if (Status status = Assign(root, change); !status.ok()) {
      return status;
    }
  }
  if (bounds.size() > kMaxBounds) {
    return Refuse(bounds.back(), "expect", StrCat("a run has at most ", kMaxBounds, " bounds"));
  }
  StatusOr<sim::fabric::Scenario> scenario = ScenarioOf(root);
  if (!scenario.ok()) return scenario.status();
  variant.scenario = *std::move(scenario);
  const StatusOr<std::vector<Bound>> parsed =
      BoundsOf(no_expect ? Values() : bounds, variant.scenario);
  if (parsed.ok()) variant.bounds = *parsed;
  return parsed.status();
}

// `index` counts the combinations of the axes' values, with the last axis changing fastest.
StatusOr<Variant> VariantOf(const Plan& plan, const Value& chosen_case, size_t index,
                            size_t combinations, bool no_expect) {
  Variant variant = {.case_name = chosen_case.key};
  Values changes = Flatten(chosen_case);
  if (changes.size() > kMaxChanges) {
    return Refuse(chosen_case, "case", StrCat("a case has at most ", kMaxChanges, " keys"));
  }
  changes.insert(changes.end(), plan.sets.begin(), plan.sets.end());
  for (const Value& axis : plan.axes) {
    combinations /= axis.items.size();
    changes.push_back(axis.items[index / combinations % axis.items.size()]);
    changes.back().key = axis.key;
    variant.settings.emplace_back(axis.key, changes.back().ToString());
  }
  const Status status = Complete(variant, plan.base, changes, no_expect);
  if (status.ok()) return variant;
  const std::string label = variant.Label();
  if (label.empty()) return status;
  return absl::InvalidArgumentError(StrCat(status.message(), " (in the run ", label, ")"));
}

}  // namespace

std::string Variant::Label() const {
  return StrCat(case_name, case_name.empty() || settings.empty() ? "" : ", ",
                absl::StrJoin(settings, ", ", absl::PairFormatter("=")));
}

StatusOr<Study> ReadStudy(const std::string& path, const Overrides& overrides) {
  StatusOr<Value> root = ReadDocument(path);
  if (!root.ok()) return root.status();
  Study study = {.name = path, .changes = overrides.sets};
  if (root->Find("description") != nullptr)
    study.description = root->Take("description").ToString();
  if (overrides.needs_no_workload && root->Find("workload") == nullptr) {
    root->items.push_back({kTable, "workload", path, "", {{kText, "size", path, "1"}}});
  }
  const StatusOr<Plan> plan = PlanOf(*std::move(root), overrides);
  if (!plan.ok()) return plan.status();
  const StatusOr<std::vector<uint64_t>> seeds = SeedsOf(plan->seeds);
  if (!seeds.ok()) return seeds.status();
  study.seeds = *seeds;

  size_t combinations = 1;
  for (const Value& axis : plan->axes) {
    combinations *= axis.items.size();
    if (combinations * plan->cases.size() > kMaxVariants) {
      return Refuse(axis, axis.key,
                    StrCat("a sweep has at most ", kMaxVariants, " combinations of values"));
    }
  }
  const size_t variants = combinations * plan->cases.size();
  if (variants * seeds->size() > kMaxRuns) {
    return Refuse(plan->seeds, "seed", StrCat("a sweep has at most ", kMaxRuns, " runs"));
  }
  size_t tables = 0;
  for (const Value& item : plan->base.items) tables += item.AsList().size();
  if (tables * variants > kMaxTablesInAll) {
    return Refuse(plan->base, "sweep",
                  StrCat("the file's tables times its combinations are at most ", kMaxTablesInAll));
  }
  size_t bytes = plan->base.Bytes() * variants;
  for (const Value& one : plan->cases) bytes += one.Bytes() * combinations;
  for (const Value& axis : plan->axes) bytes += axis.Bytes() * (variants / axis.items.size());
  if (bytes > kMaxBytesInAll) {
    return Refuse(plan->base, "sweep",
                  StrCat("the file's keys and values times its combinations are at most ",
                         kMaxBytesInAll >> 20, " MiB"));
  }
  for (size_t i = 0; i < variants; ++i) {
    StatusOr<Variant> variant = VariantOf(*plan, plan->cases[i / combinations], i % combinations,
                                          combinations, overrides.no_expect);
    if (!variant.ok()) return variant.status();
    study.variants.push_back(*std::move(variant));
  }
  return study;
}

}  // namespace uroce::simulate
