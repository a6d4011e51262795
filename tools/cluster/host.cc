#include "tools/cluster/host.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/control/cluster_messages.h"
#include "pmd/ipc/os/shortage.h"
#include "pmd/ipc/settings/hosts.h"
#include "pmd/ipc/settings/variables.h"
#include "tools/cluster/mounts.h"

namespace uroce::cluster {
namespace {

using enum pmd::EnterHost::Namespace;

std::string ValueOr(const char* variable, const std::string& otherwise) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : otherwise;
}

// Programs keep what it takes to enter another host, as a launcher's ssh does, and to use ping and
// tcpdump. These count only in the cluster's own namespaces.
bool KeepCapabilities() {
  if (geteuid() == 0) return true;
  constexpr int kKept[] = {CAP_SYS_ADMIN, CAP_SYS_CHROOT, CAP_NET_RAW};
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3]{};
  if (syscall(SYS_capget, &header, sets) != 0) return false;
  for (const int kept : kKept) sets[0].inheritable |= 1U << kept;
  return syscall(SYS_capset, &header, sets) == 0 && std::ranges::all_of(kKept, [](int kept) {
           return prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, kept, 0, 0) == 0;
         });
}

absl::Status CannotEnter(uint32_t host, const std::string& what) {
  return absl::UnavailableError(
      absl::StrCat("cannot enter ", pmd::HostName(host), ": ", what, ": ", pmd::ErrorText(errno)));
}

}  // namespace

absl::Status Host::AddVariables(const std::string& uroce, Variables& variables) const {
  const std::string bin = root_ + "/bin";
  mkdir(bin.c_str(), S_IRWXU);
  if (symlink(uroce.c_str(), (bin + "/ssh").c_str()) != 0 && errno != EEXIST) {
    return CannotEnter(index_, bin);
  }
  const std::string path = ValueOr("PATH", "/usr/bin:/bin");
  const std::string hosts = absl::StrCat(root_, "/", pmd::kHostListFile);
  variables.insert(variables.end(),
                   {{"HOSTNAME", pmd::HostName(index_)},
                    {kHostListVariable, hosts},
                    {"PATH", path.starts_with(bin + ":") ? path : bin + ":" + path}});
  // These files rank above the installation's, wherever that has them. Each must exist.
  const std::string users = ValueOr("HOME", "") + "/.openmpi/mca-params.conf";
  const std::string open_mpi = absl::StrCat(access(users.c_str(), R_OK) == 0 ? users + "," : "",
                                            root_, "/", pmd::kOpenMpiSettingsFile);
  const Variables defaults = {
      {"HYDRA_HOST_FILE", hosts},
      {"HYDRA_LAUNCHER_EXEC", bin + "/ssh"},
      {"OMPI_MCA_mca_base_envar_file_prefix", open_mpi},
      {"PRTE_MCA_prte_default_hostfile", absl::StrCat(root_, "/", pmd::kOpenMpiHostsFile)},
      {"PRTE_MCA_rmaps_default_mapping_policy", "slot:oversubscribe"},
      {"PRTE_MCA_hwloc_default_binding_policy", "none"}};
  for (const auto& [name, value] : defaults) {
    variables.emplace_back(name, ValueOr(name.c_str(), value));
  }
  return absl::OkStatus();
}

// EINVAL says that the process is there already.
bool Host::JoinUsers() const {
  return setns(namespaces_[kUser].get(), CLONE_NEWUSER) == 0 || errno == EINVAL;
}

// Only a child can be put into a PID namespace, and there is no way back from a user namespace. So
// a go-between joins them, and gives this process the child.
pid_t Host::Fork() const {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return -1;
  const pmd::Descriptor reading(ends[0]);
  pmd::Descriptor writing(ends[1]);
  const pid_t go_between = fork();
  long child = -ECHILD;
  if (go_between == 0) {
    const bool joined = JoinUsers() && setns(namespaces_[kPid].get(), CLONE_NEWPID) == 0;
    child = joined ? syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0) : -1;
    if (child == 0) return 0;
    if (child < 0) child = -errno;
    _exit(write(writing.get(), &child, sizeof child) < 0 ? 1 : 0);
  }
  if (go_between < 0) return -1;
  writing.Close();
  waitpid(go_between, nullptr, 0);
  if (read(reading.get(), &child, sizeof child) < 0) return -1;
  if (child < 0) errno = static_cast<int>(-child);
  return static_cast<pid_t>(std::max(child, -1L));
}

absl::Status Host::Enter() const {
  std::error_code deleted;
  const std::string working_folder = std::filesystem::current_path(deleted);
  for (const int kind : {kNetwork, kUts, kIpc, kMount}) {
    if (setns(namespaces_[kind].get(), 0) != 0) return CannotEnter(index_, "setns");
  }
  // A command that came from another host has the shim, which would show it that host's files.
  unsetenv(pmd::kRootVariable);
  if (const std::string failed = MountFilesOf(root_, index_); !failed.empty()) {
    return CannotEnter(index_, failed);
  }
  if (!deleted && chdir(working_folder.c_str()) != 0) return CannotEnter(index_, working_folder);
  return KeepCapabilities() ? absl::OkStatus() : CannotEnter(index_, "capabilities");
}

absl::Status Host::JoinNetwork() const {
  const bool joined = JoinUsers() && setns(namespaces_[kNetwork].get(), CLONE_NEWNET) == 0;
  return joined ? absl::OkStatus() : CannotEnter(index_, "setns");
}

}  // namespace uroce::cluster
