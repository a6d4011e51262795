#include "tools/simulate/scenario_keys.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "roce/nearest_word.h"
#include "tools/report/parsed.h"

namespace uroce::simulate {
namespace {

namespace fabric = sim::fabric;
using absl::InvalidArgumentError;
using absl::StatusOr;
using absl::StrCat;
using enum Value::Kind;
using Words = std::vector<std::string>;

// Each of these reads one value, and says what is wrong with it but not where.

StatusOr<std::string> Text(const std::string& text) { return text; }
StatusOr<double> Number(const std::string& text) {
  return text.find_first_of("/%") == std::string::npos ? report::AsStatus(roce::ParseNumber(text))
                                                       : report::AsStatus(roce::ParseShare(text));
}
StatusOr<double> Share(const std::string& text) { return report::AsStatus(roce::ParseShare(text)); }
StatusOr<uint64_t> Bytes(const std::string& text) {
  return report::AsStatus(roce::ParseBytes(text));
}

StatusOr<uint32_t> Narrow(double value, const std::string& text) {
  if (value > UINT32_MAX) return InvalidArgumentError(StrCat(text, " is too large"));
  if (value != std::floor(value)) return InvalidArgumentError(StrCat(text, " is not whole"));
  return static_cast<uint32_t>(value);
}

StatusOr<uint32_t> Count(const std::string& text) {
  const StatusOr<double> number = report::AsStatus(roce::ParseNumber(text));
  return number.ok() ? Narrow(*number, text) : number.status();
}

StatusOr<uint32_t> Mtu(const std::string& text) {
  const StatusOr<uint64_t> bytes = report::AsStatus(roce::ParseBytes(text));
  return bytes.ok() ? Narrow(static_cast<double>(*bytes), text) : bytes.status();
}

StatusOr<uint64_t> Rate(const std::string& text) {
  const StatusOr<double> rate = report::AsStatus(roce::ParseRate(text));
  if (!rate.ok()) return rate.status();
  if (*rate > 0 && *rate < 1e4 && roce::ParseNumber(text).ok()) {
    return InvalidArgumentError(StrCat(text, " needs a unit, as in \"", text, "G\""));
  }
  return static_cast<uint64_t>(std::llround(*rate));
}

StatusOr<roce::Duration> Time(const std::string& text) {
  StatusOr<roce::Duration> time = report::AsStatus(roce::ParseDuration(text));
  if (!time.ok()) return time.status();
  constexpr auto kMost = std::chrono::duration_cast<std::chrono::seconds>(fabric::kMaxDuration);
  if (*time > kMost) return InvalidArgumentError(StrCat("a time is at most ", kMost.count(), " s"));
  return time;
}

StatusOr<bool> Flag(const std::string& text) {
  const std::string word = absl::AsciiStrToLower(text);
  if (word == "on" || word == "off") return word == "on";
  if (bool flag = false; absl::SimpleAtob(word, &flag)) return flag;
  return InvalidArgumentError(StrCat("'", text, "' is neither true nor false"));
}

std::string Suggest(const std::string& typed, const Words& words, const char* plural) {
  return StrCat("Did you mean '", roce::NearestWord(typed, words), "'? The ", plural, " are ",
                absl::StrJoin(words, ", "));
}

std::string HomeOf(const std::string& key);

// Reads one table, and keeps the first problem. What it is asked for are the keys that exist.
class Fields {
 public:
  Fields(const Value& table, std::string path, absl::Status& status)
      : table_(table), path_(std::move(path)), status_(status) {}

  const Words& keys() const { return keys_; }

  const Value* Find(const char* key) {
    keys_.emplace_back(key);
    return table_.Find(key);
  }

  void Fail(const Value& where, const std::string& key, const std::string& problem) {
    status_.Update(Refuse(where, path_ + key, problem));
  }

  template <typename T, typename Parsed>
  void Parse(const Value& value, const char* key, T& target,
             StatusOr<Parsed> (*parse)(const std::string&)) {
    if (value.kind != kText) return Fail(value, key, "give one value. Several go in [sweep]");
    const StatusOr<Parsed> parsed = parse(value.text);
    if (!parsed.ok()) return Fail(value, key, std::string(parsed.status().message()));
    target = static_cast<T>(*parsed);
  }

