// What `uroce stats` prints, as text or as JSON.

#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "pmd/ipc/settings/hosts.h"
#include "roce/explain/describe.h"
#include "tools/stats/command.h"
#include "tools/stats/tables.h"

namespace uroce::stats {
namespace {

using Json = nlohmann::ordered_json;
using roce::Counter;

Json CountersJson(const roce::Counters& counters) {
  // A copy is far quicker than looking up each name for each of many QPs.
  static const Json blank = [] {
    Json object;
    for (const std::string_view name : roce::kCounterNames) object[std::string(name)] = 0;
    return object;
  }();
  Json object = blank;
  const uint64_t* value = counters.values.data();
  for (Json& field : object) field = *value++;
  return object;
}

void Append(Json& list, Json object, const Snapshot& snapshot, uint32_t host,
            const Activity& activity) {
  if (snapshot.is_cluster) object["host"] = pmd::HostName(host);
  const auto rate = [&](Counter counter) {
    return std::llround(snapshot.PerSecond(activity, counter));
  };
  object["per_second"] = {{"tx_packets", rate(Counter::kTxPackets)},
                          {"tx_payload_bytes", rate(Counter::kTxPayloadBytes)},
                          {"rx_packets", rate(Counter::kRxPackets)},
                          {"rx_payload_bytes", rate(Counter::kRxPayloadBytes)}};
  object["counters"] = CountersJson(activity.total);
  list.push_back(std::move(object));
}

Json Describe(const Qp& qp, const Snapshot& snapshot) {
  const roce::QpRecord& record = qp.record;
  const auto only_if = [](bool known, Json value) { return known ? std::move(value) : Json(); };
  return {{"qp", record.number},
          {"device", snapshot.NameOf(record.device)},
          {"pid", record.pid},
          {"type", std::string(NameOf(record.type))},
          {"state", std::string(NameOf(record.state))},
          {"peer_qp", only_if(qp.IsConnected(), record.peer_qp)},
          {"peer_address", only_if(qp.IsConnected(), record.peer_address.ToString())},
          {"path_mtu", only_if(qp.IsConnected(), record.path_mtu)},
          {"paced_bits_per_second", only_if(record.paced_rate != 0, record.paced_rate)},
          {"failure", only_if(!record.failure.empty(), Describe(record.failure))}};
}

std::string ToJson(const std::string& engine, const Snapshot& snapshot) {
  Json devices = Json::array();
  for (const Device& device : snapshot.devices) {
    Append(devices,
           {{"name", snapshot.NameOf(device.number)},
            {"state", device.link_up ? "ACTIVE" : "DOWN"},
            {"qps", device.qps}},
           snapshot, snapshot.HostOf(device.number), device.activity);
  }
  Json processes = Json::array();
  for (const Process& process : snapshot.processes) {
    Append(processes,
           {{"pid", process.pid},
            {"command", process.command},
            {"state", process.state},
            {"qps", process.qps},
            {"pds", process.holdings.pds},
            {"cqs", process.holdings.cqs},
            {"srqs", process.holdings.srqs},
            {"mrs", process.holdings.mrs},
            {"registered_bytes", process.holdings.registered_bytes}},
           snapshot, process.host, process.activity);
  }
  Json qps = Json::array();
  for (const Qp& qp : snapshot.qps) {
    Append(qps, Describe(qp, snapshot), snapshot, snapshot.HostOf(qp.record.device), qp.activity);
  }
  const Json document = {{"name", engine},
                         {"counters", CountersJson(snapshot.totals)},
                         {"devices", std::move(devices)},
                         {"processes", std::move(processes)},
                         {"qps", std::move(qps)}};
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

absl::StatusOr<std::string> Report(const std::string& engine, const TakeSnapshot& take,
                                   bool as_json) {
  const absl::StatusOr<Snapshot> snapshot = TakeWithRates(take);
  if (!snapshot.ok()) return snapshot.status();
  if (as_json) return ToJson(engine, *snapshot);
  std::string text;
  for (size_t i = 0; i < roce::kCounterNames.size(); ++i) {
    absl::StrAppendFormat(&text, "%-24s %d\n", std::string(roce::kCounterNames[i]),
                          snapshot->totals.values[i]);
  }
  const bool totals_say_all = snapshot->devices.size() == 1 && snapshot->processes.empty();
  return totals_say_all ? text : text + AllTables(*snapshot);
}

}  // namespace uroce::stats
