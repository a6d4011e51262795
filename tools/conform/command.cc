#include "tools/conform/command.h"

#include <fnmatch.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tools/conform/export.h"
#include "tools/conform/needs.h"
#include "tools/report/junit.h"
#include "tools/report/output.h"
#include "tools/report/terminal.h"
#include "tools/report/text.h"

namespace uroce::conform {
namespace {

using absl::StrCat;
using report::Colour;
using report::Printable;
using enum Outcome::Result;

constexpr char kSuite[] = "uroce conform";
constexpr size_t kTraceLinesShown = 30;

struct Finished {
  const Case* script;
  Outcome outcome;
  double seconds = 0;
};

struct Wording {
  const char* word;
  const char* label;
  Colour colour;
  report::TestCase::Result junit;
};

const Wording& WordingOf(Outcome::Result result) {
  using JUnit = report::TestCase::Result;
  static constexpr Wording kWordings[] = {{"passed", "pass", Colour::kGreen, JUnit::kPassed},
                                          {"failed", "FAIL", Colour::kRed, JUnit::kFailed},
                                          {"skipped", "skip", Colour::kYellow, JUnit::kSkipped},
                                          {"error", "LOST", Colour::kRed, JUnit::kError}};
  return kWordings[static_cast<size_t>(result)];
}

size_t CountOf(const std::vector<Finished>& all, Outcome::Result result) {
  return std::ranges::count_if(
      all, [result](const Finished& one) { return one.outcome.result == result; });
}

size_t CountPartlyChecked(const std::vector<Finished>& all) {
  return std::ranges::count_if(all, [](const Finished& one) {
    return one.outcome.result == kPassed && !one.outcome.unchecked.empty();
  });
}

absl::StatusOr<std::vector<Case>> ChosenCases(const Options& options) {
  absl::StatusOr<std::vector<Case>> cases = LoadScripts(options.scripts);
  if (!cases.ok() || options.only.empty()) return cases;
  const auto matches = [](const std::string& pattern, const Case& entry) {
    return fnmatch(pattern.c_str(), entry.name.c_str(), 0) == 0;
  };
  for (const std::string& pattern : options.only) {
    if (std::ranges::none_of(*cases, [&](const Case& entry) { return matches(pattern, entry); })) {
      return absl::InvalidArgumentError(StrCat(
          "no case is named '", pattern, "': --list shows the names, and * stands for any text"));
    }
  }
  std::erase_if(*cases, [&](const Case& entry) {
    return std::ranges::none_of(
        options.only, [&](const std::string& pattern) { return matches(pattern, entry); });
  });
  return cases;
}

std::string Details(const Finished& one) {
  const Outcome& outcome = one.outcome;
  std::string text =
      StrCat("      rule:     ", one.script->rule, "\n      at:       ", one.script->file, ":",
             outcome.line, "\n      step:     ", outcome.step,
             "\n      observed: ", outcome.observed, "\n");
  const size_t first = outcome.trace.size() - std::min(outcome.trace.size(), kTraceLinesShown);
  if (first > 0) absl::StrAppend(&text, "        ...\n");
  for (size_t i = first; i < outcome.trace.size(); ++i) {
    absl::StrAppend(&text, "        ", outcome.trace[i], "\n");
  }
  return Printable(text);
}

std::string ForPeople(const Finished& one) {
  const Outcome& outcome = one.outcome;
  const Wording& wording = WordingOf(outcome.result);
  std::string remark = outcome.result == kSkipped ? Printable(outcome.observed) : "";
  if (outcome.result == kPassed && !outcome.unchecked.empty()) {
    remark = "not checked: " + absl::StrJoin(outcome.unchecked, ", ");
  }
  return StrCat(report::Paint(wording.colour, wording.label), "  ", Printable(one.script->name),
                remark.empty() ? "" : StrCat(" (", remark, ")"), "\n",
                outcome.result == kFailed ? Details(one) : "");
}

nlohmann::ordered_json JsonOf(const Case& script) {
  return {{"name", Printable(script.name)},
          {"rule", Printable(script.rule)},
          {"file", Printable(script.file)},
          {"line", script.line}};
}

std::string Json(const std::vector<Finished>& all, const std::string& target) {
  nlohmann::ordered_json cases = nlohmann::ordered_json::array();
  for (const Finished& one : all) {
    nlohmann::ordered_json& entry = cases.emplace_back(JsonOf(*one.script));
    entry["result"] = WordingOf(one.outcome.result).word;
    if (!one.outcome.unchecked.empty()) entry["not_checked"] = one.outcome.unchecked;
    if (one.outcome.result == kPassed) continue;
    entry["line"] = one.outcome.line;
    entry["step"] = Printable(one.outcome.step);
    entry["observed"] = Printable(one.outcome.observed);
    for (const std::string& line : one.outcome.trace) entry["trace"].push_back(Printable(line));
  }
  const nlohmann::ordered_json document = {
      {"verdict", CountOf(all, kFailed) == 0 ? "conforms" : "violations"},
      {"target", Printable(target)},
      {"passed", CountOf(all, kPassed)},
      {"failed", CountOf(all, kFailed)},
      {"skipped", CountOf(all, kSkipped)},
      {"not_fully_checked", CountPartlyChecked(all)},
      {"cases", cases}};
  return document.dump(2) + "\n";
}

std::string Junit(const std::vector<Finished>& all) {
  std::vector<report::TestCase> cases;
  for (const Finished& one : all) {
    const Outcome& outcome = one.outcome;
    const bool passed = outcome.result == kPassed;
    cases.push_back(
        {one.script->name, WordingOf(outcome.result).junit,
         passed ? "" : StrCat(outcome.step, outcome.step.empty() ? "" : ": ", outcome.observed),
         !passed                     ? Details(one)
         : outcome.unchecked.empty() ? ""
                                     : "not checked: " + absl::StrJoin(outcome.unchecked, ", "),
         one.seconds});
  }
  return report::JunitXml(kSuite, cases);
}

std::string Listing(const std::vector<Case>& cases, bool json) {
  std::vector<std::vector<std::string>> rows;
  nlohmann::ordered_json document;
  for (const Case& entry : cases) {
    rows.push_back({Printable(entry.name), Printable(entry.rule)});
    document["cases"].push_back(JsonOf(entry));
  }
  return json ? document.dump(2) + "\n" : report::Columns(rows, "");
}

// It stops at a case that loses the target.
std::vector<Finished> RunAll(const std::vector<Case>& cases, Target& target, const Device& device,
                             const Timing& timing, bool print) {
  std::vector<Finished> all;
  for (const Case& script : cases) {
    const auto start = std::chrono::steady_clock::now();
    Outcome outcome{kSkipped, script.line, "", WhyUnfit(script, device, cases.size() == 1)};
    if (outcome.observed.empty()) {
      Case fitted = script;
      if (device.mtu != 0) fitted.setup.mtu = device.mtu;
      outcome = RunCase(fitted, target, timing);
    }
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    all.push_back({&script, std::move(outcome), taken.count()});
    // The summary that follows reports a failure to write.
    if (print) report::WriteStandardOutput(ForPeople(all.back())).IgnoreError();
    if (!target.health().ok()) break;
  }
  return all;
}

// Writes an error for now, so that a bad path shows at once and a lost run never looks green.
absl::Status PrepareJunit(const std::vector<Case>& cases, const Options& options) {
  const std::string& path = options.junit;
  if (path.empty()) return absl::OkStatus();
  std::vector<std::string> scripts = {options.device};
  for (const Case& entry : cases) scripts.push_back(entry.file);
  if (absl::Status status = report::CheckDistinct(scripts, {{"--junit", path}}); !status.ok()) {
    return status;
  }
  const report::TestCase unfinished{"run", report::TestCase::Result::kError, "it did not finish"};
  return report::WriteFile(path, report::JunitXml(kSuite, {unfinished}));
}

Timing TimingFor(const Options& options, const Device& device) {
  using namespace std::chrono_literals;
  // A simulator's microseconds are thousands of cycles.
  Timing timing = device.drives_clock ? Timing{200us, 5us} : Timing{};
  timing = {device.patience.value_or(timing.patience), device.quiet.value_or(timing.quiet),
            device.lists_cnp};
  if (options.patience_ms != 0) timing.patience = std::chrono::milliseconds(options.patience_ms);
  if (options.quiet_ms != 0) timing.quiet = std::chrono::milliseconds(options.quiet_ms);
  return timing;
}

absl::StatusOr<std::unique_ptr<Target>> TargetFor(const Options& options, const Device& device,
                                                  const Timing& timing) {
  if (!options.agent.empty()) {
    return ConnectWireTarget({options.agent, options.port, options.interface}, timing.patience);
  }
  if (options.socket.empty()) return MakeLocalTarget();
  absl::StatusOr<std::unique_ptr<Target>> target =
      AwaitSocketTarget(options.socket, device, timing.quiet);
  if (!target.ok() || !device.fixed) return target;
  return WithFixedQp(*std::move(target), device, timing.patience);
}

absl::Status CheckDeviceFits(const Options& options, const Device& device) {
  if (options.device.empty() || !options.socket.empty()) return absl::OkStatus();
  // Otherwise uroce itself would pass in the device's place.
  if (options.agent.empty() && options.export_folder.empty()) {
    return absl::InvalidArgumentError("--device needs --socket, --agent or --export");
  }
  if (options.agent.empty() || (!device.fixed && !device.drives_clock)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      StrCat(options.device, ": `clock` and [qp] need --socket: take them out for --agent"));
}

std::string Summary(const std::vector<Finished>& all, const std::string& target) {
  const size_t partly = CountPartlyChecked(all);
  return StrCat("\n", Printable(target), ": ", CountOf(all, kPassed), " passed, ",
                CountOf(all, kFailed), " failed, ", CountOf(all, kSkipped), " skipped",
                partly == 0 ? "" : StrCat("; ", partly, " of the passed not fully checked"), "\n");
}

absl::StatusOr<int> Judge(const Options& options) {
  const absl::StatusOr<std::vector<Case>> cases = ChosenCases(options);
  if (!cases.ok()) return cases.status();
  if (options.list) {
    const absl::Status status = report::WriteStandardOutput(Listing(*cases, options.json));
    return status.ok() ? absl::StatusOr<int>(report::kExitConforms) : status;
  }
  if (absl::Status status = PrepareJunit(*cases, options); !status.ok()) return status;
  absl::StatusOr<Device> device = options.device.empty() ? Device() : ReadDevice(options.device);
  if (!device.ok()) return device.status();
  if (absl::Status status = CheckDeviceFits(options, *device); !status.ok()) return status;
  device->drives_clock &= !options.socket.empty();
  if (!options.export_folder.empty()) {
    if (absl::Status status = PrepareExport(options.export_folder); !status.ok()) return status;
  }
  const Timing timing = TimingFor(options, *device);
  const absl::StatusOr<std::unique_ptr<Target>> target = TargetFor(options, *device, timing);
  if (!target.ok()) return target.status();

  const std::vector<Finished> all = RunAll(*cases, **target, *device, timing, !options.json);
  absl::Status status = (*target)->health();
  for (const Finished& one : all) {
    if (options.export_folder.empty() || one.outcome.result == kSkipped) continue;
    status.Update(Export(options.export_folder, *one.script, one.outcome));
  }
  if (!options.junit.empty()) status.Update(report::WriteFile(options.junit, Junit(all)));
  if (CountOf(all, kSkipped) == all.size()) {
    status.Update(absl::UnavailableError("every case was skipped: " + all[0].outcome.observed));
  }
  if (!status.ok()) return status;
  std::string name = options.agent + options.socket;
  if (name.empty()) name = "in-process";
  status = report::WriteStandardOutput((options.json ? Json : Summary)(all, name));
  if (!status.ok()) return status;
  return CountOf(all, kFailed) == 0 ? report::kExitConforms : report::kExitViolations;
}

}  // namespace

int Run(const Options& options) {
  const absl::StatusOr<int> status = Judge(options);
  return status.ok() ? *status : report::CannotJudge(status.status(), options.json);
}

}  // namespace uroce::conform
