#include "tools/replay/setup.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "roce/memory/key_table.h"
#include "tools/report/toml_fields.h"

namespace uroce::replay {
namespace {

using absl::StrCat;

constexpr size_t kMaxSetupBytes = 1 << 20;

class Fields : public report::TomlFields {
 public:
  using TomlFields::TomlFields;

  uint32_t Access() {
    constexpr char kCure[] = R"(give a list of "read", "write", "atomic" and "flush")";
    const toml::node* node = table_.get("access");
    if (node == nullptr) return roce::kRemoteAccess;
    if (!node->is_array()) {
      Refuse(*node, "access", kCure);
      return 0;
    }
    uint32_t access = 0;
    for (const toml::node& word : *node->as_array()) {
      const uint32_t right = RightNamed(word.value_or(std::string()));
      if (right == 0) Refuse(word, "access", kCure);
      access |= right;
    }
    return access;
  }

  Setup::End End(const char* key) {
    const toml::node& node = Need(key);
    if (!node.is_table()) {
      Refuse(node, key, R"(give a table such as { host = "10.0.0.1", qp = 17 })");
      return {};
    }
    Fields end(*node.as_table(), path_, status_, {"host", "qp"});
    return {end.Host(), static_cast<uint32_t>(end.Number("qp", roce::kLow24Bits))};
  }

  std::vector<const toml::table*> Tables(const char* key) {
    std::vector<const toml::table*> tables;
    const toml::node* node = table_.get(key);
    if (node == nullptr || (node->is_array() && node->as_array()->empty())) return tables;
    if (!node->is_array_of_tables()) {
      Refuse(*node, key, StrCat("start each one with [[", key, "]]"));
      return tables;
    }
    for (const toml::node& element : *node->as_array()) tables.push_back(element.as_table());
    return tables;
  }

 private:
  static uint32_t RightNamed(const std::string& name) {
    if (name == "read") return roce::kRemoteRead;
    if (name == "write") return roce::kRemoteWrite;
    if (name == "atomic") return roce::kRemoteAtomic;
    return name == "flush" ? uint32_t{roce::kRemoteFlush} : 0;
  }
};

void AddConnection(const toml::table& table, const std::string& path, absl::Status& status,
                   Setup& setup) {
  Fields fields(table, path, status, {"a", "b", "mtu"});
  const Setup::Connection added = {
      {fields.End("a"), fields.End("b")}, fields.Mtu(), fields.origin()};
  for (const Setup::Connection& other : setup.connections) {
    if (std::ranges::find_first_of(added.ends, other.ends) == added.ends.end()) continue;
    fields.Refuse(table, "connection", "one of its QPs is already connected at " + other.origin);
    break;
  }
  setup.connections.push_back(added);
}

void AddRegion(const toml::table& table, const std::string& path, absl::Status& status,
               Setup& setup) {
  Fields fields(table, path, status, {"host", "rkey", "address", "length", "access"});
  Setup::Region added = {.host = fields.Host(),
                         .rkey = static_cast<uint32_t>(fields.Number("rkey", UINT32_MAX)),
                         .address = fields.Number("address", UINT64_MAX),
                         .access = fields.Access(),
                         .origin = fields.origin()};
  added.length = fields.Number("length", UINT64_MAX - added.address);
  for (const Setup::Region& other : setup.regions) {
    if (other.rkey != added.rkey || other.host != added.host) continue;
    fields.Refuse(table, "rkey", "that host already has this key at " + other.origin);
    break;
  }
  setup.regions.push_back(added);
}

absl::StatusOr<Setup> SetupOf(const toml::table& root, const std::string& path) {
  absl::Status status;
  Fields fields(root, path, status, {"mtu", "connection", "mr"});
  Setup setup = {.mtu = fields.Mtu()};
  for (const toml::table* table : fields.Tables("connection")) {
    if (status.ok()) AddConnection(*table, path, status, setup);
  }
  for (const toml::table* table : fields.Tables("mr")) {
    if (status.ok()) AddRegion(*table, path, status, setup);
  }
  if (!status.ok()) return status;
  return setup;
}

}  // namespace

absl::StatusOr<Setup> ReadSetup(const std::string& path) {
  const absl::StatusOr<toml::table> root = report::ReadTomlFile(path, kMaxSetupBytes);
  return root.ok() ? SetupOf(*root, path) : root.status();
}

}  // namespace uroce::replay
