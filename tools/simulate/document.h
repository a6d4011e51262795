#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace uroce::simulate {

// A value of a scenario file or of the command line. Unlike the TOML parser's, it can be copied
// and changed and still knows where it was written.
struct Value {
  enum class Kind : uint8_t { kText, kList, kTable };

  Kind kind = Kind::kText;
  std::string key;    // In its table.
  std::string place;  // Such as "incast.toml:7" or "--set".
  std::string text;   // Numbers and flags are text too.
  std::vector<Value> items;
  bool overrides = false;  // A case, a sweep or an option put it here.

  const Value* Find(std::string_view name) const;
  Value* Find(std::string_view name);
  // Removes a table's entry and returns it, or an empty table.
  Value Take(std::string_view name);
  // A list's items, or else the value itself.
  std::vector<const Value*> AsList() const;
  std::string ToString() const;
  // About what it takes to write it down.
  size_t Bytes() const;
};

absl::Status Refuse(const Value& where, const std::string& key, const std::string& problem);

// A table, with its entries in the order of the file.
absl::StatusOr<Value> ReadDocument(const std::string& path);

// A value of an option. It is TOML if it starts with a bracket or a quote, and otherwise text.
absl::StatusOr<Value> ParseValue(const std::string& text, const std::string& option);

// What a table and the tables in it hold, under dotted keys.
std::vector<Value> Flatten(const Value& table);

// Puts `value` at its dotted key. In a list of tables, `workload[1].size` and `workload.NAME.size`
// pick one table, and `workload.size` all.
absl::Status Assign(Value& root, const Value& value);

// The value at a key such as "workload[0].from" or, if that is absent, the table around it.
const Value& Locate(const Value& root, const std::string& key);

}  // namespace uroce::simulate
