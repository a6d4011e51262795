// `uroce doctor` tries each thing that it reports on, and sends nothing.

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "pmd/ipc/os/hardware_roce.h"
#include "pmd/ipc/os/shortage.h"
#include "tools/command/commands.h"
#include "tools/command/engine.h"
#include "tools/command/installation.h"
#include "tools/command/report.h"

namespace uroce::tools {
namespace {

constexpr char kVerbsLibrary[] = "libibverbs.so.1";

// Empty if all is well. Otherwise the cause and the cure.
using Problem = std::string;

Problem Unless(bool works, const char* problem) { return works ? "" : problem; }

template <typename Probe>
bool SucceedsInChild(Probe probe) {
  std::signal(SIGCHLD, SIG_DFL);
  const pid_t child = fork();
  if (child == 0) _exit(probe() ? 0 : 1);
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

// The shim loads only with a new program, so this runs the command itself again.
Problem TryDevice() {
  const pmd::Settings settings{.name = absl::StrCat("doctor-", getpid())};
  absl::StatusOr<Engine> engine = Engine::Join(settings, Engine::Stay::kUntilLeave);
  if (!engine.ok()) return std::string(engine.status().message());
  const absl::StatusOr<Variables> variables = engine->Environment();
  const bool opened = variables.ok() && SucceedsInChild([&] {
                        Export(*variables);
                        return execl("/proc/self/exe", "uroce", kProbeCommand, nullptr) == 0;
                      });
  engine->Leave(true).IgnoreError();
  return Unless(opened, "the engine starts, but libibverbs cannot open uroce0");
}

Problem TryVerbsLibrary() {
  return Unless(dlopen(kVerbsLibrary, RTLD_LAZY) != nullptr, "install the package libibverbs1");
}

Problem TryRdmaCmLibrary() {
  return Unless(dlopen("librdmacm.so.1", RTLD_LAZY) != nullptr, "install the package librdmacm1");
}

Problem TryUdp() {
  const pmd::Descriptor udp(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const sockaddr_in any{.sin_family = AF_INET, .sin_port = htons(roce::kRocePort)};
  if (bind(udp.get(), reinterpret_cast<const sockaddr*>(&any), sizeof any) == 0) return "";
  return absl::StrCat("UDP port ", roce::kRocePort, ": ", std::strerror(errno),
                      ". End the engine or Soft-RoCE device that has it");
}

bool CanOpenPacketSocket() {
  return pmd::Descriptor(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0)).valid();
}

Problem TryInterface() {
  return Unless(CanOpenPacketSocket(), "needs CAP_NET_RAW: use sudo, or --udp instead");
}

Problem TryHardwareRoce() {
  const auto found = pmd::FindHardwareRoce();
  return found.empty() ? "" : found.begin()->second;
}

Problem TryHosts() {
  const pmd::Settings settings{.name = absl::StrCat("doctor-hosts-", getpid()), .hosts = 1};
  absl::StatusOr<Engine> engine = Engine::Join(settings, Engine::Stay::kUntilLeave);
  return std::string((engine.ok() ? engine->Leave(true) : engine.status()).message());
}

Problem TryHugepages() {
  std::ifstream memory("/proc/meminfo");
  std::string word;
  while (memory >> word && word != "HugePages_Free:") {
  }
  int pages = 0;
  return Unless(memory >> pages && pages > 0, "none is free: `sudo sysctl vm.nr_hugepages=256`");
}

Problem TryVfio() {
  return Unless(access("/dev/vfio/vfio", R_OK | W_OK) == 0,
                "`sudo modprobe vfio-pci`, then bind the NIC with dpdk-devbind.py, unless its "
                "driver is mlx4, mlx5 or mana");
}

struct Check {
  const char* subject;
  Problem (*attempt)();
  bool required = false;
};

constexpr Check kChecks[] = {
    {"libibverbs", TryVerbsLibrary, true},
    {"the device, on this host", TryDevice, true},
    {"librdmacm", TryRdmaCmLibrary},
    {"--udp", TryUdp},
    {"--iface", TryInterface},
    {"RoCE packets reach the kernel, for --udp and --iface", TryHardwareRoce},
    {"namespaces, for --hosts", TryHosts},
    {"hugepages, for --dpdk on a PCI NIC", TryHugepages},
    {"VFIO, for --dpdk on a PCI NIC", TryVfio},
};

template <typename Function>
Function* Verb(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

}  // namespace

int Doctor() {
  std::string report;
  bool usable = true;
  for (const Check& check : kChecks) {
    Problem problem = check.attempt();
    // A lack of descriptors, memory or processes fails any attempt, whose cure would then mislead.
    if (const Problem shortage = pmd::FindShortage(); !problem.empty() && !shortage.empty()) {
      problem = shortage;
    }
    absl::StrAppendFormat(&report, "%-4s %s%s%s\n", problem.empty() ? "yes" : "no", check.subject,
                          problem.empty() ? "" : ": ", problem);
    usable = usable && (problem.empty() || !check.required);
  }
  const int status = Print(report);
  return status == 0 && !usable ? kExitNo : status;
}

int ProbeDevice() {
  void* library = dlopen(kVerbsLibrary, RTLD_NOW);
  if (library == nullptr) return kExitNo;
  ibv_device** devices =
      Verb<decltype(ibv_get_device_list)>(library, "ibv_get_device_list")(nullptr);
  if (devices == nullptr) return kExitNo;
  const bool opened = devices[0] != nullptr &&
                      Verb<decltype(ibv_open_device)>(library, "ibv_open_device")(devices[0]);
  Verb<decltype(ibv_free_device_list)>(library, "ibv_free_device_list")(devices);
  return opened ? 0 : kExitNo;
}

}  // namespace uroce::tools
