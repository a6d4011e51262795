#include "pmd/cluster/keeper.h"

#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "pmd/ipc/control/rendezvous.h"
#include "pmd/ipc/os/clock.h"
#include "pmd/ipc/os/output_file.h"
#include "pmd/ipc/os/shortage.h"
#include "pmd/net/netlink.h"

namespace uroce::pmd {
namespace {

constexpr int kKeeperChannel = 3;
constexpr unsigned long kKernelFiles = MS_NOSUID | MS_NODEV | MS_NOEXEC;

bool WriteSetting(const char* path, const std::string& text) {
  const Descriptor file(open(path, O_WRONLY | O_CLOEXEC));
  return file.valid() && WriteAll(file, text);
}

// The keeper's side. It tells the engine of each set of namespaces, or of the step that failed.
class Builder {
 public:
  Builder(const Settings& settings, std::string root)
      : settings_(settings), root_(std::move(root)) {}

  // Files keep their owner, because the user has the same number inside.
  void MapUser(uid_t user, gid_t group) const {
    Require(WriteSetting("/proc/self/setgroups", "deny") &&
                WriteSetting("/proc/self/uid_map", absl::StrCat(user, " ", user, " 1")) &&
                WriteSetting("/proc/self/gid_map", absl::StrCat(group, " ", group, " 1")),
            "map the user");
  }

  [[noreturn]] void Run() const {
    Require(
        mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) == 0 &&
            mount("proc", "/proc", "proc", kKernelFiles, nullptr) == 0 &&
            mount("tmpfs", In(kSharedMemoryFolder).c_str(), "tmpfs", MS_NOSUID | MS_NODEV, "") == 0,
        "mount /proc");
    Hand({"user", "pid", "mnt"}, {});
    for (uint32_t host = 0; host < settings_.hosts.value_or(0); ++host) MakeHost(host);
    // This comes last, so that the keeper is on no host.
    Leave();
    Hand({}, {Netlink::OpenSocket().get()});
    // Programs need this as they enter a host, but it is better refused now.
    Require(
        mount("sysfs", In(kSpareFolder).c_str(), "sysfs", kKernelFiles | MS_RDONLY, nullptr) == 0 &&
            umount2(In(kSpareFolder).c_str(), MNT_DETACH) == 0,
        "mount /sys");
    Hand({}, {});

    std::signal(SIGCHLD, SIG_IGN);  // Which reaps orphans.
    for (Message none; engine_.Receive(none) == 0;) {
    }
    // The engine was killed, and could not clear up.
    kill(-1, SIGKILL);
    umount2(In(kSharedMemoryFolder).c_str(), MNT_DETACH);
    std::error_code ignored;
    std::filesystem::remove_all(root_, ignored);
    _exit(0);
  }

 private:
  std::string In(const char* name) const { return absl::StrCat(root_, "/", name); }

  void Require(bool done, const char* step) const {
    if (done) return;
    engine_.Send({.error = errno, .text = step});
    _exit(1);
  }

  void Hand(std::initializer_list<const char*> namespaces,
            std::initializer_list<int> sockets) const {
    Message message;
    for (const char* name : namespaces) {
      message.descriptors.emplace_back(
          open(absl::StrCat("/proc/self/ns/", name).c_str(), O_RDONLY));
      Require(message.descriptors.back().valid(), "open a namespace");
    }
    Require(message.Attach({sockets.begin(), sockets.size()}), "open a socket");
    errno = engine_.Send(message);
    Require(errno == 0, "pass descriptors");
  }