  template <typename T, typename Parsed>
  void Read(const char* key, T& target, StatusOr<Parsed> (*parse)(const std::string&)) {
    if (const Value* value = Find(key)) Parse(*value, key, target, parse);
  }

  template <typename T, typename Parsed>
  void Read(const char* key, std::optional<T>& target,
            StatusOr<Parsed> (*parse)(const std::string&)) {
    const Value* value = Find(key);
    if (value != nullptr && value->text != "none") Parse(*value, key, target.emplace(), parse);
  }

  // A list may also be one text, with `separators` between its items.
  template <typename T>
  void ReadList(const char* key, std::vector<T>& target, StatusOr<T> (*parse)(const std::string&),
                const char* separators = ",") {
    const Value* list = Find(key);
    if (list == nullptr) return;
    target.clear();
    for (const Value* item : list->AsList()) {
      if (item->kind != kText) return Fail(*item, key, "give a value, or a list of values");
      for (const absl::string_view part :
           absl::StrSplit(item->text, absl::ByAnyChar(separators), absl::SkipWhitespace())) {
        const Value one = {.place = item->place,
                           .text = std::string(absl::StripAsciiWhitespace(part))};
        Parse(one, key, target.emplace_back(), parse);
      }
    }
  }

  // `words` are in the order of the enumeration.
  template <typename Enum>
  void Choose(const char* key, Enum& target, const Words& words) {
    std::string typed = words[static_cast<size_t>(target)];
    Read(key, typed, Text);
    const std::string word =
        absl::StrReplaceAll(absl::AsciiStrToLower(typed), {{"_", "-"}, {" ", "-"}});
    const auto found = std::ranges::find(words, word);
    if (found == words.end()) {
      return Fail(*table_.Find(key), key,
                  StrCat("there is no '", typed, "'. ", Suggest(word, words, "choices")));
    }
    target = static_cast<Enum>(found - words.begin());
  }

  void Require(const Words& keys) {
    for (const std::string& key : keys) {
      if (table_.Find(key) == nullptr) Fail(table_, key, "it is missing");
    }
  }

  // Refuses keys that this kind would ignore, unless they were written for another kind.
  void OnlyFor(bool applies, const char* kinds, const Words& keys) {
    const Value* kind = table_.Find("kind");
    if (applies || (kind != nullptr && kind->overrides)) return;
    for (const std::string& key : keys) {
      if (const Value* value = table_.Find(key)) {
        Fail(*value, key, StrCat("it applies only where kind is ", kinds));
      }
    }
  }

  template <typename T>
  void Table(const char* key, T& target) {
    if (const Value* table = Find(key)) ReadTable(*table, key, target);
  }

  template <typename T>
  void Tables(const char* key, std::vector<T>& target) {
    const Value* list = Find(key);
    if (list == nullptr) return;
    for (const Value* table : list->AsList()) {
      const std::string name = list->kind == kList ? StrCat(key, "[", target.size(), "]") : key;
      if (status_.ok()) ReadTable(*table, name, target.emplace_back());
    }
  }

  // A mistyped key explains the other problems of its table, so it is told in their place.
  void RefuseUnknownKeys() {
    for (const Value& item : table_.items) {
      if (std::ranges::count(keys_, item.key) > 0) continue;
      const std::string home = HomeOf(item.key);
      status_ = Refuse(item, path_ + item.key,
                       StrCat("unknown key", home.empty() ? "" : " here: it goes ", home, ". ",
                              home.empty() ? Suggest(item.key, keys_, "keys here")
                                           : "The keys here are " + absl::StrJoin(keys_, ", ")));
      return;
    }
  }

 private:
  template <typename T>
  void ReadTable(const Value& table, const std::string& name, T& target) {
    if (!status_.ok()) return;
    if (table.kind != kTable) {
      return Fail(table, name, StrCat("give one table: a line [", name, "], and its keys below"));
    }
    Fields fields(table, name + ".", status_);
    ReadKeys(fields, target);
    fields.RefuseUnknownKeys();
  }

