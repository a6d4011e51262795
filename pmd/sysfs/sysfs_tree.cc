#include "pmd/sysfs/sysfs_tree.h"

// The kernel's header defines the socket addresses itself unless libc's come first.
#include <netinet/in.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_cm.h>

#include <array>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "pmd/ipc/settings/capabilities.h"
#include "pmd/sysfs/pci_tree.h"
#include "pmd/sysfs/tree_writer.h"

namespace uroce::pmd {
namespace {

constexpr char kDeviceNode[] = "/dev/null";

std::string DeviceNumber() { return absl::StrCat(kDeviceMajor, ":", kDeviceMinor); }

// The kernel's spelling of GIDs and GUIDs: groups of four hexadecimal digits.
std::string HexGroups(std::span<const uint8_t> bytes) {
  std::string text;
  for (size_t i = 0; i < bytes.size(); i += 2) {
    absl::StrAppendFormat(&text, "%s%02x%02x", i == 0 ? "" : ":", bytes[i], bytes[i + 1]);
  }
  return text;
}

std::string GuidOf(const DeviceState& device) {
  std::array<uint8_t, 8> bytes{};
  roce::Store64(bytes.data(), device.guid());
  return HexGroups(bytes);
}

std::string InterfaceOf(const GidEntry& entry) {
  if (entry.gid.IsZero()) return "";
  return {entry.interface_name.data(),
          strnlen(entry.interface_name.data(), entry.interface_name.size())};
}

void WriteGidTable(TreeWriter& tree, const std::string& port, const DeviceState& device) {
  tree.MakeFolder(port + "/gids");
  tree.MakeFolder(port + "/gid_attrs/types");
  tree.MakeFolder(port + "/gid_attrs/ndevs");
  for (uint32_t index = 0; index < device.gid_table_length(); ++index) {
    const GidEntry& entry = device.GidAt(index);
    const std::string type = absl::StrCat(port, "/gid_attrs/types/", index);
    const std::string interface = absl::StrCat(port, "/gid_attrs/ndevs/", index);
    // A reader that finds a GID finds its attributes too.
    if (!entry.gid.IsZero()) {
      tree.Replace(type, device.IsRoceV1(index) ? "IB/RoCE v1" : "RoCE v2");
      tree.Replace(interface, InterfaceOf(entry));
    }
    tree.Replace(absl::StrCat(port, "/gids/", index), HexGroups(entry.gid.bytes));
    if (entry.gid.IsZero()) {
      tree.MakeUnreadable(type);
      tree.MakeUnreadable(interface);
    }
  }
}

void WritePort(TreeWriter& tree, const std::string& port, const DeviceState& device) {
  tree.MakeFolder(port + "/pkeys");
  tree.Replace(port + "/pkeys/0", "0xffff");
  tree.Replace(port + "/state", device.link_up ? "4: ACTIVE" : "1: DOWN");
  tree.Replace(port + "/phys_state", device.link_up ? "5: LinkUp" : "3: Disabled");
  tree.Replace(port + "/cap_mask", absl::StrFormat("0x%08x", kPortCapabilities));
  tree.Replace(port + "/rate", device.speed().text);
  tree.Replace(port + "/link_layer", "Ethernet");
  tree.Replace(port + "/lid", "0x0");
  tree.Replace(port + "/lid_mask_count", "0");
  tree.Replace(port + "/sm_lid", "0x0");
  tree.Replace(port + "/sm_sl", "0");
  WriteGidTable(tree, port, device);
}

// hwloc skips a device unless its `device` is a link. NCCL takes two devices for one if the paths
// behind those links differ only in the last letter.
void WriteAdapter(TreeWriter& tree, const std::string& name) {
  const std::string folder = "sys/class/infiniband/" + name;
  const std::string adapter = absl::StrCat("devices/", name, "/adapter");
  tree.MakeFolder(folder);
  tree.MakeFolder("sys/" + adapter);
  tree.Replace(absl::StrCat("sys/", adapter, "/numa_node"), "-1");
  tree.MakeLink(absl::StrCat("sys/", adapter, "/driver"), "../../../module/uroce");
  tree.MakeLink(folder + "/device", "../../../" + adapter);
}

void WriteDevice(TreeWriter& tree, const std::string& name, const DeviceState& device) {
  const std::string folder = "sys/class/infiniband/" + name;
  WritePort(tree, folder + "/ports/1", device);
  tree.KeepOnlyFolder(folder + "/device/net", InterfaceOf(MainGidOf(device)));
  tree.Overwrite(folder + "/fw_ver", UROCE_VERSION);
  tree.Overwrite(folder + "/hw_rev", "0");
  tree.Overwrite(folder + "/hca_type", "uroce");
  tree.Overwrite(folder + "/board_id", "uroce");
  tree.Overwrite(folder + "/node_type", "1: CA");
  tree.Overwrite(folder + "/node_desc", name);
  tree.Overwrite(folder + "/node_guid", GuidOf(device));
  tree.Overwrite(folder + "/sys_image_guid", GuidOf(device));
}

void WriteCommandChannel(TreeWriter& tree, const std::string& node, const std::string& device) {
  const std::string folder = "sys/class/infiniband_verbs/" + node;
  tree.MakeLink("dev/infiniband/" + node, kDeviceNode);
  tree.MakeFolder(folder);
  tree.Replace(folder + "/dev", DeviceNumber());
  tree.Replace(folder + "/abi_version", absl::StrCat(kDriverAbi));
  tree.Replace(folder + "/ibdev", device);
  tree.MakeLink(folder + "/device", absl::StrCat("../../infiniband/", device, "/device"));
}

void WriteConnectionManager(TreeWriter& tree) {
  tree.MakeLink("dev/infiniband/rdma_cm", kDeviceNode);
  tree.MakeFolder("sys/class/misc/rdma_cm");
  tree.Replace("sys/class/misc/rdma_cm/dev", DeviceNumber());
  tree.Replace("sys/class/misc/rdma_cm/abi_version", absl::StrCat(RDMA_USER_CM_ABI_VERSION));
}

}  // namespace

GidEntry MainGidOf(const DeviceState& device) {
  return std::ranges::max(device.gids, {}, [](const GidEntry& entry) {
    const std::string name = InterfaceOf(entry);
    return name.empty() ? -1 : (name != "lo" ? 2 : 0) + (entry.gid.IsIpv4() ? 1 : 0);
  });
}

absl::Status WriteSysfsTree(const std::string& root, std::span<const DeviceState> devices,
                            std::span<const Placement> placements) {
  TreeWriter tree(root);
  tree.MakeFolder("dev/infiniband");
  tree.MakeFolder("sys/module/uroce");
  tree.MakeFolder("sys/class/infiniband_verbs");
  tree.Replace("sys/class/infiniband_verbs/abi_version", absl::StrCat(IB_USER_VERBS_ABI_VERSION));
  WriteConnectionManager(tree);
  for (size_t index = 0; index < devices.size(); ++index) {
    const std::string name = absl::StrCat("uroce", index);
    if (devices[index].removed) {
      tree.Remove(absl::StrCat("dev/infiniband/uverbs", index));
      tree.Remove(absl::StrCat("sys/class/infiniband_verbs/uverbs", index));
      tree.Remove("sys/class/infiniband/" + name);
      continue;
    }
    placements.empty() ? WriteAdapter(tree, name) : WritePciAdapter(tree, name, placements, index);
    WriteDevice(tree, name, devices[index]);
    WriteCommandChannel(tree, absl::StrCat("uverbs", index), name);
  }
  return tree.status();
}

}  // namespace uroce::pmd
