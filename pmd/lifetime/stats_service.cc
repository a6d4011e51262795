#include "pmd/lifetime/stats_service.h"

#include <algorithm>
#include <cstdio>

#include "pmd/engine/process_table.h"
#include "pmd/ipc/os/clock.h"
#include "pmd/sysfs/sysfs_tree.h"

namespace uroce::pmd {

StatsService::StatsService(const Settings& settings, EventLoop& loop, ControlServer& server,
                           Nic& nic)
    : settings_(settings), loop_(loop), nic_(nic), ports_(nic.network().devices().size()) {
  NoteLinks();
  nic.network().OnDevicesChanged([this] { NoteLinks(); });
  server.Handle<GetStats>([this](Connection& from, auto, Message&) { OnGetStats(from); });
}

absl::Status StatsService::Publish(uint32_t host, const std::string& root) {
  if (hosts_.contains(host)) return absl::OkStatus();
  Network& network = nic_.network().OfHost(host);
  const auto write = [this, &network, root] {
    return WriteSysfsTree(root, network.devices(), settings_.placements);
  };
  if (absl::Status written = write(); !written.ok()) return written;
  network.OnDevicesChanged([write] {
    if (const absl::Status status = write(); !status.ok()) {
      std::fprintf(stderr, "%s\n", std::string(status.message()).c_str());
    }
  });
  const uint32_t count = network.devices_per_host();
  hosts_.try_emplace(host, loop_, nic_, host, root,
                     [this, host, count] { return Devices(host * count, count); });
  return absl::OkStatus();
}

void StatsService::NoteLinks() {
  for (size_t index = 0; index < ports_.size(); ++index) {
    const bool up = nic_.network().devices()[index].link_up;
    if (std::exchange(ports_[index].up, up) && !up) ++ports_[index].times_down;
  }
}

std::vector<DeviceStats> StatsService::Devices(uint32_t first, uint32_t count) const {
  std::vector<DeviceStats> devices = nic_.processes().ledger().SumByDevice(first, count);
  // What no QP has counted can be put down to a device only if there is no other.
  if (ports_.size() == 1) devices.front().counters = nic_.TotalCounters();
  for (size_t index = 0; index < devices.size(); ++index) {
    devices[index].link_up = ports_[first + index].up;
    devices[index].times_link_went_down = ports_[first + index].times_down;
  }
  return devices;
}

void StatsService::OnGetStats(Connection& connection) const {
  ProcessTable& processes = nic_.processes();
  GetStats::Reply reply{.taken = Now(),
                        .totals = nic_.TotalCounters(),
                        .hosts = settings_.hosts.value_or(0),
                        .devices = static_cast<uint32_t>(ports_.size()),
                        .qps = static_cast<uint32_t>(processes.ledger().open_qps()),
                        .processes = static_cast<uint32_t>(processes.all().size())};
  const Descriptor file = SharedMemory::CreateFile("uroce-stats", reply.FileBytes());
  const SharedMemory memory(file);
  if (memory.size() == 0) return connection.Refuse(errno == EMFILE ? ENFILE : errno);
  auto* records = reinterpret_cast<roce::QpRecord*>(memory.data());
  processes.ledger().CopyOpenRecords(records);
  auto* next = reinterpret_cast<ProcessStats*>(records + reply.qps);
  for (const auto& [id, process] : processes.all()) *next++ = processes.StatsOf(process);
  std::ranges::copy(Devices(0, reply.devices), reinterpret_cast<DeviceStats*>(next));
  connection.Reply(reply, {}, std::array{file.get()});
}

}  // namespace uroce::pmd
