#include <nlohmann/json.hpp>

#include "tools/check/formats.h"
#include "tools/report/text.h"

namespace uroce::check {
namespace {

using Json = nlohmann::ordered_json;

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json JsonOf(const Latency& latency) {
  if (latency.count == 0) return nullptr;
  Json json;
  json["count"] = latency.count;
  json["min"] = latency.least.count();
  json["mean"] = latency.mean().count();
  json["max"] = latency.most.count();
  return json;
}

Json JsonOf(const End& end) {
  const Traffic& traffic = end.traffic;
  Json json;
  json["address"] = end.address.ToString();
  json["qp"] = OrNull(end.qp);
  const std::pair<const char*, uint64_t> counts[] = {
      {"requests", traffic.packets},    {"retransmitted", traffic.retransmitted},
      {"responses", traffic.responses}, {"sends", traffic.sends},
      {"writes", traffic.writes},       {"reads", traffic.reads},
      {"atomics", traffic.atomics},     {"flushes", traffic.flushes},
      {"bytes", traffic.bytes}};
  for (const auto& [name, count] : counts) json[name] = count;
  json["path_mtu"] = traffic.path_mtu != 0 ? Json(traffic.path_mtu) : Json();
  json["duration_ns"] = (traffic.end - traffic.start).count();
  json["goodput_bits_per_second"] = traffic.goodput_bits_per_second();
  json["ack_latency_ns"] = JsonOf(traffic.ack_latency);
  json["nak_latency_ns"] = JsonOf(traffic.nak_latency);
  Json& lost = json["time_lost_ns"];
  lost["loss"] = traffic.lost_to_loss.count();
  lost["timeout"] = traffic.lost_to_timeout.count();
  lost["rnr"] = traffic.lost_to_rnr.count();
  lost["reordering"] = traffic.lost_to_reordering.count();
  return json;
}

Json JsonOf(const Connection& connection) {
  Json json;
  json["service"] = NameOf(connection.service);
  json["paired_by"] = NameOf(connection.paired_by);
  for (const End& end : connection.ends) json["ends"].push_back(JsonOf(end));
  return json;
}

Json JsonOf(const Finding& finding) {
  const RuleInfo& info = InfoOf(finding.rule);
  Json json;
  json["rule"] = info.name;
  json["class"] = NameOf(info.kind);
  json["allowed"] = finding.allowed;
  json["frames"] = finding.frames;
  json["time_ns"] = finding.time.count();
  json["connection"] = OrNull(finding.connection);
  json["seen"] = finding.seen;
  json["expected"] = finding.expected.empty() ? Json() : Json(finding.expected);
  return json;
}

// One item a line, and one at a time: a tree of them all would take far more memory than the text.
template <typename T>
void AppendArray(std::string& text, const char* key, const std::vector<T>& items) {
  text.append(",\n  \"").append(key).append("\": [");
  for (const T& item : items) {
    text.append(&item == items.data() ? "\n    " : ",\n    ").append(JsonOf(item).dump());
  }
  text.append(items.empty() ? "]" : "\n  ]");
}

}  // namespace

std::string ToJson(const Result& result) {
  Json json;
  json["file"] = report::Printable(result.file);
  json["verdict"] = !result.conforms() ? "violations" : result.stalls() > 0 ? "stalls" : "conforms";
  result.extent.AddTo(json);
  json["frames"] = result.extent.frames;
  json["roce_frames"] = result.roce_frames;
  json["frames_seen_twice"] = result.mirrored_frames;
  json["violations"] = result.Count(Class::kViolation);
  json["events"] = result.Count(Class::kEvent);
  json["gaps"] = result.Count(Class::kGap);
  json["not_checked"] = result.Count(Class::kNotChecked);
  json["warnings"] = Json::array();
  for (const std::string& warning : result.warnings) {
    json["warnings"].push_back(report::Printable(warning));
  }
  json["counts"] = Json::object();
  for (const RuleInfo& info : kRules) {
    const uint64_t count = result.counts[IndexOf(info.rule)];
    if (count > 0) json["counts"][std::string(info.name)] = count;
  }
  std::string text = json.dump(2);
  text.erase(text.rfind('\n'));  // Reopens the object.
  AppendArray(text, "findings", result.findings);
  AppendArray(text, "connections", result.connections);
  return text += "\n}\n";
}

}  // namespace uroce::check
