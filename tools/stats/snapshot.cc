#include "tools/stats/snapshot.h"

#include <algorithm>
#include <fstream>
#include <iterator>
#include <span>
#include <thread>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/os/shared_memory.h"
#include "pmd/ipc/settings/hosts.h"
#include "roce/explain/device_label.h"
#include "tools/cluster/host.h"

namespace uroce::stats {
namespace {

void ReadCommandAndState(Process& process) {
  std::ifstream file(absl::StrCat("/proc/", process.pid, "/stat"));
  std::string text;
  std::getline(file, text, '\0');
  // As in "42 (name) R ...", where the name may hold anything.
  const size_t open = text.find('(');
  const size_t close = text.rfind(") ");
  process.state = "unknown";
  // Inside a cluster, pids mean other processes than they do to the engine.
  if (open == std::string::npos || close == std::string::npos ||
      std::getenv(cluster::kHostListVariable) != nullptr)
    return;
  process.command = text.substr(open + 1, close - open - 1);
  const char state = text[close + 2];
  process.state = state == 'R' ? "running" : state == 'T' || state == 't' ? "stopped" : "sleeping";
}

// Both lists are in the order of `key`. What is new has done all its work since.
template <typename Item, typename Key>
void Subtract(std::vector<Item>& items, const std::vector<Item>& earlier, Key key) {
  auto old = earlier.begin();
  for (Item& item : items) {
    while (old != earlier.end() && key(*old) < key(item)) ++old;
    auto& recent = (item.activity.recent = item.activity.total).values;
    if (old == earlier.end() || key(*old) != key(item)) continue;
    for (size_t i = 0; i < recent.size(); ++i) {
      recent[i] -= std::min(recent[i], old->activity.total.values[i]);
    }
  }
}

}  // namespace

absl::StatusOr<Snapshot> Snapshot::From(const pmd::Answer<pmd::GetStats::Reply>& answer) {
  const pmd::GetStats::Reply& reply = answer.reply;
  const pmd::SharedMemory memory =
      answer.descriptors.empty() ? pmd::SharedMemory() : pmd::SharedMemory(answer.descriptors[0]);
  if (memory.size() != reply.FileBytes() || reply.devices < std::max(reply.hosts, 1U)) {
    return absl::ResourceExhaustedError("cannot map the engine's counters: raise ulimit -n and -v");
  }
  Snapshot snapshot{.is_cluster = reply.hosts != 0,
                    .devices_per_host = reply.devices / std::max(reply.hosts, 1U),
                    .taken = reply.taken,
                    .totals = reply.totals};
  const auto* records = reinterpret_cast<const roce::QpRecord*>(memory.data());
  std::vector<const roce::QpRecord*> ordered;
  for (const roce::QpRecord& record : std::span(records, reply.qps)) ordered.push_back(&record);
  std::sort(ordered.begin(), ordered.end(), [](auto* a, auto* b) { return a->number < b->number; });
  snapshot.qps.reserve(ordered.size());
  for (const roce::QpRecord* record : ordered) {
    uint32_t& device = snapshot.qps.emplace_back(Qp{*record, {record->counters}}).record.device;
    // From its label to the engine's number.
    const uint32_t host = std::max(device / roce::kLabelsPerHost, 1U) - 1;
    device = host * snapshot.devices_per_host + device % roce::kLabelsPerHost;
  }

  const auto* processes = reinterpret_cast<const pmd::ProcessStats*>(records + reply.qps);
  for (const pmd::ProcessStats& process : std::span(processes, reply.processes)) {
    snapshot.processes.push_back({.id = process.id,
                                  .pid = process.pid,
                                  .host = process.host,
                                  .qps = process.qps,
                                  .holdings = process.holdings,
                                  .activity = {process.counters}});
    ReadCommandAndState(snapshot.processes.back());
  }

  const auto* devices = reinterpret_cast<const pmd::DeviceStats*>(processes + reply.processes);
  for (uint32_t number = 0; number < reply.devices; ++number) {
    const pmd::DeviceStats& device = devices[number];
    snapshot.devices.push_back({number, device.link_up, device.qps, {device.counters}});
  }
  return snapshot;
}

std::string Snapshot::NameOf(uint32_t device) const {
  return absl::StrCat("uroce", device % devices_per_host);
}

std::string Snapshot::FullNameOf(uint32_t device) const {
  return (is_cluster ? pmd::HostName(HostOf(device)) + "/" : "") + NameOf(device);
}

void Snapshot::CompareWith(const Snapshot& earlier) {
  seconds = std::chrono::duration<double>(taken - earlier.taken).count();
  Subtract(devices, earlier.devices, [](const Device& device) { return device.number; });
  Subtract(processes, earlier.processes, [](const Process& process) { return process.id; });
  Subtract(qps, earlier.qps, [](const Qp& qp) { return qp.record.number; });
}

absl::StatusOr<Snapshot> TakeWithRates(const std::function<absl::StatusOr<Snapshot>()>& take,
                                       roce::Duration moment) {
  absl::StatusOr<Snapshot> first = take();
  if (!first.ok() || first->qps.empty()) return first;
  std::this_thread::sleep_for(moment);
  absl::StatusOr<Snapshot> second = take();
  if (!second.ok()) return first;
  second->CompareWith(*first);
  return second;
}

}  // namespace uroce::stats
