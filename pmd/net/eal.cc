#include "pmd/net/eal.h"

#include <dlfcn.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_log.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "pmd/ipc/os/shortage.h"
#include "pmd/net/dpdk.h"
#include "pmd/net/libc_overrides.h"

namespace uroce::pmd {
namespace {

// The first errors name the cause. Later ones only pass the failure up.
constexpr size_t kMaxLogBytes = 240;
constexpr const char* kPoolDriver = "mempool_ring";
constexpr const char* kNoDirectory = "/dev/null";

std::mutex log_mutex;
std::string logged_errors;

ssize_t RecordLog(void* /*cookie*/, const char* text, size_t size) {
  const std::string_view line(text, size);
  const bool expected = line.find(kNoDirectory) != std::string_view::npos;
  const std::lock_guard lock(log_mutex);
  if (!expected && logged_errors.size() < kMaxLogBytes) logged_errors.append(line);
  return static_cast<ssize_t>(size);
}

// Undoes what DPDK's start does to its caller, and keeps its threads from taking signals.
class ThreadGuard {
 public:
  ThreadGuard() {
    sched_getaffinity(0, sizeof cpus_, &cpus_);
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &signals_);
  }
  ThreadGuard(const ThreadGuard&) = delete;
  ThreadGuard& operator=(const ThreadGuard&) = delete;
  ~ThreadGuard() {
    pthread_sigmask(SIG_SETMASK, &signals_, nullptr);
    sched_setaffinity(0, sizeof cpus_, &cpus_);
  }

 private:
  cpu_set_t cpus_{};
  sigset_t signals_{};
};

bool NeedsHardware(const Settings& settings) {
  return !settings.dpdk.empty() && !IsVirtualDevice(settings.dpdk);
}

size_t HeapMebibytes(const Settings& settings) { return settings.dpdk.empty() ? 64 : 256; }

// The name without a version exists only where DPDK's development package is installed. The
// folder's name ends in the version, as in pmds-23.0.
std::string DriverPath(const std::string& name) {
  constexpr std::string_view kFolder = RTE_EAL_PMD_PATH;
  const std::string path = absl::StrCat(RTE_EAL_PMD_PATH, "/librte_", name, ".so");
  const std::string version(kFolder.substr(kFolder.rfind('-') + 1));
  const std::string versioned = absl::StrCat(path, ".", version);
  return access(versioned.c_str(), F_OK) == 0 ? versioned : path;
}

bool NeedsPortDriver(const Settings& settings) {
  return !settings.dpdk.empty() && !IsPacketDevice(settings.dpdk);
}

// The tarball carries its own DPDK beside the engine. Returns the files of its drivers by name,
// or nothing if the engine uses the system's DPDK.
std::map<std::string, std::string> BundledDrivers() {
  constexpr std::string_view kPrefix = "librte_";
  std::map<std::string, std::string> drivers;
  std::error_code absent;
  const auto folder = std::filesystem::read_symlink("/proc/self/exe", absent).parent_path();
  for (const auto& entry : std::filesystem::directory_iterator(folder / "bundled", absent)) {
    const std::string file = entry.path().filename();
    if (!file.starts_with("librte_net_") && !file.starts_with("librte_mempool_")) continue;
    drivers[file.substr(kPrefix.size(), file.find('.') - kPrefix.size())] = entry.path();
  }
  return drivers;
}

// Drivers register themselves as they load. DPDK's -d would refuse a tree that was unpacked
// anywhere under /tmp, from which the engine itself already runs.
absl::Status LoadBundledDrivers(const std::map<std::string, std::string>& drivers,
                                const Settings& settings) {
  std::vector<std::string> ports = {"net_af_packet"};
  bool has_port = !NeedsPortDriver(settings);
  for (const auto& [name, file] : drivers) {
    if (name.starts_with("net_")) ports.push_back(name);
    const bool named = settings.dpdk.starts_with(name);
    has_port |= named;
    if (!named && name != kPoolDriver) continue;
    if (dlopen(file.c_str(), RTLD_NOW) == nullptr) {
      return absl::InternalError(absl::StrCat("cannot load a DPDK driver: ", dlerror()));
    }
  }
  if (has_port) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the tarball has no DPDK driver for ", settings.dpdk, ", only ",
                   absl::StrJoin(ports, ", "), "; install the .deb or build from source"));
}

