#include "tools/cluster/topology.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "pmd/ipc/control/device_state.h"
#include "roce/units.h"
#include "tools/simulate/document.h"

namespace uroce::cluster {
namespace {

using simulate::Refuse;
using simulate::Value;

constexpr uint32_t kUsualDomain = 0xCE;
constexpr size_t kMaxPciDepth = 8;
constexpr uint32_t kMaxNumaNode = 1023;

bool MachineHas(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

// Each of these returns what is wrong, or nothing.

std::string ReadPciPath(const std::string& text, pmd::Placement& placement) {
  const std::vector<pmd::PciAddress>& path = placement.path = pmd::ParsePciPath(text);
  if (path.empty() || path.size() > kMaxPciDepth) {
    return absl::StrCat("give up to ", kMaxPciDepth,
                        " addresses from the root down, as in \"0001:00:01.0/0001:01:00.0\"");
  }
  for (size_t i = 0; i < path.size(); ++i) {
    if (i > 0 && (path[i].domain != path[0].domain || path[i].bus <= path[i - 1].bus)) {
      return absl::StrCat(path[i].ToString(), " is below ", path[i - 1].ToString(),
                          ", so it needs the same domain and a higher bus");
    }
    if (MachineHas("/sys/class/pci_bus/" + path[i].BusName())) {
      return absl::StrCat("this machine has the bus ", path[i].BusName(),
                          ": choose another domain");
    }
  }
  return "";
}

std::string ReadKey(const Value& value, pmd::Placement& placement) {
  if (value.key == "pci") return ReadPciPath(value.text, placement);
  if (value.key == "numa") {
    const bool valid =
        absl::SimpleAtoi(value.text, &placement.numa_node) && placement.numa_node <= kMaxNumaNode;
    return valid ? "" : absl::StrCat("give a node from 0 to ", kMaxNumaNode);
  }
  if (value.key != "speed") return "unknown key. A device has pci, numa and speed";
  const roce::Parsed<double> rate = roce::ParseRate(value.text);
  if (!rate.ok()) return rate.error;
  if (rate.value < 1e9 || rate.value > 400e9) return "give 1G to 400G";
  placement.bits_per_second = static_cast<uint64_t>(rate.value);
  return "";
}

// Whether the two can be parts of one tree.
std::string FindClash(const pmd::Placement& one, const pmd::Placement& other) {
  for (size_t i = 0; i < one.path.size(); ++i) {
    for (size_t j = 0; j < other.path.size(); ++j) {
      const bool same_bus = one.path[i].BusName() == other.path[j].BusName();
      const bool same_parent = one.Folder(i) == other.Folder(j);
      if (same_bus != same_parent) {
        return absl::StrCat("a bridge leads to one bus, and a bus has one bridge: compare ",
                            one.path[i].ToString(), " with ", other.path[j].ToString());
      }
      if (one.path[i] == other.path[j] &&
          (i + 1 == one.path.size() || j + 1 == other.path.size())) {
        return absl::StrCat("another device has ", one.path[i].ToString());
      }
    }
  }
  return one.Folder(0) == other.Folder(0) && one.numa_node != other.numa_node
             ? absl::StrCat("the devices under the bus ", one.path[0].BusName(),
                            " need one NUMA node")
             : "";
}

}  // namespace

pmd::Placement UsualPlacement(uint32_t device, uint32_t devices) {
  uint32_t nodes = 1;
  while (MachineHas(absl::StrCat("/sys/devices/system/node/node", nodes))) ++nodes;
  const uint32_t bus = 0x10 * device;
  return {{{kUsualDomain, bus, 1}, {kUsualDomain, bus + 1}}, device * nodes / devices};
}

absl::StatusOr<std::vector<pmd::Placement>> ReadTopology(const std::string& path) {
  absl::StatusOr<Value> root = simulate::ReadDocument(path);
  if (!root.ok()) return root.status();
  const Value devices = root->Take("device");
  if (!root->items.empty()) {
    return Refuse(root->items[0], root->items[0].key,
                  "unknown key. Start each device with [[device]]");
  }
  const std::vector<const Value*> tables = devices.AsList();
  if (devices.key.empty() || tables.empty() || tables.size() > pmd::kMaxDevices) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, ": give 1 to ", pmd::kMaxDevices, " of [[device]]"));
  }
  std::vector<pmd::Placement> placements;
  for (const Value* table : tables) {
    if (table->kind != Value::Kind::kTable)
      return Refuse(*table, "device", "start each one with [[device]]");
    pmd::Placement placement = UsualPlacement(static_cast<uint32_t>(placements.size()),
                                              static_cast<uint32_t>(tables.size()));
    if (table->Find("pci") != nullptr) placement.numa_node = 0;
    for (const Value& value : table->items) {
      if (const std::string problem = ReadKey(value, placement); !problem.empty()) {
        return Refuse(value, value.key, problem);
      }
    }
    for (const pmd::Placement& other : placements) {
      if (const std::string clash = FindClash(placement, other); !clash.empty())
        return Refuse(*table, "pci", clash);
    }
    placements.push_back(placement);
  }
  return placements;
}

}  // namespace uroce::cluster
