#include "tools/cluster/mounts.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/control/cluster_messages.h"
#include "pmd/ipc/control/tree_sockets.h"
#include "pmd/ipc/os/descriptor.h"
#include "pmd/ipc/settings/hosts.h"

namespace uroce::cluster {
namespace {

namespace fs = std::filesystem;

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

// What the machine lacks, no program can expect of a host.
bool Cover(const std::string& path, const std::string& with) {
  return !Exists(path) ||
         mount(with.c_str(), path.c_str(), nullptr, MS_BIND | MS_REC, nullptr) == 0;
}

bool MirrorEntries(const std::string& from, const std::string& into) {
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(from, error)) {
    const fs::path mirror = into / entry.path().filename();
    if (entry.is_symlink(error)) {
      fs::copy_symlink(entry, mirror, error);
    } else if (entry.is_directory(error) && fs::create_directory(mirror, error) &&
               !Cover(mirror, entry.path())) {
      return false;
    }
    if (error) break;
  }
  errno = error.value();
  return !error;
}

// Nothing can be added to a folder of sysfs, so a tmpfs shows its entries together with ours.
bool Extend(const std::string& folder, const std::string& additions) {
  const pmd::Descriptor covered(open(folder.c_str(), O_PATH | O_CLOEXEC));
  if (!covered.valid()) return errno == ENOENT;
  return mount("tmpfs", folder.c_str(), "tmpfs", 0, "mode=755") == 0 &&
         MirrorEntries(absl::StrCat(pmd::kDescriptorFolder, covered.get()), folder) &&
         MirrorEntries(additions, folder);
}

}  // namespace

std::string OwnFolder(const std::string& root) { return root + "/uroce-this-host"; }

std::string MountFilesOf(const std::string& root, uint32_t host) {
  const std::string own = pmd::HostFolder(root, host);
  const std::string sysfs = absl::StrCat(root, "/", pmd::kSpareFolder);
  // A new sysfs shows the interfaces of this network namespace.
  if (unshare(CLONE_NEWNS) != 0 ||
      mount("sysfs", sysfs.c_str(), "sysfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC,
            nullptr) != 0) {
    return "/sys";
  }
  mkdir(OwnFolder(root).c_str(), S_IRWXU);
  const std::pair<std::string, std::string> covers[] = {
      {OwnFolder(root), own},
      {"/sys/class/net", sysfs + "/class/net"},
      {"/sys/devices/virtual/net", sysfs + "/devices/virtual/net"},
      {"/etc/hosts", absl::StrCat(root, "/", pmd::kHostsFile)},
      {"/etc/hostname", absl::StrCat(own, "/", pmd::kHostNameFile)},
      {"/proc/sys/kernel/random/boot_id", absl::StrCat(own, "/", pmd::kBootIdFile)}};
  for (const auto& [path, with] : covers) {
    if (!Cover(path, with)) return path;
  }
  umount2(sysfs.c_str(), MNT_DETACH);
  for (const char* folder : {"/sys/devices", "/sys/bus/pci/devices", "/sys/class/pci_bus",
                             "/sys/class/misc", "/sys/class"}) {
    if (!Extend(folder, own + folder)) return folder;
  }
  // For programs that get around the shim, as Go's do. The machine may have folders of these names.
  for (const char* folder : {"/sys/class/infiniband", "/sys/class/infiniband_verbs"}) {
    if (!Cover(folder, own + folder)) return folder;
  }
  constexpr char kSharedMemory[] = "/dev/shm";
  // It has to stay the machine's if the runtime folder is there.
  if (root.starts_with(kSharedMemory)) return "";
  const std::string memory =
      absl::StrCat(root, "/", pmd::kSharedMemoryFolder, "/", pmd::HostName(host));
  mkdir(memory.c_str(), S_IRWXU);
  return Cover(kSharedMemory, memory) ? "" : kSharedMemory;
}

}  // namespace uroce::cluster