  const Value& table_;
  std::string path_;
  absl::Status& status_;
  Words keys_;
};

// The fault language has its own separators.
constexpr char kWhole[] = "\n";

void ReadKeys(Fields& fields, fabric::Topology& topology) {
  using enum fabric::TopologyKind;
  fields.Choose("kind", topology.kind, {"star", "dumbbell", "leaf-spine", "fat-tree", "explicit"});
  fields.Read("hosts", topology.hosts, Count);
  fields.Read("leaves", topology.leaves, Count);
  fields.Read("spines", topology.spines, Count);
  fields.Read("hosts_per_leaf", topology.hosts_per_leaf, Count);
  fields.Read("k", topology.k, Count);
  fields.ReadList("switches", topology.switches, Text);
  fields.Read("rate", topology.rate, Rate);
  fields.Read("fabric_rate", topology.fabric_rate, Rate);
  fields.Read("delay", topology.delay, Time);
  fields.Read("mtu", topology.mtu, Mtu);
  fields.ReadList("fault", topology.fault, Text, kWhole);
  const fabric::TopologyKind kind = topology.kind;
  fields.OnlyFor(kind == kStar || kind == kDumbbell, "star or dumbbell", {"hosts"});
  fields.OnlyFor(kind == kLeafSpine, "leaf-spine", {"leaves", "spines", "hosts_per_leaf"});
  fields.OnlyFor(kind == kFatTree, "fat-tree", {"k"});
  fields.OnlyFor(kind == kExplicit, "explicit", {"switches"});
}

void ReadKeys(Fields& fields, fabric::LinkSpec& link) {
  fields.Read("from", link.from, Text);
  fields.Read("to", link.to, Text);
  fields.Read("rate", link.rate, Rate);
  fields.Read("delay", link.delay, Time);
  fields.Read("mtu", link.mtu, Mtu);
  fields.ReadList("fault", link.fault, Text, kWhole);
  fields.Read("one_way", link.one_way, Flag);
  fields.Require({"from", "to"});
}

void ReadKeys(Fields& fields, fabric::Route& route) {
  fields.Read("at", route.at, Text);
  fields.ReadList("to", route.to, Text);
  fields.ReadList("via", route.via, Text);
  fields.Require({"at", "via"});
}

void ReadKeys(Fields& fields, fabric::SwitchConfig& config) {
  fields.Read("buffer", config.buffer, Bytes);
  fields.Read("alpha", config.alpha, Number);
  fields.Read("latency", config.latency, Time);
  fields.ReadList("strict", config.strict, Count);
  fields.Read("pfc", config.pfc, Flag);
  fields.ReadList("lossless", config.lossless, Count);
  fields.Read("pfc_alpha", config.pfc_alpha, Number);
  fields.Read("pfc_threshold", config.pfc_threshold, Bytes);
  fields.Read("headroom", config.headroom, Bytes);
  fields.Read("ecn", config.ecn, Flag);
  fields.Read("kmin", config.kmin, Bytes);
  fields.Read("kmax", config.kmax, Bytes);
  fields.Read("pmax", config.pmax, Share);
  fields.Choose("balancing", config.balancing, {"ecmp", "flowlet", "spray"});
  fields.Read("flowlet_gap", config.flowlet_gap, Time);
}

void ReadKeys(Fields& fields, fabric::NicConfig& nic) {
  fields.Read("mtu", nic.mtu, Mtu);
  fields.Read("timeout", nic.timeout, Count);
  fields.Read("retry_count", nic.retry_count, Count);
  fields.Read("window", nic.window, Count);
  fields.Choose("congestion", nic.congestion, {"none", "dcqcn"});
  fields.Read("cnp_interval", nic.cnp_interval, Time);
  fields.Choose("connect", nic.connect, {"manual", "cm"});
  fields.Read("negotiate_mtu", nic.negotiate_mtu, Flag);
  fields.Read("check_data", nic.check_data, Flag);
}

void ReadKeys(Fields& fields, roce::DcqcnParameters& dcqcn) {
  fields.Read("gain", dcqcn.gain, Share);
  fields.Read("alpha_period", dcqcn.alpha_period, Time);
  fields.Read("increase_period", dcqcn.increase_period, Time);
  fields.Read("increase_bytes", dcqcn.increase_bytes, Bytes);
  fields.Read("fast_recovery_steps", dcqcn.fast_recovery_steps, Count);
  fields.Read("additive_step", dcqcn.additive_step, Rate);
  fields.Read("hyper_step", dcqcn.hyper_step, Rate);
  fields.Read("min_rate", dcqcn.min_rate, Rate);
}

void ReadSizes(Fields& fields, std::vector<fabric::SizePoint>& sizes) {
  const Value* list = fields.Find("sizes");
  if (list == nullptr) return;
  for (const Value* pair : list->AsList()) {
    if (pair->kind != kList || pair->items.size() != 2) {
      return fields.Fail(*pair, "sizes", R"(give pairs, as in [["10KB", 0.5], ["1MB", 1]])");
    }
    fabric::SizePoint& point = sizes.emplace_back();
    fields.Parse(pair->items[0], "sizes", point.size, Bytes);
    fields.Parse(pair->items[1], "sizes", point.share, Share);
  }
}

void ReadKeys(Fields& fields, fabric::Workload& workload) {
  fields.Choose("kind", workload.kind,
                {"flow", "incast", "permutation", "all-to-all", "ring-allreduce", "poisson"});
  fields.Read("name", workload.name, Text);
  fields.ReadList("from", workload.from, Text);
  fields.ReadList("to", workload.to, Text);
  fields.Read("size", workload.size, Bytes);
  fields.Read("message", workload.message, Bytes);
  fields.Choose("operation", workload.operation, {"write", "read"});
  fields.Read("qps", workload.qps, Count);
  fields.Read("priority", workload.priority, Count);
  fields.Read("start", workload.start, Time);
  fields.Read("stagger", workload.stagger, Time);
  fields.Read("load", workload.load, Number);
  fields.Read("flows", workload.flows, Count);
  ReadSizes(fields, workload.sizes);
  fields.OnlyFor(workload.kind == fabric::WorkloadKind::kPoisson, "poisson",
                 {"load", "flows", "sizes"});
}

void ReadKeys(Fields& fields, fabric::Scenario& scenario) {
  for (const char* key : {"description", "seed", "expect", "sweep", "case"}) fields.Find(key);
  fields.Read("duration", scenario.duration, Time);
  fields.Read("warmup", scenario.warmup, Time);
  fields.Table("topology", scenario.topology);
  fields.Tables("link", scenario.links);
  fields.Tables("route", scenario.routes);
  fields.Table("switch", scenario.switches);
  fields.Table("nic", scenario.nic);
  fields.Table("dcqcn", scenario.dcqcn);
  fields.Tables("workload", scenario.workloads);
}

template <typename T>
bool HasKey(const std::string& key) {
  const Value empty = {.kind = kTable};
  absl::Status ignored;
  Fields fields(empty, "", ignored);
  T target;
  ReadKeys(fields, target);
  return std::ranges::count(fields.keys(), key) > 0;
}

// Where a key belongs that stands in the wrong table, or nothing.
std::string HomeOf(const std::string& key) {
  if (HasKey<fabric::Scenario>(key)) return "at the top, before any [table]";
  if (HasKey<fabric::Topology>(key)) return "in [topology]";
  if (HasKey<fabric::SwitchConfig>(key)) return "in [switch]";
  if (HasKey<fabric::NicConfig>(key)) return "in [nic]";
  if (HasKey<roce::DcqcnParameters>(key)) return "in [dcqcn]";
  return HasKey<fabric::Workload>(key) ? "in [[workload]]" : "";
}

}  // namespace

StatusOr<fabric::Scenario> ScenarioOf(const Value& root) {
  absl::Status status;
  fabric::Scenario scenario;
  Fields fields(root, "", status);
  ReadKeys(fields, scenario);
  fields.RefuseUnknownKeys();
  if (!status.ok()) return status;
  if (const std::optional<fabric::Problem> problem = fabric::Validate(scenario)) {
    return Refuse(Locate(root, problem->key), problem->key, problem->message);
  }
  return scenario;
}

}  // namespace uroce::simulate