std::vector<std::string> EalArguments(const Settings& settings, bool bundled) {
  std::vector<std::string> arguments = {"uroce", "--no-telemetry", "--log-level=error",
                                        absl::StrCat("--lcores=0@", std::max(sched_getcpu(), 0))};
  const auto add = [&arguments](std::initializer_list<std::string> more) {
    arguments.insert(arguments.end(), more);
  };
  if (NeedsHardware(settings)) {
    add({"--in-memory", "-a", settings.dpdk});
  } else {
    // Only the pages that are used become resident.
    add({"--no-shconf", "--no-huge", "--no-pci", "-m", absl::StrCat(HeapMebibytes(settings))});
  }
  if (!bundled && !NeedsPortDriver(settings)) add({"-d", DriverPath(kPoolDriver)});
  return arguments;
}

absl::Status Start(const Settings& settings) {
  const std::map<std::string, std::string> drivers = BundledDrivers();
  const bool bundled = !drivers.empty();
  if (bundled) {
    if (absl::Status status = LoadBundledDrivers(drivers, settings); !status.ok()) return status;
  }
  FILE* log = fopencookie(nullptr, "w", {.write = RecordLog});
  rte_openlog_stream(log);
  // DPDK makes a directory here even when it has nothing to put in it, and goes on if it cannot.
  setenv("RUNTIME_DIRECTORY", kNoDirectory, 1);
  std::vector<std::string> arguments = EalArguments(settings, bundled);
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);

  const ThreadGuard guard;
  std::optional<EalShortcuts> shortcuts;
  // The system's drivers must not join the bundled ones.
  if (bundled || !NeedsPortDriver(settings)) shortcuts.emplace();
  const bool started = rte_eal_init(static_cast<int>(arguments.size()), argv.data()) >= 0;
  unsetenv("RUNTIME_DIRECTORY");
  if (started) return absl::OkStatus();
  const std::string errors = TakeDpdkErrors();
  // Its threads and tables need room beside its heap.
  const std::string shortage = FindShortage(2 * HeapMebibytes(settings) << 20);
  if (!shortage.empty()) {
    return absl::ResourceExhaustedError(absl::StrCat("DPDK did not start", errors, ": ", shortage));
  }
  if (bundled) return absl::InternalError(absl::StrCat("DPDK did not start", errors));
  if (!NeedsHardware(settings)) {
    return absl::InternalError(absl::StrCat("DPDK did not start", errors,
                                            "; check that its drivers are in ", RTE_EAL_PMD_PATH));
  }
  return absl::FailedPreconditionError(
      absl::StrCat("DPDK did not start for the device ", settings.dpdk, errors,
                   "; a PCI device needs root and hugepages (dpdk-hugepages.py --setup 256M); ",
                   AdviceOnBinding(settings.dpdk)));
}

}  // namespace

bool IsVirtualDevice(std::string_view devargs) {
  return devargs.starts_with("net_") || devargs.starts_with("eth_") ||
         devargs.starts_with("virtio_user");
}

bool IsPacketDevice(std::string_view devargs) {
  return devargs.starts_with("net_af_packet") || devargs.starts_with("eth_af_packet");
}

std::string AdviceOnBinding(const std::string& devargs) {
  std::string address = devargs.substr(0, devargs.find(','));
  if (std::ranges::count(address, ':') == 1) address.insert(0, "0000:");
  std::error_code absent;
  const std::string driver =
      std::filesystem::read_symlink("/sys/bus/pci/devices/" + address + "/driver", absent)
          .filename();
  if (driver == "mlx5_core" || driver == "mlx4_core" || driver == "mana") {
    return absl::StrCat("leave it bound to ", driver,
                        ", which DPDK shares it with, and load that NIC's RDMA driver too");
  }
  return absl::StrCat(
      "check the address (dpdk-devbind.py --status), and bind the device to "
      "vfio-pci (dpdk-devbind.py -b vfio-pci ",
      address, ")");
}

std::string TakeDpdkErrors() {
  std::string errors;
  {
    const std::lock_guard lock(log_mutex);
    errors.swap(logged_errors);
  }
  absl::StripAsciiWhitespace(&errors);
  if (errors.empty()) return "";
  return absl::StrCat(" (DPDK: ", absl::StrReplaceAll(errors, {{"\n", "; "}}), ")");
}

absl::Status DpdkFailure(const char* what, int error) {
  return absl::InternalError(
      absl::StrCat("cannot ", what, ": ", rte_strerror(error), TakeDpdkErrors()));
}

absl::Status StartDpdk(const Settings& settings) {
  static const absl::Status status = Start(settings);
  return status;
}

}  // namespace uroce::pmd
