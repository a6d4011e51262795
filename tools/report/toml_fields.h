#pragma once

#include <charconv>

#include "absl/strings/str_join.h"
#include "roce/wire/address.h"
#include "roce/wire/mtu.h"
#include "tools/report/toml_file.h"

namespace uroce::report {

// Reads the values of one table, and keeps the first problem.
class TomlFields {
 public:
  TomlFields(const toml::table& table, const std::string& path, absl::Status& status,
             const std::vector<const char*>& keys)
      : table_(table), path_(path), status_(status) {
    for (const auto& [key, node] : table) {
      if (std::ranges::count(keys, key.str()) > 0) continue;
      Refuse(node, std::string(key.str()), "unknown key: here go " + absl::StrJoin(keys, ", "));
    }
  }

  std::string origin() const { return absl::StrCat(path_, ":", table_.source().begin.line); }

  void Refuse(const toml::node& where, const std::string& key, const std::string& problem) {
    status_.Update(absl::InvalidArgumentError(
        absl::StrCat(path_, ":", where.source().begin.line, ": ", key, ": ", problem)));
  }

  // TOML's integers end at 2^63 - 1, so a hexadecimal one may also stand in quotes.
  uint64_t Number(const char* key, uint64_t most) {
    const toml::node& node = Need(key);
    uint64_t value = node.is_integer() ? node.as_integer()->get() : 0;
    bool sound = node.is_integer() && node.as_integer()->get() >= 0;
    if (const std::string text = node.value_or(std::string()); text.starts_with("0x")) {
      const char* end = text.data() + text.size();
      const std::from_chars_result parsed = std::from_chars(text.data() + 2, end, value, 16);
      sound = parsed.ec == std::errc() && parsed.ptr == end;
    }
    if (!sound || value > most) {
      Refuse(node, key, absl::StrCat("give a whole number from 0 to 0x", absl::Hex(most)));
    }
    return value;
  }

  uint32_t Mtu() {
    const toml::node* node = table_.get("mtu");
    if (node == nullptr) return 0;
    const uint32_t mtu = node->is_integer() ? node->value_or(0U) : 0;
    if (mtu == 0 || roce::PathMtuFromCode(roce::CodeOfPathMtu(mtu)) != mtu) {
      Refuse(*node, "mtu", "give the path MTU: 256, 512, 1024, 2048 or 4096, without quotes");
    }
    return mtu;
  }

  roce::Gid Host(const char* key = "host") {
    const toml::node& node = Need(key);
    const std::optional<roce::Gid> host = roce::Gid::Parse(node.value_or(std::string()));
    if (!host) Refuse(node, key, "give an IPv4 or IPv6 address in quotes");
    return host.value_or(roce::Gid());
  }

 protected:
  const toml::node& Need(const char* key) {
    if (const toml::node* node = table_.get(key)) return *node;
    Refuse(table_, key, "it is missing from this table");
    return table_;
  }

  const toml::table& table_;
  const std::string& path_;
  absl::Status& status_;
};

}  // namespace uroce::report
