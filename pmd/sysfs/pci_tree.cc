#include "pmd/sysfs/pci_tree.h"

#include <linux/pci_regs.h>

#include <algorithm>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace uroce::pmd {
namespace {

constexpr uint16_t kPciVendor = 0x7572;  // "ur". It is made up.
constexpr uint16_t kAdapterPart = 1;
constexpr uint16_t kBridgePart = 2;
constexpr uint16_t kEthernetClass = 0x0200;
constexpr uint16_t kBridgeClass = 0x0604;

// PCIe 5.0 with 16 lanes, which no link speed outruns.
constexpr char kLaneSpeed[] = "32.0 GT/s PCIe";
constexpr uint16_t kLaneSpeedCode = 5;
constexpr uint16_t kLanes = 16;

struct PciFunction {
  uint16_t part = kAdapterPart;
  uint16_t kind = kEthernetClass;
  uint32_t first_bus_below = 0;
  uint32_t last_bus_below = 0;
};

PciFunction BridgeAt(const PciAddress& address, std::span<const Placement> placements) {
  PciFunction bridge{kBridgePart, kBridgeClass};
  for (const Placement& placement : placements) {
    const auto at = std::ranges::find(placement.path, address);
    if (at == placement.path.end()) continue;
    bridge.first_bus_below = at[1].bus;
    bridge.last_bus_below = std::max(bridge.last_bus_below, placement.path.back().bus);
  }
  return bridge;
}

// hwloc and lspci take the bridges' buses and the link from here.
std::string ConfigurationSpace(const PciAddress& address, const PciFunction& function) {
  constexpr uint8_t kExpress = PCI_STD_HEADER_SIZEOF;
  constexpr uint16_t kLink = kLanes << PCI_EXP_LNKSTA_NLW_SHIFT | kLaneSpeedCode;
  std::string space(PCI_CFG_SPACE_SIZE, '\0');
  const auto put = [&space](size_t offset, uint32_t low_then_high) {
    space[offset] = static_cast<char>(low_then_high);
    space[offset + 1] = static_cast<char>(low_then_high >> 8);
  };
  put(PCI_VENDOR_ID, kPciVendor);
  put(PCI_DEVICE_ID, function.part);
  put(PCI_STATUS, PCI_STATUS_CAP_LIST);
  put(PCI_CLASS_DEVICE, function.kind);
  put(PCI_CAPABILITY_LIST, kExpress);
  put(kExpress, PCI_CAP_ID_EXP);
  put(kExpress + PCI_EXP_LNKCAP, kLink);
  put(kExpress + PCI_EXP_LNKSTA, kLink);
  if (function.kind == kBridgeClass) {
    put(PCI_HEADER_TYPE, PCI_HEADER_TYPE_BRIDGE);
    put(PCI_PRIMARY_BUS, address.bus | function.first_bus_below << 8);
    put(PCI_SUBORDINATE_BUS, function.last_bus_below);
  }
  return space;
}

// A node that the machine lacks is given the CPUs of its first.
std::string CpusOfNode(uint32_t node, const char* file) {
  std::string cpus;
  for (const uint32_t tried : {node, 0U}) {
    if (std::ifstream(absl::StrCat("/sys/devices/system/node/node", tried, "/", file)) >> cpus)
      break;
  }
  return cpus;
}

void WritePciFunction(TreeWriter& tree, const Placement& placement, size_t depth,
                      const PciFunction& function) {
  const PciAddress& address = placement.path[depth - 1];
  const std::string place = "devices/" + placement.Folder(depth);
  const std::string bus =
      absl::StrCat("devices/", placement.Folder(depth - 1), "/pci_bus/", address.BusName());
  const auto id = [](uint16_t number) { return absl::StrFormat("0x%04x", number); };
  const std::pair<const char*, std::string> files[] = {
      {"vendor", id(kPciVendor)},
      {"device", id(function.part)},
      {"subsystem_vendor", id(kPciVendor)},
      {"subsystem_device", id(function.part)},
      {"class", id(function.kind) + "00"},
      {"revision", "0x00"},
      {"irq", "0"},
      {"resource", "0x0000000000000000 0x0000000000000000 0x0000000000000000"},
      {"numa_node", absl::StrCat(placement.numa_node)},
      {"local_cpus", CpusOfNode(placement.numa_node, "cpumap")},
      {"local_cpulist", CpusOfNode(placement.numa_node, "cpulist")},
      {"max_link_speed", kLaneSpeed},
      {"current_link_speed", kLaneSpeed},
      {"max_link_width", absl::StrCat(kLanes)},
      {"current_link_width", absl::StrCat(kLanes)}};
  tree.MakeFolder("sys/" + place);
  for (const auto& [file, text] : files) tree.Replace(absl::StrCat("sys/", place, "/", file), text);
  tree.ReplaceBytes(absl::StrCat("sys/", place, "/config"), ConfigurationSpace(address, function));
  tree.MakeLink("sys/bus/pci/devices/" + address.ToString(), "../../../" + place);
  tree.MakeFolder("sys/" + bus);
  tree.MakeLink("sys/class/pci_bus/" + address.BusName(), "../../" + bus);
}

}  // namespace

void WritePciAdapter(TreeWriter& tree, const std::string& name,
                     std::span<const Placement> placements, size_t index) {
  for (const char* folder : {"sys/bus/pci/devices", "sys/class/pci_bus", "sys/class/infiniband"}) {
    tree.MakeFolder(folder);
  }
  const Placement& placement = placements[index];
  const size_t depth = placement.path.size();
  std::string to_top = "../../";
  for (size_t level = 1; level <= depth; ++level) {
    WritePciFunction(
        tree, placement, level,
        level < depth ? BridgeAt(placement.path[level - 1], placements) : PciFunction{});
    to_top += "../";
  }
  const std::string adapter = "devices/" + placement.Folder(depth);
  const std::string device = absl::StrCat(adapter, "/infiniband/", name);
  tree.MakeFolder("sys/" + device);
  tree.MakeLink(absl::StrCat("sys/", adapter, "/driver"), to_top + "module/uroce");
  tree.MakeLink(absl::StrCat("sys/", device, "/device"),
                "../../../" + placement.path.back().ToString());
  tree.MakeLink("sys/class/infiniband/" + name, "../../" + device);
}

}  // namespace uroce::pmd