  void Leave() const {
    Require(unshare(CLONE_NEWNET | CLONE_NEWUTS | CLONE_NEWIPC) == 0, "make a network namespace");
    // The rails stay silent while they are idle, and a partition has only IPv4 to cut.
    WriteSetting("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
  }

  void MakeHost(uint32_t host) const {
    Leave();
    const std::string name = HostName(host);
    Require(sethostname(name.c_str(), name.size()) == 0, "name a host");
    Descriptor listener;
    errno = ListenAsEngine(settings_.name, listener);
    Require(errno == 0, "open a socket");
    Hand({"net", "uts", "ipc"}, {Netlink::OpenSocket().get(), listener.get()});
  }

  const Settings& settings_;
  const std::string root_;
  const Channel engine_{Descriptor(kKeeperChannel)};
};

pid_t ForkInto(int namespaces) {
  return static_cast<pid_t>(
      syscall(SYS_clone, namespaces | CLONE_NEWPID | CLONE_NEWNS | SIGCHLD, 0, 0, 0, 0));
}

std::string CureForNamespaces() {
  int restricted = 0;
  std::ifstream("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") >> restricted;
  if (access("/.dockerenv", F_OK) == 0) {
    return "give `docker run` the options `--security-opt seccomp=unconfined --security-opt "
           "apparmor=unconfined --security-opt systempaths=unconfined`";
  }
  if (restricted != 0) return "run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`";
  return "allow them with `sudo sysctl user.max_user_namespaces=15000 "
         "user.max_net_namespaces=15000`, "
         "or in a container by turning off its seccomp profile and masked paths";
}

}  // namespace

absl::Status NamespacesRefused(const std::string& step, int error) {
  const bool forbidden = error == EPERM || error == EACCES || error == ENOSPC;
  return absl::FailedPreconditionError(
      absl::StrCat("--hosts cannot ", step, ": ", ErrorText(error),
                   forbidden ? ". It needs user namespaces: " + CureForNamespaces() : ""));
}

absl::StatusOr<std::unique_ptr<Keeper>> Keeper::Start(const Settings& settings,
                                                      const std::string& root) {
  auto [ours, theirs] = Channel::Pair();
  if (!ours.valid()) return NamespacesRefused("open a socket", errno);
  const uid_t user = geteuid();
  const gid_t group = getegid();
  // In a user namespace, root would lose its rights over other users' files.
  pid_t pid = user == 0 ? ForkInto(0) : -1;
  const bool needs_user = pid < 0;
  if (needs_user) pid = ForkInto(CLONE_NEWUSER);
  if (pid < 0) return NamespacesRefused("make a namespace", errno);
  if (pid == 0) {
    dup2(theirs.fd(), kKeeperChannel);
    closefrom(kKeeperChannel + 1);
    prctl(PR_SET_NAME, "uroce-keeper");
    if (chdir("/") != 0) _exit(1);
    const Builder builder(settings, root);
    if (needs_user) builder.MapUser(user, group);
    builder.Run();
  }
  theirs = {};
  auto keeper = std::make_unique<Keeper>(pid, std::move(ours));

  std::vector<std::vector<Descriptor>> sets;
  while (sets.empty() || !sets.back().empty()) {
    Message message;
    const int error = keeper->channel_.Receive(message);
    if (error != 0 || message.error != 0) {
      return NamespacesRefused(message.text.empty() ? "take the namespaces" : message.text,
                               error != 0 ? error : message.error);
    }
    sets.push_back(std::move(message.descriptors));
  }
  sets.pop_back();
  keeper->shared_ = std::move(sets.front());
  keeper->switch_room_ = std::move(sets.back().front());
  for (std::vector<Descriptor>& set : std::span(sets).subspan(1, sets.size() - 2)) {
    keeper->hosts_.push_back({std::move(set[0]), std::move(set[1]), std::move(set[2]),
                              std::move(set[3]), std::move(set[4])});
  }
  return keeper;
}

// It is gone once all in its namespace have been reaped, which a stopped `uroce run` can put off.
Keeper::~Keeper() {
  kill(pid_, SIGKILL);
  const roce::Time deadline = Now() + std::chrono::seconds(5);
  while (waitpid(pid_, nullptr, WNOHANG) == 0 && Now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

std::array<int, EnterHost::kNamespaces> Keeper::NamespacesOf(uint32_t host) const {
  const Host& own = hosts_[host];
  return {shared_[0].get(),  shared_[1].get(), shared_[2].get(),
          own.network.get(), own.uts.get(),    own.ipc.get()};
}

// It goes round again for any children that were born meanwhile. The dying keep their namespaces
// for a while, so it remembers them.
void Keeper::KillProcessesOf(uint32_t host) const {
  struct stat wanted {};
  if (fstat(hosts_[host].uts.get(), &wanted) != 0) return;
  std::set<std::string> killed;
  for (size_t before = SIZE_MAX; std::exchange(before, killed.size()) != killed.size();) {
    const std::unique_ptr<DIR, int (*)(DIR*)> processes(opendir("/proc"), closedir);
    while (const dirent* entry = processes ? readdir(processes.get()) : nullptr) {
      if (!absl::ascii_isdigit(entry->d_name[0])) continue;
      // Unlike the pid, this cannot come to mean another process.
      const Descriptor process(openat(dirfd(processes.get()), entry->d_name, O_RDONLY | O_CLOEXEC));
      struct stat found {};
      if (fstatat(process.get(), "ns/uts", &found, 0) == 0 && found.st_ino == wanted.st_ino &&
          syscall(SYS_pidfd_send_signal, process.get(), SIGKILL, nullptr, 0) == 0) {
        killed.insert(entry->d_name);
      }
    }
  }
}

}  // namespace uroce::pmd
