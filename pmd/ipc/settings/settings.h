#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "pmd/ipc/settings/hosts.h"
#include "pmd/ipc/settings/profile.h"

namespace uroce::pmd {

// The options that an engine runs with. What is empty, false or unset was not given.
struct Settings {
  std::string name;
  std::vector<std::string> iface;
  std::string dpdk;                   // Device arguments of a port that DPDK owns.
  std::vector<std::string> ips;       // ADDR/LEN, for `dpdk`.
  std::vector<std::string> gateways;  // For `dpdk`: at most one for each address family.
  bool udp = false;
  std::string socket;  // The absolute path of a frame socket. It takes `ips` and `gateways` too.
  std::optional<uint32_t> mtu;
  std::optional<uint32_t> devices;  // Of each host.
  std::optional<uint32_t> hosts;
  std::string topology;               // An absolute path.
  std::vector<Placement> placements;  // What the command made of it: one for each device.
  std::string fabric;                 // An absolute path, as are its two outputs.
  std::string fabric_case;
  std::vector<std::string> fabric_sets;
  std::optional<uint32_t> fabric_slowdown;
  std::string fabric_report;
  std::string fabric_html;
  std::vector<std::string> faults;
  std::optional<uint64_t> seed;
  std::string pcap;  // An absolute path.
  std::optional<uint32_t> pcap_snaplen;
  std::optional<uint32_t> pcap_last;
  bool pcap_on_failure = false;
  bool via_engine = false;
  bool real_timeouts = false;  // ACK timers run even while a local peer is stopped.
  bool no_mtu_negotiation = false;
  std::optional<uint32_t> default_roce_tos;
  std::string profile;  // A built-in one's name, or an absolute path.
  Profile nic;          // What the command made of it.
  bool strict = false;
  std::vector<std::string> suppressed;  // Rules of `strict`.
  bool quiet = false;
  bool verbose = false;
  std::string log;  // An absolute path.
  std::string log_format;

  bool HasWire() const { return !iface.empty() || !dpdk.empty() || udp || !socket.empty(); }
  bool BypassesEngine() const {
    return !via_engine && faults.empty() && pcap.empty() && fabric.empty();
  }

  bool operator==(const Settings&) const = default;
};

// One setting, as the command line, a configuration file and the control protocol name it.
struct Option {
  using Flag = bool Settings::*;
  using Text = std::string Settings::*;
  using List = std::vector<std::string> Settings::*;
  using Count = std::optional<uint32_t> Settings::*;
  using Seed = std::optional<uint64_t> Settings::*;

  const char* key;
  std::variant<Flag, Text, List, Count, Seed> member;
  const char* placeholder;
  const char* help;
  // Returns what is wrong with a value, or nothing.
  std::string (*check)(const std::string& value) = nullptr;

  template <typename Kind>
  bool Is() const {
    return std::holds_alternative<Kind>(member);
  }
  // Sets the option, or adds to it if it is a list. A flag's value is "true".
  // Returns what is wrong with the value, or nothing.
  std::string Apply(const std::string& value, Settings& settings) const;
  // Empty if the option was not given.
  std::vector<std::string> ValuesIn(const Settings& settings) const;
  // As a command line would give it, such as "--mtu 1500". Empty if the option was not given.
  std::string Spell(const Settings& settings) const;
};

std::span<const Option> AllOptions();
const Option* FindOption(std::string_view key);

// Returns why the options can't go together, or nothing.
std::string CheckCombination(const Settings& settings);

// Names each option that `wanted` gives and `running` has otherwise. Empty if there is none.
std::string Contradictions(const Settings& wanted, const Settings& running);

std::string Serialize(const Settings& settings);
// Checks each value as Option::Apply() does.
std::optional<Settings> DeserializeSettings(const std::string& text);

}  // namespace uroce::pmd
