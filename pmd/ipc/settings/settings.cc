#include "pmd/ipc/settings/settings.h"

#include <net/if.h>

#include <algorithm>
#include <climits>
#include <limits>

#include "pmd/ipc/control/device_state.h"
#include "pmd/ipc/control/rendezvous.h"
#include "roce/text.h"

namespace uroce::pmd {
namespace {

constexpr uint32_t kMinEthernetMtu = roce::kMinPathMtu + roce::kMtuHeaderAllowance;
constexpr uint32_t kMaxEthernetMtu = 65535;
constexpr uint32_t kMinSnapLength = roce::kMaxEnvelopeBytes + roce::kMaxTransportHeaderBytes;
constexpr size_t kMaxValueBytes = PATH_MAX - 1;
constexpr size_t kMaxListValueBytes = 256;
constexpr size_t kMaxListValues = 32;
constexpr char kProfileValuesKey[] = "profile-values";
constexpr char kPlacementKey[] = "placement";

using Pair = std::pair<std::string, std::string>;

template <uint64_t kLeast, uint64_t kMost>
std::string CheckNumber(const std::string& value) {
  uint64_t number = 0;
  if (text::ParseInteger(value, &number) && number >= kLeast && number <= kMost) return "";
  return text::StrCat("'", value, "' is not a whole number from ", kLeast, " to ", kMost);
}

std::string CheckName(const std::string& value) {
  const auto is_control = [](unsigned char letter) { return letter < ' ' || letter == 0x7F; };
  if (value.size() <= kMaxEngineNameBytes && std::ranges::none_of(value, is_control)) {
    return "";
  }
  return text::StrCat("a name has at most ", kMaxEngineNameBytes,
                      " bytes, and no control character");
}

std::string CheckInterface(const std::string& value) {
  if (value.size() < IF_NAMESIZE) return "";
  return text::StrCat("no interface is named '", value, "': `ip link` lists them");
}

std::string CheckAddress(const std::string& value) {
  const std::optional<roce::Gid> address = roce::Gid::Parse(value);
  if (address && !address->IsZero() && !address->IsMulticast() &&
      *address != roce::Gid::FromIpv4(0)) {
    return "";
  }
  return text::StrCat("'", value, "' is not a unicast IPv4 or IPv6 address");
}

// The port itself judges what follows a comma.
std::string CheckAddressAndPrefix(const std::string& value) {
  const Pair parts = text::Cut(value.substr(0, value.find(',')), '/');
  if (std::string problem = CheckAddress(parts.first); !problem.empty()) return problem;
  const bool ipv4 = roce::Gid::Parse(parts.first)->IsIpv4();
  if ((ipv4 ? CheckNumber<0, 32> : CheckNumber<0, 128>)(parts.second).empty()) return "";
  return text::StrCat("'", value, "' needs a prefix length, as in ", parts.first,
                      ipv4 ? "/24 (at most 32)" : "/64 (at most 128)");
}

std::string CheckLogFormat(const std::string& value) {
  if (value == "text" || value == "json") return "";
  return text::StrCat("'", value, "' is neither text nor json");
}

constexpr Option kOptions[] = {
    {"name", &Settings::name, "NAME", "Use an engine of its own, so that parallel jobs don't meet",
     CheckName},
    {"iface", &Settings::iface, "IF", "Put a device on a kernel interface (repeatable)",
     CheckInterface},
    {"dpdk", &Settings::dpdk, "DEVARGS", "Put the device on a port that DPDK owns"},
    {"socket", &Settings::socket, "PATH", "Listen for a VM or a simulated NIC on a Unix socket"},
    {"ip", &Settings::ips, "ADDR/LEN", "An address of the --dpdk or --socket port (repeatable)",
     CheckAddressAndPrefix},
    {"gateway", &Settings::gateways, "ADDR", "That port's router (one for each IP version)",
     CheckAddress},
    {"udp", &Settings::udp, "", "Reach other hosts through kernel UDP sockets, with no privilege"},
    {"mtu", &Settings::mtu, "N", "The Ethernet MTU", CheckNumber<kMinEthernetMtu, kMaxEthernetMtu>},
    {"devices", &Settings::devices, "N", "How many devices a host has",
     CheckNumber<1, kMaxDevices>},
    {"hosts", &Settings::hosts, "N", "Make a cluster of host1 to hostN",
     CheckNumber<1, kMaxClusterHosts>},
    {"topology", &Settings::topology, "FILE",
     "Give a cluster's devices PCI addresses, NUMA nodes and speeds"},
    {"fabric", &Settings::fabric, "FILE", "Put a cluster on the switches and links of a scenario"},
    {"fabric-case", &Settings::fabric_case, "NAME", "The scenario's [[case]] to take"},
    {"fabric-set", &Settings::fabric_sets, "KEY=VALUE",
     "Change a key of the scenario (repeatable)"},
    {"fabric-slowdown", &Settings::fabric_slowdown, "N",
     "Run the fabric so many times slower than its scenario says",
     CheckNumber<1, kMaxFabricSlowdown>},
    {"fabric-report", &Settings::fabric_report, "FILE",
     "Write the fabric's report, as JSON if the name ends in .json"},
    {"fabric-html", &Settings::fabric_html, "FILE", "Write a page with the fabric's charts"},
    {"fault", &Settings::faults, "SPEC", "Inject a fault, such as loss=1% (repeatable)"},
    {"seed", &Settings::seed, "N", "Repeat the faults of an earlier run",
     CheckNumber<0, std::numeric_limits<uint64_t>::max()>},
    {"pcap", &Settings::pcap, "FILE", "Record every frame"},
    {"pcap-snaplen", &Settings::pcap_snaplen, "N",
     "Record only the first N bytes of each frame; 128 hold its headers",
     CheckNumber<kMinSnapLength, UINT16_MAX>},
    {"pcap-last", &Settings::pcap_last, "N", "Keep only the latest frames: from N to twice as many",
     CheckNumber<1000, UINT32_MAX>},
    {"pcap-on-failure", &Settings::pcap_on_failure, "", "Keep the capture only if the run fails"},
    {"via-engine", &Settings::via_engine, "", "Send local frames through the engine too"},
    {"real-timeouts", &Settings::real_timeouts, "",
     "Let ACK timers run while a local peer is stopped"},
    {"no-mtu-negotiation", &Settings::no_mtu_negotiation, "",
     "Let rdma_cm keep the client's path MTU, as Linux does"},
    {"default-roce-tos", &Settings::default_roce_tos, "N",
     "The type of service of rdma_cm ids that set none", CheckNumber<0, 255>},
    {"profile", &Settings::profile, "NAME|FILE", "Take on the limits and quirks of another NIC"},
    {"strict", &Settings::strict, "", "Report misuse of verbs that hardware lets pass"},
    {"suppress", &Settings::suppressed, "RULE", "Turn a rule of --strict off (repeatable)"},
    {"quiet", &Settings::quiet, "", "Print no explanations"},
    {"verbose", &Settings::verbose, "", "Also explain the refusals that libraries provoke"},
    {"log", &Settings::log, "FILE", "Append explanations to a file, instead of standard error"},
    {"log-format", &Settings::log_format, "text|json",
     "Write explanations as text, or as JSON lines", CheckLogFormat},
};

void Store(const std::string& /*value*/, bool& flag) { flag = true; }
void Store(const std::string& value, std::string& text) { text = value; }
void Store(const std::string& value, std::vector<std::string>& list) { list.push_back(value); }
template <typename Number>
void Store(const std::string& value, std::optional<Number>& number) {
  if (!text::ParseInteger(value, &number.emplace())) number.reset();
}

using Values = std::vector<std::string>;
Values Load(bool flag) { return flag ? Values{"true"} : Values{}; }
Values Load(const std::string& text) { return text.empty() ? Values{} : Values{text}; }
Values Load(const Values& list) { return list; }
template <typename Number>
Values Load(const std::optional<Number>& number) {
  return number ? Values{text::StrCat(*number)} : Values{};
}

}  // namespace

std::string Option::Apply(const std::string& value, Settings& settings) const {
  const size_t most_bytes = Is<List>() ? kMaxListValueBytes : kMaxValueBytes;
  if (value.empty()) return text::StrCat("the value is empty: give ", placeholder);
  if (value.size() > most_bytes) return text::StrCat("the value is over ", most_bytes, " bytes");
  if (value.find('\0') != std::string::npos) return "the value holds a NUL character";
  if (ValuesIn(settings).size() >= kMaxListValues) {
    return text::StrCat("give at most ", kMaxListValues, " values");
  }
  if (check != nullptr) {
    if (std::string problem = check(value); !problem.empty()) return problem;
  }
  std::visit([&](auto field) { Store(value, settings.*field); }, member);
  return "";
}

Values Option::ValuesIn(const Settings& settings) const {
  return std::visit([&](auto field) { return Load(settings.*field); }, member);
}

std::string Option::Spell(const Settings& settings) const {
  std::string words;
  for (const std::string& value : ValuesIn(settings)) {
    text::StrAppend(&words, words.empty() ? "--" : " --", key, Is<Flag>() ? "" : " " + value);
  }
  return words;
}

std::span<const Option> AllOptions() { return kOptions; }

const Option* FindOption(std::string_view key) {
  const auto* found = std::ranges::find(kOptions, key, &Option::key);
  return found == std::end(kOptions) ? nullptr : found;
}

std::string CheckCombination(const Settings& settings) {
  const bool ports[] = {!settings.iface.empty(), !settings.dpdk.empty(), !settings.socket.empty(),
                        settings.udp};
  if (std::ranges::count(ports, true) > 1) {
    return "--socket, --iface, --dpdk and --udp each choose the port: give only one";
  }
  const bool owns_port = !settings.dpdk.empty() || !settings.socket.empty();
  if (!owns_port && !(settings.ips.empty() && settings.gateways.empty())) {
    return "--ip and --gateway go with --dpdk or --socket: other ports use the kernel's addresses "
           "and routes";
  }
  if (settings.pcap.empty() &&
      (settings.pcap_snaplen || settings.pcap_last || settings.pcap_on_failure)) {
    return "the options that start with --pcap- shape a capture: add --pcap FILE";
  }
  if (owns_port && settings.ips.empty()) {
    return text::StrCat(settings.dpdk.empty() ? "--socket" : "--dpdk",
                        " needs an address for its port: add --ip ADDR/LEN");
  }
  if (settings.HasWire() && (settings.hosts || !settings.fabric.empty())) {
    return "a cluster has a network of its own: drop --socket, --iface, --dpdk or --udp";
  }
  if (!settings.topology.empty() && !settings.hosts && settings.fabric.empty()) {
    return "--topology places the devices of a cluster: add --hosts N";
  }
  if (settings.fabric.empty() &&
      (settings.fabric_slowdown || !settings.fabric_sets.empty() ||
       !(settings.fabric_case + settings.fabric_report + settings.fabric_html).empty())) {
    return "the options that start with --fabric- go with --fabric FILE";
  }
  for (const std::string& name : settings.iface) {
    if (std::ranges::count(settings.iface, name) > 1) {
      return text::StrCat("--iface ", name,
                          " is given twice: --devices puts several devices on it");
    }
  }
  const size_t interfaces = std::max<size_t>(settings.iface.size(), 1);
  if (interfaces > kMaxDevices) return text::StrCat("give at most ", kMaxDevices, " of --iface");
  if (settings.devices.value_or(interfaces) % interfaces != 0) {
    return text::StrCat(
        "each interface carries as many devices as the others: make --devices a multiple of ",
        interfaces);
  }
  return "";
}

std::string Contradictions(const Settings& wanted, const Settings& running) {
  std::vector<std::string> differences;
  for (const Option& option : kOptions) {
    const Values values = option.ValuesIn(wanted);
    if (values.empty() || std::ranges::is_permutation(values, option.ValuesIn(running))) continue;
    const std::string actual = option.Spell(running);
    differences.push_back(actual.empty()
                              ? text::StrCat("without ", option.Spell(wanted))
                              : text::StrCat("with ", actual, ", not ", option.Spell(wanted)));
  }
  if (!wanted.profile.empty() && wanted.profile == running.profile && wanted.nic != running.nic) {
    differences.push_back(
        text::StrCat("with other values than --profile ", wanted.profile, " has now"));
  }
  if (!wanted.topology.empty() && wanted.topology == running.topology &&
      wanted.placements != running.placements) {
    differences.push_back(
        text::StrCat("with other values than --topology ", wanted.topology, " has now"));
  }
  std::string all;
  for (const std::string& one : differences) text::StrAppend(&all, all.empty() ? "" : " and ", one);
  return all;
}

std::string Serialize(const Settings& settings) {
  std::string text;
  for (const Option& option : kOptions) {
    for (const std::string& value : option.ValuesIn(settings)) {
      text::StrAppend(&text, option.key, "=", value);
      text.push_back('\0');
    }
  }
  if (settings.nic != Profile{}) {
    text::StrAppend(&text, kProfileValuesKey, "=", Serialize(settings.nic));
    text.push_back('\0');
  }
  for (const Placement& placement : settings.placements) {
    text::StrAppend(&text, kPlacementKey, "=", Serialize(placement));
    text.push_back('\0');
  }
  return text;
}

std::optional<Settings> DeserializeSettings(const std::string& text) {
  Settings settings;
  for (const std::string& entry : text::Split(text, {"\0", 1})) {
    if (entry.empty()) continue;
    const Pair parts = text::Cut(entry, '=');
    if (parts.first == kProfileValuesKey && Deserialize(parts.second, settings.nic)) continue;
    if (const auto placement = ParsePlacement(parts.second);
        placement && parts.first == kPlacementKey) {
      settings.placements.push_back(*placement);
      continue;
    }
    const Option* option = FindOption(parts.first);
    if (option == nullptr || !option->Apply(parts.second, settings).empty()) return std::nullopt;
  }
  return settings;
}

}  // namespace uroce::pmd
