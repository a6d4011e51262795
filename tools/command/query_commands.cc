#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tools/command/commands.h"
#include "tools/command/engine.h"
#include "tools/command/installation.h"
#include "tools/command/report.h"
#include "tools/command/strict_tally.h"
#include "tools/report/text.h"
#include "tools/stats/command.h"
#include "tools/stats/snapshot.h"

namespace uroce::tools {
namespace {

using Text = absl::StatusOr<std::string>;

// Prints what `describe` makes of an engine, and returns the exit status.
template <typename Describe>
int Query(const std::string& name, Describe describe) {
  const absl::StatusOr<Engine> engine = Engine::Find(name);
  const Text text = engine.ok() ? describe(*engine) : Text(engine.status());
  if (text.ok()) return Print(*text);
  if (!absl::IsNotFound(text.status())) return Fail(text.status());
  const std::string others = absl::StrJoin(Engine::Names(), ", ");
  Note(absl::StrCat(text.status().message(), others.empty() ? "" : ". Running: ", others));
  return kExitNo;
}

Text Exports(const Engine& engine) {
  if (engine.state().lingering) {
    return absl::NotFoundError(absl::StrCat(
        "the engine is about to leave: ", CommandFor("up", engine.settings().name), " starts one"));
  }
  if (engine.settings().hosts) {
    return absl::FailedPreconditionError(
        "variables cannot put a shell on a cluster's host: use `uroce run --host 1 -- bash`");
  }
  absl::StatusOr<Variables> variables = engine.Environment();
  if (!variables.ok()) return variables.status();
  AddStrictVariables(engine.settings(), *variables);
  std::string text;
  for (const auto& [name, value] : *variables) {
    absl::StrAppend(&text, "export ", name, "=", ShellWord(value), "\n");
  }
  return text;
}

std::string Row(const std::string& label, const std::string& value) {
  return absl::StrFormat("%-9s %s\n", label, value);
}

std::string OptionsOf(pmd::Settings settings) {
  settings.name.clear();
  std::vector<std::string> given;
  for (const pmd::Option& option : pmd::AllOptions()) given.push_back(option.Spell(settings));
  std::erase(given, "");
  return given.empty() ? "none" : absl::StrJoin(given, " ");
}

std::string DeviceRows(size_t index, const pmd::DeviceState& device) {
  if (device.removed) return Row(absl::StrCat("uroce", index), "removed with its interface");
  std::string text = Row(absl::StrCat("uroce", index),
                         absl::StrFormat("link %s, MAC %s, Ethernet MTU %d, RoCE MTU %d",
                                         device.link_up ? "up" : "down", roce::ToString(device.mac),
                                         device.ethernet_mtu, device.active_mtu()));
  for (uint32_t entry = 0; entry < device.gid_table_length(); ++entry) {
    const roce::Gid& gid = device.GidAt(entry).gid;
    if (gid.IsZero()) continue;
    text += Row(absl::StrCat("  GID ", entry),
                gid.ToString() + (device.IsRoceV1(entry) ? " (RoCE v1)" : ""));
  }
  return text;
}

Text StatusRows(const Engine& engine) {
  const pmd::session::EngineState& state = engine.state();
  const char* stay = state.held        ? "until `uroce down`"
                     : state.lingering ? "while peers may still need an answer"
                                       : "while it is in use";
  std::string text =
      absl::StrCat(Row("engine", engine.settings().name), Row("pid", absl::StrCat(state.pid)),
                   Row("stays", stay), Row("runs", absl::StrCat(state.runs)),
                   Row("processes", absl::StrCat(state.users)),
                   Row("options", OptionsOf(engine.settings())), Row("folder", engine.root()));
  const std::vector<pmd::DeviceState> devices = engine.Devices();
  const uint32_t hosts = engine.settings().hosts.value_or(1);
  const size_t count = devices.size() / hosts;
  for (uint32_t host = 0; host < hosts; ++host) {
    if (engine.settings().hosts) text += Row("host", pmd::HostName(host));
    for (size_t index = 0; index < count; ++index)
      text += DeviceRows(index, devices[host * count + index]);
    for (const std::string& listener : engine.Listeners(host)) text += Row("listener", listener);
  }
  const std::vector<std::string> fabric = absl::StrSplit(
      engine.DescribeFabric(/*conclude=*/false).value_or(""), '\n', absl::SkipEmpty());
  for (const std::string& line : fabric) text += Row("fabric", report::Printable(line));
  if (const std::string why = engine.WhyDown(); !why.empty()) text += Row("note", why);
  return text;
}

stats::TakeSnapshot SnapshotsOf(const Engine& engine) {
  return [&engine]() -> absl::StatusOr<stats::Snapshot> {
    const auto answer = engine.Stats();
    return answer.ok() ? stats::Snapshot::From(*answer) : answer.status();
  };
}

}  // namespace

int Env(const std::string& name) { return Query(name, Exports); }

int Status(const std::string& name) { return Query(name, StatusRows); }

int Stats(const std::string& name, bool as_json) {
  return Query(name, [&](const Engine& engine) {
    return stats::Report(name, SnapshotsOf(engine), as_json);
  });
}

int Top(const std::string& name, const stats::TopOptions& options) {
  return Query(name, [&](const Engine& engine) {
    const absl::Status status = stats::Watch(name, SnapshotsOf(engine), options);
    return status.ok() ? Text("") : Text(status);
  });
}

}  // namespace uroce::tools
