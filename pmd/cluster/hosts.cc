#include "pmd/cluster/hosts.h"

#include <sys/socket.h>

#include <cstdio>
#include <fstream>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "faults/injector.h"
#include "pmd/sysfs/tree_writer.h"

namespace uroce::pmd {
namespace {

// What the administrator of an RDMA cluster would set. None of it forces a transport.
constexpr char kOpenMpiSettings[] =
    R"(# Debian excludes UCX, and Open MPI prefers it only on the devices of a list.
pml = ^v
osc = ^pt2pt
opal_common_ucx_devices = uroce*,mlx*
# The hosts share the machine's cores.
rmaps_base_oversubscribe = 1
hwloc_base_binding_policy = none
mpi_yield_when_idle = 1
orte_default_hostfile = )";

std::string TextOf(const char* path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

absl::Status WriteSharedFiles(const Settings& settings, const std::string& root) {
  std::string addresses;
  std::string names;
  std::string slots;
  for (uint32_t host = 0; host < settings.hosts.value_or(0); ++host) {
    const std::string name = HostName(host);
    absl::StrAppend(&names, name, "\n");
    // With a slot for each of the machine's cores, the first host would get all the ranks.
    absl::StrAppend(&slots, name, " slots=1\n");
    for (uint32_t rail = 0; rail < settings.devices.value_or(1); ++rail) {
      absl::StrAppend(&addresses, HostAddress(host, rail).ToString(), " ",
                      rail == 0 ? name + " " : "", name, "-", RailInterface(rail), "\n");
    }
  }
  TreeWriter tree(root);
  tree.ReplaceBytes(kHostsFile, addresses + TextOf("/etc/hosts"));
  tree.ReplaceBytes(kHostListFile, names);
  tree.ReplaceBytes(kOpenMpiHostsFile, slots);
  tree.Replace(kOpenMpiSettingsFile, absl::StrCat(kOpenMpiSettings, root, "/", kOpenMpiHostsFile));
  tree.MakeFolder(kSharedMemoryFolder);
  tree.MakeFolder(kSpareFolder);
  return tree.status();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Hosts>> Hosts::Make(const Settings& settings,
                                                   const std::string& root) {
  if (absl::Status status = WriteSharedFiles(settings, root); !status.ok()) return status;
  absl::StatusOr<std::unique_ptr<Keeper>> keeper = Keeper::Start(settings, root);
  if (!keeper.ok()) return keeper.status();
  auto hosts = std::make_unique<Hosts>(settings, root, *std::move(keeper));
  const absl::Status built =
      hosts->rails_.Build(*hosts->keeper_, settings.mtu.value_or(kLocalEthernetMtu));
  if (!built.ok()) return built;
  return hosts;
}

Hosts::Hosts(const Settings& settings, std::string root, std::unique_ptr<Keeper> keeper)
    : root_(std::move(root)),
      keeper_(std::move(keeper)),
      rails_(settings, *keeper_),
      powered_off_by_(keeper_->hosts().size()) {}

void Hosts::Serve(EventLoop& loop, ControlServer& server, Nic& nic, Publish publish,
                  const std::function<void()>& on_lost) {
  publish_ = std::move(publish);
  for (uint32_t host = 0; host < keeper_->hosts().size(); ++host) {
    Descriptor& listener = keeper_->hosts()[host].listener;
    listen(listener.get(), SOMAXCONN);  // Clients then see this process as their peer.
    server.AddListener(std::move(listener), host);
  }
  server.Handle<EnterHost>([this](Connection& from, const EnterHost& request, Message&) {
    OnEnter(from, request.host == EnterHost::kOwnHost ? from.host() : request.host);
  });
  nic.OnFaultsInForce(std::bind_front(&Hosts::Apply, this));
  keeper_watch_.emplace(loop, keeper_->fd(), [on_lost] {
    std::fputs("the cluster's uroce-keeper process was killed, and all hosts with it\n", stderr);
    on_lost();
  });
}

// A host's many files are written only once a program needs them.
absl::Status Hosts::Prepare(uint32_t host) {
  if (prepared_.contains(host)) return absl::OkStatus();
  TreeWriter tree(HostFolder(root_, host));
  tree.MakeFolder("");
  tree.Replace(kHostNameFile, HostName(host));
  // UCX and NCCL tell machines apart by this.
  tree.ReplaceBytes(kBootIdFile, TextOf("/proc/sys/kernel/random/uuid"));
  absl::Status status =
      tree.status().ok() ? publish_(host, HostFolder(root_, host)) : tree.status();
  if (status.ok()) prepared_.insert(host);
  return status;
}

void Hosts::OnEnter(Connection& connection, uint32_t host) {
  const auto hosts = static_cast<uint32_t>(keeper_->hosts().size());
  if (host >= hosts) {
    return connection.Refuse(ENODEV, absl::StrCat("there is no ", HostName(host), ": the last is ",
                                                  HostName(hosts - 1)));
  }
  if (!powered_off_by_[host].empty()) {
    return connection.Refuse(EHOSTDOWN, absl::StrCat(HostName(host), " is off, until the fault '",
                                                     powered_off_by_[host], "' ends"));
  }
  if (const absl::Status status = Prepare(host); !status.ok()) {
    return connection.Refuse(EIO, std::string(status.message()));
  }
  connection.Reply(host, {}, keeper_->NamespacesOf(host));
}

void Hosts::Apply(const faults::Faults& in_force) {
  // The cables go first, so that no FIN or RST gets out.
  rails_.Apply(in_force);
  for (uint32_t host = 0; host < powered_off_by_.size(); ++host) {
    const auto cause = std::ranges::find_if(in_force, [host](const faults::Fault& fault) {
      return fault.kind == faults::FaultKind::kPowerOff &&
             faults::Fits(fault.limits, {.cluster_host = host + 1});
    });
    const bool is_off = cause != in_force.end();
    if (std::exchange(powered_off_by_[host], is_off ? cause->spec : "").empty() && is_off) {
      keeper_->KillProcessesOf(host);
    }
  }
}

}  // namespace uroce::pmd
