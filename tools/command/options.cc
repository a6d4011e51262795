#include "tools/command/options.h"

#include <sys/stat.h>

#include <cstring>

#include "absl/strings/str_cat.h"
#include "faults/language.h"
#include "pmd/ipc/control/rendezvous.h"
#include "pmd/ipc/os/other_users.h"
#include "tools/cluster/plan.h"
#include "tools/command/config_file.h"
#include "tools/command/engine.h"
#include "tools/command/installation.h"
#include "tools/command/profiles.h"
#include "tools/report/output.h"
#include "tools/simulate/command.h"
#include "verbs_provider/strict/rules.h"

namespace uroce::tools {
namespace {

// Makes the path of something that need not exist absolute.
std::string ResolveParent(const std::string& folder, std::string& path) {
  const std::string given = path.starts_with('/') ? path : absl::StrCat(folder, "/", path);
  const size_t name_at = given.rfind('/') + 1;
  const std::string parent = RealPath(given.substr(0, name_at));
  if (parent.empty()) {
    return absl::StrCat("cannot use the folder of '", path, "': ", std::strerror(errno));
  }
  path = absl::StrCat(parent, parent == "/" ? "" : "/", given.substr(name_at));
  return "";
}

// Gives a capture or a log the one path by which every run and the engine know it.
std::string ResolveOutputPath(const std::string& folder, std::string& path) {
  const std::string given = path.starts_with('/') ? path : absl::StrCat(folder, "/", path);
  if (pmd::IsPlanted(given) || pmd::IsPlanted(RealPath(given))) {
    return absl::StrCat("another user has put '", path,
                        "' in a folder that is open to all: remove it, or name another file");
  }
  if (struct stat file{}; stat(given.c_str(), &file) == 0) {
    // Opening or writing a pipe could block the engine, and all traffic with it.
    if (!S_ISREG(file.st_mode) && !S_ISCHR(file.st_mode)) {
      return absl::StrCat("'", path, "' is a folder, pipe or socket: name a file");
    }
    path = RealPath(given);
    return path.empty() ? absl::StrCat("'", given, "' has no path: name a file") : "";
  }
  return ResolveParent(folder, path);
}

absl::Status Refusal(const std::string& source, const std::string& problem) {
  return absl::InvalidArgumentError(absl::StrCat(source, ": ", problem));
}

// The engine reads the scenario too, so it cannot be a pipe.
std::string ResolveScenario(const std::string& folder, std::string& path) {
  const std::string beside =
      path.starts_with('/') || folder == "." ? path : absl::StrCat(folder, "/", path);
  const absl::StatusOr<std::string> found =
      simulate::FindScenario({.file = access(beside.c_str(), F_OK) == 0 ? beside : path,
                              .ready_folder = LibraryFolder().value_or("") + "/scenarios"});
  if (!found.ok()) return std::string(found.status().message());
  struct stat file {};
  if (stat(found->c_str(), &file) != 0)
    return absl::StrCat("cannot read '", path, "': ", std::strerror(errno));
  if (!S_ISREG(file.st_mode))
    return absl::StrCat("'", path, "' is a folder or a pipe: name a file");
  path = RealPath(*found);
  return "";
}

// Reads a cluster's files, and checks what depends on the number of its hosts.
absl::Status ResolveCluster(pmd::Settings& settings) {
  absl::Status status = cluster::ReadFiles(settings);
  for (const std::string& path : {settings.fabric_report, settings.fabric_html}) {
    if (status.ok() && !path.empty()) status = report::CheckWritable(path);
  }
  if (!status.ok()) return status;
  const faults::Faults wanted = faults::ParseFaults(settings.faults).value_or(faults::Faults());
  const auto check_against = [&wanted](const pmd::Settings& cluster) {
    return faults::CheckHosts(wanted, cluster.hosts.value_or(0), cluster.devices.value_or(1));
  };
  status = check_against(settings);
  if (status.ok()) return status;
  // A run that joins a cluster need not say --hosts or --devices.
  const absl::StatusOr<Engine> running = Engine::Find(settings.name);
  return running.ok() && running->settings().hosts ? check_against(running->settings()) : status;
}

void Clear(const pmd::Option& option, pmd::Settings& settings) {
  std::visit([&](auto field) { settings.*field = {}; }, option.member);
}

}  // namespace

std::string ApplyOption(const pmd::Option& option, const std::string& value,
                        const std::string& folder, pmd::Settings& settings) {
  if (std::string problem = option.Apply(value, settings); !problem.empty()) return problem;
  const std::string_view key = option.key;
  if (key == "fault") return std::string(faults::ParseFaults(settings.faults).status().message());
  if (key == "profile") return ResolveProfile(folder, settings);
  if (key == "suppress") return verbs_provider::strict::CheckRuleName(value);
  if (key == "fabric") return ResolveScenario(folder, settings.fabric);
  if (key == "fabric-report") return ResolveOutputPath(folder, settings.fabric_report);
  if (key == "fabric-html") return ResolveOutputPath(folder, settings.fabric_html);
  if (key == "topology") {
    const std::string given = value.starts_with('/') ? value : absl::StrCat(folder, "/", value);
    settings.topology = RealPath(given).empty() ? given : RealPath(given);
  }
  if (key == "socket") return ResolveParent(folder, settings.socket);
  if (key == "log") return ResolveOutputPath(folder, settings.log);
  return key == "pcap" ? ResolveOutputPath(folder, settings.pcap) : "";
}

absl::StatusOr<pmd::Settings> ResolveSettings(const GivenOptions& given,
                                              const std::string& program) {
  absl::StatusOr<pmd::Settings> settings =
      given.config ? ReadConfigFile(*given.config) : pmd::Settings{};
  if (!settings.ok()) return settings;
  for (const auto& [key, values] : given.values) {
    const pmd::Option& option = *pmd::FindOption(key);
    Clear(option, *settings);
    for (const std::string& value : values) {
      const std::string problem = ApplyOption(option, value, ".", *settings);
      if (!problem.empty()) return Refusal("--" + key, problem);
    }
  }
  if (settings->name.empty()) {
    const std::string problem =
        pmd::FindOption("name")->Apply(pmd::EngineNameFromEnvironment(), *settings);
    if (!problem.empty()) return Refusal(pmd::kEngineNameVariable, problem);
  }
  // A built-in profile's name is no path.
  const absl::Status files = report::CheckDistinct(
      {given.config.value_or(""), settings->profile.starts_with('/') ? settings->profile : "",
       settings->topology, settings->fabric, program},
      {{"--pcap", settings->pcap},
       {"--log", settings->log, true},
       {"--fabric-report", settings->fabric_report},
       {"--fabric-html", settings->fabric_html}});
  if (!files.ok()) return files;
  const std::string problem = pmd::CheckCombination(*settings);
  if (problem.empty()) {
    const absl::Status cluster = ResolveCluster(*settings);
    return cluster.ok() ? settings : cluster;
  }
  return given.config ? Refusal(*given.config, problem) : absl::InvalidArgumentError(problem);
}

}  // namespace uroce::tools
