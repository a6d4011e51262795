#include <nlohmann/json.hpp>

#include "faults/language.h"
#include "tools/explore/formats.h"

namespace uroce::explore {
namespace {

using Json = nlohmann::ordered_json;

std::string Dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::vector<std::string> SpecsOf(const Injections& faults) {
  std::vector<std::string> specs;
  for (const Injection& fault : faults) specs.push_back(fault.Spec());
  return specs;
}

Json JsonOf(const Finding& finding) {
  Json stacks = Json::array();
  for (const Exhibit& exhibit : finding.exhibits) {
    stacks.push_back({{"heading", exhibit.heading}, {"lines", exhibit.lines}});
  }
  return {{"id", finding.id},
          {"kind", finding.symptom.kind},
          {"title", finding.title},
          {"process", finding.symptom.process},
          {"faults", SpecsOf(finding.faults)},
          {"command", finding.command},
          {"repeats", finding.repeats},
          {"tries", finding.tries},
          {"cases", finding.cases},
          {"stacks", stacks},
          {"output", finding.output},
          {"folder", finding.folder},
          {"capture", finding.has_capture ? Json(finding.folder + "/capture.pcapng") : Json()}};
}

Json JsonOf(const Target& target) {
  Json attempts = Json::array();
  for (const Attempt& attempt : target.attempts) {
    attempts.push_back({{"faults", SpecsOf(attempt.faults)}, {"outcome", NameOf(attempt.outcome)}});
  }
  return {{"process", target.process},
          {"what", target.what},
          {"places", target.places},
          {"attempts", attempts}};
}

}  // namespace

std::string ToJson(const Result& result) {
  using Seconds = std::chrono::duration<double>;
  Json json = {{"verdict", result.CountUnignored() > 0 ? "findings" : "no finding"},
               {"runs", result.runs},
               {"reruns", result.reruns},
               {"seed", result.seed},
               {"seconds", Seconds(result.elapsed).count()},
               {"clean_seconds", Seconds(result.clean_duration).count()},
               {"interrupted", result.interrupted},
               {"untried", result.Count(Outcome::kUntried)},
               {"unrepeated", result.unrepeated},
               {"outcomes", Json::object()},
               {"findings", Json::array()},
               {"ignored", Json::array()},
               {"never_called", result.never_called},
               {"sites", Json::array()}};
  for (const auto& [outcome, count] : result.outcomes) json["outcomes"][NameOf(outcome)] = count;
  for (const Finding& finding : result.findings) {
    json[finding.ignored ? "ignored" : "findings"].push_back(JsonOf(finding));
  }
  for (const Target& target : result.targets) json["sites"].push_back(JsonOf(target));
  return Dump(json);
}

std::string CaseToJson(const Injections& faults) {
  Json list = Json::array();
  for (const Injection& fault : faults) {
    list.push_back({{"effect", fault.effect},
                    {"process", fault.process},
                    {"site", fault.site},
                    {"call", fault.call},
                    {"verb", fault.verb},
                    {"story", fault.story},
                    {"hidden", fault.hidden}});
  }
  return Dump({{"faults", list}});
}

absl::StatusOr<Injections> CaseFromJson(const std::string& text) try {
  const Json json = Json::parse(text);
  Injections faults;
  for (const Json& fault : json.at("faults")) {
    faults.push_back({fault.at("effect"), fault.at("process"), fault.at("site"), fault.at("call"),
                      fault.at("verb"), fault.at("story"), fault.at("hidden")});
  }
  if (const auto parsed = faults::ParseFaults(SpecsOf(faults)); !parsed.ok())
    return parsed.status();
  return faults;
} catch (const Json::exception& error) {
  return absl::InvalidArgumentError(error.what());
}

}  // namespace uroce::explore
