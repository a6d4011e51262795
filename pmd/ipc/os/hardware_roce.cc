#include "pmd/ipc/os/hardware_roce.h"

#include <glob.h>

#include <filesystem>
#include <fstream>
#include <span>

#include "absl/strings/substitute.h"

namespace uroce::pmd {
namespace {

namespace fs = std::filesystem;

std::string FirstLineOf(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

}  // namespace

std::map<std::string, std::string> FindHardwareRoce() {
  std::map<std::string, std::string> found;
  glob_t types{};
  glob("/sys/class/infiniband/*/ports/*/gid_attrs/types/*", 0, nullptr, &types);
  for (const fs::path type : std::span(types.gl_pathv, types.gl_pathc)) {
    const fs::path attributes = type.parent_path().parent_path();
    const fs::path device = attributes.parent_path().parent_path().parent_path();
    if (FirstLineOf(type) != "RoCE v2") continue;
    // Software devices, uroce's among them, have no driver on a bus.
    std::error_code error;
    if (!fs::is_symlink(device / "device/driver", error)) continue;
    const std::string interface = FirstLineOf(attributes / "ndevs" / type.filename());
    found[interface] = absl::Substitute(
        "the NIC of $0 has its own RoCE on, as $1, and takes all packets for UDP port 4791; "
        "use $1 itself, or turn it off: devlink dev param set pci/$2 name enable_roce value "
        "false cmode driverinit && devlink dev reload pci/$2",
        interface, device.filename().string(),
        fs::canonical(device / "device", error).filename().string());
  }
  globfree(&types);
  return found;
}

}  // namespace uroce::pmd
