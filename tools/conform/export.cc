#include "tools/conform/export.h"

#include <unistd.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "capture_file/writer.h"
#include "tools/conform/protocol_text.h"
#include "tools/report/output.h"
#include "tools/report/text.h"

namespace uroce::conform {
namespace {

using Document = nlohmann::ordered_json;

// A case may have any name, such as ../x.
std::string FileNameFor(const std::string& name) {
  std::string file;
  for (const char c : name) {
    const bool plain =
        absl::ascii_isalnum(c) || c == '-' || c == '_' || (c == '.' && !file.empty());
    file += plain ? std::string(1, c)
                  : absl::StrCat("%", absl::Hex(static_cast<uint8_t>(c), absl::kZeroPad2));
  }
  return file;
}

Document SetupOf(const Connection& connection) {
  const roce::Envelope& envelope = connection.envelope;
  Document setup = {{"ip", envelope.destination.ToString()},
                    {"mac", roce::ToString(envelope.destination_mac)},
                    {"peer_ip", envelope.source.ToString()},
                    {"peer_mac", roce::ToString(envelope.source_mac)},
                    {"msn", connection.opened.msn}};
  const auto add = [&setup](const std::string& name, uint64_t number) { setup[name] = number; };
  const Request request{.command = Command::kOpen, .setup = connection.setup};
  const Reply reply{.opened = connection.opened};
  VisitRequest(request, add);
  VisitReply(request.command, reply, add);
  return setup;
}

// Each field has the ranges that it may lie in.
Document DocumentOf(const Pattern& pattern) {
  Document document = {{"name", pattern.name}, {"fields", Document::object()}};
  for (const auto& [name, ranges] : pattern.fields) {
    const auto value = [is_psn = name == "psn"](uint64_t number) {
      return is_psn ? Document(static_cast<int64_t>(number)) : Document(number);
    };
    for (const Range& range : ranges) {
      document["fields"][name].push_back(Document::array({value(range.low), value(range.high)}));
    }
  }
  if (pattern.data) document["data"] = HexOf(*pattern.data);
  return document;
}

Document DocumentOf(const Step& step) {
  constexpr const char* kActions[] = {"post",
                                      "modify",
                                      "fill",
                                      "arm",
                                      "cm",
                                      "inject",
                                      "answer",
                                      "wait",
                                      "allow",
                                      "allow retransmissions",
                                      "expect packet",
                                      "expect silence",
                                      "expect completion",
                                      "expect no completion",
                                      "expect event",
                                      "expect state",
                                      "expect memory"};
  static_assert(std::size(kActions) == static_cast<size_t>(Action::kExpectMemory) + 1);
  Document document = {{"line", step.line},
                       {"text", report::Printable(step.text)},
                       {"action", kActions[static_cast<size_t>(step.action)]}};
  if (step.action < Action::kWait) return document;
  for (const Pattern& pattern : step.patterns) document["any_of"].push_back(DocumentOf(pattern));
  return document;
}

}  // namespace

absl::Status PrepareExport(const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK | X_OK) != 0) error = {errno, std::generic_category()};
  if (!error) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("--export: cannot write in ", folder, ": ", error.message()));
}

absl::Status Export(const std::string& folder, const Case& script, const Outcome& outcome) {
  const std::string file = FileNameFor(script.name);
  const std::string stem = absl::StrCat(folder, "/", file);
  const std::vector<std::string> needs =
      absl::StrSplit(NamesOfNeeds(script.setup.needs), ',', absl::SkipEmpty());
  Document document = {{"name", report::Printable(script.name)},
                       {"rule", report::Printable(script.rule)},
                       {"passed", outcome.result == Outcome::Result::kPassed},
                       {"needs", needs},
                       {"capture", file + ".pcap"},
                       {"setup", SetupOf(outcome.connection)}};
  for (const Step& step : script.steps) document["steps"].push_back(DocumentOf(step));

  capture_file::Writer capture(stem + ".pcap", capture_file::Format::kPcap);
  uint64_t frames = 0;
  roce::Duration time{};
  for (const Exchanged& item : outcome.exchange) {
    time = std::max(time, item.time);
    Document entry = {{"line", item.line},
                      {"time_ns", time.count()},
                      {"from", item.from_device ? "device" : "runner"}};
    if (item.frame.empty()) {
      entry["request"] = item.request;
    } else {
      capture.Add(time, item.frame);
      entry["frame"] = ++frames;
      entry["bytes"] = HexOf(item.frame);
    }
    document["exchange"].push_back(entry);
  }
  absl::Status status = capture.Flush();
  status.Update(report::WriteFile(stem + ".json", document.dump(2) + "\n"));
  return status;
}

}  // namespace uroce::conform
