#include "tools/simulate/document.h"

#include <charconv>
#include <span>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "tools/report/text.h"
#include "tools/report/toml_file.h"

namespace uroce::simulate {
namespace {

using absl::StrCat;
using enum Value::Kind;
using Steps = std::span<const std::string>;

constexpr size_t kMaxFileBytes = 16 << 20;
constexpr size_t kMaxKeySteps = 8;
constexpr size_t kMaxDepth = 16;
constexpr size_t kMaxKeyBytes = 512;

std::string TextOf(const toml::node& node) {
  if (node.is_string()) return node.as_string()->get();
  if (node.is_boolean()) return node.as_boolean()->get() ? "true" : "false";
  if (node.is_integer()) return StrCat(node.as_integer()->get());
  if (!node.is_floating_point()) return "a date or time of day";
  char digits[32];
  return {digits, std::to_chars(digits, std::end(digits), node.as_floating_point()->get()).ptr};
}

// Returns the first node past either limit. Dotted keys in nested tables can go thousands deep,
// while all that reads a Value recurses, and Flatten() copies a table's key for each of its
// entries.
const toml::node* FindTooDeep(const toml::node& node, size_t depth = 0, size_t key_bytes = 0) {
  if (depth > kMaxDepth || key_bytes > kMaxKeyBytes) return &node;
  if (const toml::array* list = node.as_array()) {
    for (const toml::node& item : *list) {
      if (const toml::node* found = FindTooDeep(item, depth + 1, key_bytes)) return found;
    }
  } else if (const toml::table* table = node.as_table()) {
    for (const auto& [key, item] : *table) {
      const toml::node* found = FindTooDeep(item, depth + 1, key_bytes + key.length());
      if (found != nullptr) return found;
    }
  }
  return nullptr;
}

std::string PlaceOf(const toml::node& node, const std::string& origin, bool has_lines) {
  return has_lines ? StrCat(origin, ":", node.source().begin.line) : origin;
}

Value Convert(const toml::node& node, const std::string& origin, bool has_lines) {
  Value value = {.place = PlaceOf(node, origin, has_lines)};
  if (const toml::array* list = node.as_array()) {
    value.kind = kList;
    for (const toml::node& item : *list) value.items.push_back(Convert(item, origin, has_lines));
  } else if (const toml::table* table = node.as_table()) {
    value.kind = kTable;
    std::vector<const toml::key*> keys;
    for (const auto& [key, item] : *table) keys.push_back(&key);
    std::ranges::stable_sort(keys, [](const toml::key* a, const toml::key* b) {
      return a->source().begin < b->source().begin;
    });
    for (const toml::key* key : keys) {
      value.items.push_back(Convert(*table->get(key->str()), origin, has_lines));
      value.items.back().key = key->str();
    }
  } else {
    value.text = TextOf(node);
  }
  return value;
}

absl::StatusOr<Value> ValueOf(const toml::node& node, const std::string& origin, bool has_lines) {
  if (const toml::node* deep = FindTooDeep(node)) {
    return absl::InvalidArgumentError(
        StrCat(PlaceOf(*deep, origin, has_lines), ": tables and lists nest at most ", kMaxDepth,
               " deep, under keys of at most ", kMaxKeyBytes, " bytes in all"));
  }
  return Convert(node, origin, has_lines);
}

// "workload[1].size" gives "workload", "[1]" and "size".
std::vector<std::string> StepsOf(const std::string& key) {
  std::vector<std::string> steps(1);
  for (const char c : key) {
    if (c == '.' || c == '[') steps.emplace_back();
    if (c != '.') steps.back() += c;
  }
  return steps;
}

std::optional<size_t> IndexOf(const std::string& step) {
  size_t index = 0;
  if (step.starts_with('[') && step.ends_with(']') &&
      absl::SimpleAtoi(step.substr(1, step.size() - 2), &index)) {
    return index;
  }
  return std::nullopt;
}

bool IsNamed(const Value& table, const std::string& name) {
  const Value* given = table.Find("name");
  if (given == nullptr) given = table.Find("kind");
  return given != nullptr && given->text == name;
}

// Returns what is wrong, or nothing.
std::string AssignAt(Value& node, Steps steps, const Value& value) {
  if (steps.empty()) {
    const std::string key = node.key;
    node = value;
    node.key = key;
    node.overrides = true;
    return "";
  }
  if (node.kind == kText) return StrCat(node.key, " is not a table");
  const std::span<Value> tables = node.kind == kList ? node.items : std::span(&node, 1);
  if (const std::optional<size_t> index = IndexOf(steps[0])) {
    if (*index < tables.size()) return AssignAt(tables[*index], steps.subspan(1), value);
    return StrCat("the scenario has ", report::Count(tables.size(), node.key), ", counted from 0");
  }
  if (steps.size() > 1 && (node.kind == kList || node.key == "workload")) {
    const auto named =
        std::ranges::find_if(tables, [&](const Value& table) { return IsNamed(table, steps[0]); });
    if (named == tables.end()) return StrCat("no ", node.key, " has the name '", steps[0], "'");
    return AssignAt(*named, steps.subspan(1), value);
  }
  if (node.kind == kList) {
    std::string problem = tables.empty() ? StrCat("the scenario has no ", node.key) : "";
    for (Value& table : tables) {
      if (problem.empty()) problem = AssignAt(table, steps, value);
    }
    return problem;
  }
  Value* child = node.Find(steps[0]);
  if (child == nullptr) child = &node.items.emplace_back(Value{kTable, steps[0], value.place});
  return AssignAt(*child, steps.subspan(1), value);
}

}  // namespace

const Value* Value::Find(std::string_view name) const {
  const auto found = std::ranges::find(items, name, &Value::key);
  return found == items.end() ? nullptr : &*found;
}

Value* Value::Find(std::string_view name) {
  return const_cast<Value*>(std::as_const(*this).Find(name));
}

Value Value::Take(std::string_view name) {
  const auto found = std::ranges::find(items, name, &Value::key);
  if (found == items.end()) return {.kind = kTable};
  Value taken = std::move(*found);
  items.erase(found);
  return taken;
}

std::vector<const Value*> Value::AsList() const {
  if (kind != kList) return {this};
  std::vector<const Value*> list;
  for (const Value& item : items) list.push_back(&item);
  return list;
}

std::string Value::ToString() const {
  if (kind == kText) return text;
  const std::string inside = absl::StrJoin(items, ", ", [](std::string* out, const Value& item) {
    absl::StrAppend(out, item.key, item.key.empty() ? "" : " = ", item.ToString());
  });
  return kind == kList ? StrCat("[", inside, "]") : StrCat("{", inside, "}");
}

size_t Value::Bytes() const {
  size_t bytes = key.size() + text.size() + 1;
  for (const Value& item : items) bytes += item.Bytes();
  return bytes;
}

absl::Status Refuse(const Value& where, const std::string& key, const std::string& problem) {
  return absl::InvalidArgumentError(StrCat(where.place, ": ", key, ": ", problem));
}

absl::StatusOr<Value> ReadDocument(const std::string& path) {
  const absl::StatusOr<toml::table> table = report::ReadTomlFile(path, kMaxFileBytes);
  if (!table.ok()) return table.status();
  absl::StatusOr<Value> root = ValueOf(*table, path, true);
  if (root.ok()) root->place = path;
  return root;
}

absl::StatusOr<Value> ParseValue(const std::string& text, const std::string& option) {
  if (text.find_first_of("[{\"'") != 0) return Value{.place = option, .text = text};
  const absl::StatusOr<toml::table> table = report::ParseToml("value = " + text, option);
  if (!table.ok()) return table.status();
  return ValueOf(*table->get("value"), option, false);
}

std::vector<Value> Flatten(const Value& table) {
  std::vector<Value> leaves;
  for (const Value& item : table.items) {
    if (item.kind != kTable) {
      leaves.push_back(item);
      continue;
    }
    for (Value& leaf : Flatten(item)) {
      leaf.key = StrCat(item.key, ".", leaf.key);
      leaves.push_back(std::move(leaf));
    }
  }
  return leaves;
}

absl::Status Assign(Value& root, const Value& value) {
  const std::vector<std::string> steps = StepsOf(value.key);
  const bool is_key = steps.size() <= kMaxKeySteps && std::ranges::count(steps, "") == 0;
  const std::string problem =
      is_key ? AssignAt(root, steps, value) : "this is not a key, such as switch.pfc";
  return problem.empty() ? absl::OkStatus() : Refuse(value, value.key, problem);
}

const Value& Locate(const Value& root, const std::string& key) {
  const Value* node = &root;
  for (const std::string& step : StepsOf(key)) {
    if (const std::optional<size_t> index = IndexOf(step)) {
      if (node->kind == kList && *index < node->items.size()) node = &node->items[*index];
    } else if (const Value* child = node->Find(step)) {
      node = child;
    } else {
      break;
    }
  }
  return *node;
}

}  // namespace uroce::simulate
