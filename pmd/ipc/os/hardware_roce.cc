#include "pmd/ipc/os/hardware_roce.h"

#include <glob.h>
#include <ifaddrs.h>
#include <netinet/in.h>

#include <filesystem>
#include <fstream>
#include <span>

#include "roce/text.h"
#include "roce/wire/address.h"

namespace uroce::pmd {
namespace {

namespace fs = std::filesystem;

std::string FirstLineOf(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

// A container sees its host's RDMA devices, and may use their interfaces' names for its own. So
// only an address says which interface a GID is on.
std::map<roce::Gid, std::string> InterfacesByAddress() {
  std::map<roce::Gid, std::string> names;
  ifaddrs* list = nullptr;
  getifaddrs(&list);
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if (family == AF_INET) {
      const in_addr address = reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)->sin_addr;
      names[roce::Gid::FromIpv4(ntohl(address.s_addr))] = entry->ifa_name;
    } else if (family == AF_INET6) {
      const in6_addr& address = reinterpret_cast<const sockaddr_in6*>(entry->ifa_addr)->sin6_addr;
      names[roce::Gid::FromBytes(address.s6_addr)] = entry->ifa_name;
    }
  }
  freeifaddrs(list);
  return names;
}

}  // namespace

std::map<std::string, std::string> FindHardwareRoce() {
  std::map<std::string, std::string> found;
  const std::map<roce::Gid, std::string> interfaces = InterfacesByAddress();
  glob_t types{};
  glob("/sys/class/infiniband/*/ports/*/gid_attrs/types/*", 0, nullptr, &types);
  for (const fs::path type : std::span(types.gl_pathv, types.gl_pathc)) {
    const fs::path port = type.parent_path().parent_path().parent_path();
    const fs::path device = port.parent_path().parent_path();
    if (FirstLineOf(type) != "RoCE v2") continue;
    // Software devices, uroce's among them, have no driver on a bus.
    std::error_code error;
    if (!fs::is_symlink(device / "device/driver", error)) continue;
    const auto gid = roce::Gid::Parse(FirstLineOf(port / "gids" / type.filename()));
    if (!gid || !interfaces.contains(*gid)) continue;
    const std::string& interface = interfaces.at(*gid);
    const std::string name = device.filename();
    const std::string address = fs::canonical(device / "device", error).filename();
    found[interface] = text::StrCat(
        "the NIC of ", interface, " has its own RoCE on, as ", name,
        ", and takes all packets for UDP port 4791; use ", name,
        " itself, or turn it off: devlink dev param set pci/", address,
        " name enable_roce value false cmode driverinit && devlink dev reload pci/", address);
  }
  globfree(&types);
  return found;
}

}  // namespace uroce::pmd
