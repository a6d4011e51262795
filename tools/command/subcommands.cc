#include "tools/command/subcommands.h"

#include "absl/strings/str_cat.h"
#include "tools/command/commands.h"
#include "tools/command/installation.h"
#include "tools/command/profiles.h"
#include "tools/command/program_check.h"
#include "tools/command/report.h"
#include "tools/report/output.h"

namespace uroce::tools {
namespace {

using Words = std::vector<std::string>;

// Otherwise `--html --json` would write a file named --json.
void AddFileOption(CLI::App& app, const char* flag, std::string& path, const char* help) {
  app.add_option(flag, path, help)->type_name("FILE")->check([](const std::string& value) {
    if (!value.starts_with("--")) return std::string();
    return absl::StrCat("needs a file name, and '", value, "' is an option");
  });
}

// CLI11's own refusal names no unit.
template <typename T>
CLI::Validator RangeIn(const char* unit, T least, T most) {
  const CLI::Range range(least, most);
  const auto check = [=](const std::string& value) {
    if (range(value).empty()) return std::string();
    return absl::StrCat("Value ", value, " not in range ", least, " to ", most,
                        ": give a plain number of ", unit);
  };
  return {check, range.get_description()};
}

void AddCheckOptions(CLI::App& app, Arguments& arguments) {
  check::Arguments& check = arguments.check;
  app.add_option("FILE", check.file, "A pcap or pcapng file, or - for standard input");
  app.add_option("--allow", check.allow, "Do not count a rule's findings (repeatable)")
      ->type_name("RULE")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_flag("--json", check.json, "Print JSON");
  AddFileOption(app, "--junit", check.junit, "Also write JUnit XML");
  AddFileOption(app, "--html", check.html, "Also write a page with plots");
  app.add_flag("--list-rules", check.list_rules, "List the rules and exit");
}

void AddReplayOptions(CLI::App& app, Arguments& arguments) {
  replay::Options& replay = arguments.replay;
  app.add_option("FILE", replay.file, "A pcap or pcapng file, or - for standard input")->required();
  AddFileOption(app, "--setup", replay.setup, "Read QP pairs, MTUs and MRs from a TOML file");
  app.add_flag("--json", replay.json, "Print JSON");
  AddFileOption(app, "--junit", replay.junit, "Also write JUnit XML");
  AddFileOption(app, "--pcap", replay.pcap, "Also write what our engine sent");
}

void AddFaultOptions(CLI::App& app, Arguments& arguments) {
  app.add_option("SPEC", arguments.fault.words,
                 "Faults that replace the engine's, or: list, clear, add SPEC..., remove SPEC...");
  app.add_option("--seed", arguments.fault.seed, "Repeat the faults of an earlier run")
      ->type_name("N");
}

void AddHostOption(CLI::App& app, Arguments& arguments) {
  const auto store = [&arguments](const Words& values) {
    arguments.host = pmd::ParseHost(values.front());
    return true;
  };
  app.add_option("--host", store, "A host of the cluster (default: this one, or else the first)")
      ->type_name("N")
      ->check([](const std::string& value) {
        return pmd::ParseHost(value)
                   ? ""
                   : absl::StrCat("'", value,
                                  "' is no host: give a number from 1, or a name such as host1");
      });
}

void AddWaitOptions(CLI::App& app, Arguments& arguments) {
  AddHostOption(app, arguments);
  app.add_option("--port", arguments.wait.port, "The port, of TCP or of rdma_cm")
      ->required()
      ->check(CLI::Range(1, UINT16_MAX));
  app.add_option("--timeout", arguments.wait.timeout_seconds, "Seconds to wait")
      ->type_name("SECONDS")
      ->capture_default_str()
      ->check(RangeIn("seconds", 0.0, 86400.0));
}

void AddStatsOptions(CLI::App& app, Arguments& arguments) {
  app.add_flag("--json", arguments.json, "Print JSON");
}

void AddTopOptions(CLI::App& app, Arguments& arguments) {
  app.add_option("--interval", arguments.top.interval_seconds, "Seconds between updates")
      ->type_name("SECONDS")
      ->capture_default_str()
      ->check(RangeIn("seconds", 0.05, 3600.0));
  app.add_option("--count", arguments.top.count, "Print so many updates as plain text (0: no end)")
      ->type_name("N");
}

void AddConformOptions(CLI::App& app, Arguments& arguments) {
  conform::Options& options = arguments.conform;
  app.add_option("SCRIPT", options.scripts, "Files, or folders of *.conform (default: built in)");
  app.add_option("--only", options.only,
                 "Run the cases with such a name, as in 'ud.*' (repeatable)")
      ->type_name("PATTERN")
      ->allow_extra_args(false);
  app.add_flag("--list", options.list, "List the cases and their rules, and exit");
  CLI::Option* agent =
      app.add_option("--agent", options.agent, "Test the NIC whose host runs uroce-conform-agent")
          ->type_name("ADDRESS")
          ->check([](const std::string& text) { return text.empty() ? "it is empty" : ""; });
  app.add_option("--port", options.port, "The agent's TCP port (default: 18791)")
      ->check(CLI::Range(1, UINT16_MAX))
      ->needs(agent);
  app.add_option("--iface", options.interface, "The interface that leads to the NIC")
      ->type_name("IF")
      ->needs(agent);
  app.add_option("--socket", options.socket,
                 "Test the VM or simulated NIC that connects to this socket")
      ->type_name("PATH")
      ->check([](const std::string& text) { return text.empty() ? "it is empty" : ""; })
      ->excludes(agent);
  AddFileOption(app, "--device", options.device,
                "Read what the device is and can do from a TOML file");
  app.add_option("--export", options.export_folder, "Also write each case as a capture and as JSON")
      ->type_name("DIR");
  app.add_option("--patience", options.patience_ms,
                 "Milliseconds to wait for what must happen (default: 5000)")
      ->check(RangeIn("milliseconds", 100, 60000));
  app.add_option("--quiet-time", options.quiet_ms,
                 "Milliseconds to wait for what must not (default: 20)")
      ->check(RangeIn("milliseconds", 1, 60000));
  app.add_flag("--json", options.json, "Print JSON");
  AddFileOption(app, "--junit", options.junit, "Also write JUnit XML");
}

int Conform(conform::Options options) {
  if (options.scripts.empty()) {
    const absl::StatusOr<std::string> folder = LibraryFolder();
    if (!folder.ok()) return report::CannotJudge(folder.status(), options.json);
    options.scripts = {*folder + "/conform"};
  }
  return conform::Run(options);
}

void AddSimOptions(CLI::App& app, Arguments& arguments) {
  simulate::Options& options = arguments.simulate;
  simulate::Overrides& overrides = options.overrides;
  const auto add_list = [&app](const char* flag, Words& values, const char* type,
                               const char* help) {
    app.add_option(flag, values, help)->type_name(type)->allow_extra_args(false);
  };
  app.add_option("FILE", options.file, "A TOML scenario, the name of a ready one, or -");
  app.add_flag("--list", options.list, "List the ready scenarios and exit");
  add_list("--set", overrides.sets, "KEY=VALUE",
           "Change a key, as in switch.pfc=false (repeatable)");
  add_list("--sweep", overrides.sweeps, "KEY=A,B,...", "Run with each value (repeatable)");
  add_list("--case", overrides.cases, "NAME", "Run only this [[case]] (repeatable)");
  app.add_option("--seed", overrides.seeds, "One seed or several, as in 1..8")->type_name("N");
  app.add_flag("--no-expect", overrides.no_expect, "Ignore the [expect] bounds");
  app.add_option("-j,--jobs", options.jobs, "Runs at a time (default: one for each core)")
      ->check(CLI::Range(1, 1024));
  app.add_flag("--json", options.json, "Print JSON");
  AddFileOption(app, "--html", options.html, "Also write a page with charts");
  AddFileOption(app, "--csv", options.csv, "Also write a row for each run");
  AddFileOption(app, "--csv-flows", options.csv_flows, "Also write a row for each flow");
  AddFileOption(app, "--csv-links", options.csv_links, "Also write a row for each link");
  AddFileOption(app, "--csv-series", options.csv_series, "Also write the samples over time");
  AddFileOption(app, "--pcap", options.pcap, "Also record the frames of one link");
  app.add_option("--link", options.link, "The link to record (default: the last host's)")
      ->type_name("HOST|A:B")
      ->needs("--pcap");
}

int Simulate(simulate::Options options) {
  if (const absl::StatusOr<std::string> folder = LibraryFolder(); folder.ok()) {
    options.ready_folder = *folder + "/scenarios";
  }
  return simulate::Run(options);
}

void AddExploreOptions(CLI::App& app, Arguments& arguments) {
  explore::Options& options = arguments.explore;
  app.add_option("--time", options.time, "Search for so long, as in 5m (default: one sweep)")
      ->type_name("TIME");
  app.add_option("--runs", options.runs, "Search for so many runs")
      ->type_name("N")
      ->check(RangeIn("runs", 1, 1'000'000'000));
  app.add_option("-j,--jobs", options.jobs, "Busy runs at a time (default: one for each core)")
      ->check(CLI::Range(1, explore::kMaxJobs));
  app.add_option("--shard", options.shard, "Do one of N parts of the search")->type_name("K/N");
  app.add_option("--timeout", options.timeout, "How much longer a run may take before it has hung")
      ->type_name("TIME")
      ->capture_default_str();
  app.add_option("--verify", options.watch.verify,
                 "A shell command that must succeed after each run")
      ->type_name("CMD");
  app.add_option("--findings", options.findings, "Keep findings here, and try them first")
      ->type_name("DIR")
      ->capture_default_str();
  app.add_option("--ignore", options.ignore,
                 "Do not count findings with this id or text (repeatable)")
      ->type_name("PATTERN")
      ->allow_extra_args(false);
  app.add_flag("--json", options.json, "Print JSON");
  AddFileOption(app, "--junit", options.junit, "Also write JUnit XML");
  AddFileOption(app, "--html", options.html, "Also write a page that maps call sites to outcomes");
}

void AddWatchOptions(CLI::App& app, Arguments& arguments) {
  app.add_option("--verify", arguments.explore.watch.verify);
  app.add_flag("--settle", arguments.explore.watch.settles);
}

struct Subcommand {
  enum class Takes { kNothing, kName, kAllOptions };

  const char* name;
  const char* help;
  Takes takes;
  int (*act)(const pmd::Settings& settings, const Arguments& arguments);
  void (*add_options)(CLI::App& app, Arguments& arguments) = nullptr;
};

using enum Subcommand::Takes;
constexpr Subcommand kSubcommands[] = {
    {"run", "Run a command with the device: uroce run [OPTIONS] -- CMD...", kAllOptions,
     [](auto& settings, auto& arguments) {
       return Run(settings, arguments.command, arguments.host);
     },
     AddHostOption},
    {"up", "Start an engine that stays until `uroce down`", kAllOptions,
     [](auto& settings, auto&) { return Up(settings); }},
    {"down", "Stop an engine", kName, [](auto& settings, auto&) { return Down(settings.name); }},
    {"wait", "Wait until a program listens on a port", kName,
     [](auto& settings, auto& arguments) {
       return Wait(settings.name, arguments.host, arguments.wait);
     },
     AddWaitOptions},
    {"env", "Print the shell commands that give programs a running engine's device", kName,
     [](auto& settings, auto&) { return Env(settings.name); }},
    {"status", "Show an engine's options, users, devices and listeners", kName,
     [](auto& settings, auto&) { return Status(settings.name); }},
    {"stats", "Show an engine's counters", kName,
     [](auto& settings, auto& arguments) { return Stats(settings.name, arguments.json); },
     AddStatsOptions},
    {"top", "Watch an engine's devices, processes and QPs", kName,
     [](auto& settings, auto& arguments) { return Top(settings.name, arguments.top); },
     AddTopOptions},
    {"fault", "Change or list the faults of a running engine", kName,
     [](auto& settings, auto& arguments) { return Fault(settings.name, arguments.fault); },
     AddFaultOptions},
    {"explore", "Search a test's error paths for bugs: uroce explore [OPTIONS] -- CMD...",
     kAllOptions,
     [](auto& settings, auto& given) {
       return explore::Explore(given.explore, settings, given.command);
     },
     AddExploreOptions},
    {explore::kWatchCommand, "", kNothing,
     [](auto&, auto& given) { return explore::Watch(given.explore.watch, given.command); },
     AddWatchOptions},
    {"check", "Say whether the RoCE v2 traffic in a capture obeys the specification", kNothing,
     [](auto&, auto& arguments) { return check::Run(arguments.check); }, AddCheckOptions},
    {"replay", "Say whether our engine sends what the NICs in a capture did", kNothing,
     [](auto&, auto& arguments) { return replay::Run(arguments.replay); }, AddReplayOptions},
    {"conform", "Run scripted protocol cases against this transport or a NIC on the wire", kNothing,
     [](auto&, auto& arguments) { return Conform(arguments.conform); }, AddConformOptions},
    {"sim", "Run the transport on a simulated fabric with PFC, ECN and ECMP", kNothing,
     [](auto&, auto& arguments) { return Simulate(arguments.simulate); }, AddSimOptions},
    {"profile", "List the built-in profiles, or print every value of one", kNothing,
     [](auto&, auto& arguments) { return ShowProfiles(arguments.profile); },
     [](CLI::App& app, Arguments& arguments) {
       app.add_option("PROFILE", arguments.profile, "A built-in name, or a TOML file");
     }},
    {"doctor", "Say what this machine allows, and how to get the rest", kNothing,
     [](auto&, auto&) { return Doctor(); }},
    {kProbeCommand, "", kNothing, [](auto&, auto&) { return ProbeDevice(); }},
};

void AddOption(CLI::App& app, const pmd::Option& option, GivenOptions& given) {
  const std::string flag = absl::StrCat("--", option.key);
  const auto store = [&given, &option](const Words& values) {
    given.values[option.key] = values;
    return true;
  };
  if (option.Is<pmd::Option::Flag>()) {
    app.add_flag_callback(
           flag, [store] { store({"true"}); }, option.help)
        ->disable_flag_override();
    return;
  }
  app.add_option(flag, store, option.help)
      ->type_name(option.placeholder)
      ->multi_option_policy(option.Is<pmd::Option::List>() ? CLI::MultiOptionPolicy::TakeAll
                                                           : CLI::MultiOptionPolicy::Throw);
}

void AddSubcommand(CLI::App& parent, const Subcommand& subcommand, Arguments& arguments) {
  CLI::App& app = *parent.add_subcommand(subcommand.name, subcommand.help);
  if (*subcommand.help == '\0') app.group("");  // Hides it.
  if (subcommand.add_options != nullptr) subcommand.add_options(app, arguments);
  if (subcommand.takes == kNothing) return;
  for (const pmd::Option& option : pmd::AllOptions()) {
    if (subcommand.takes == kAllOptions || &option == pmd::FindOption("name")) {
      AddOption(app, option, arguments.options);
    }
  }
  const auto store = [&arguments](const Words& values) {
    arguments.options.config = values.front();
    return true;
  };
  app.add_option("--config", store, "Read options from a TOML file")->type_name("FILE");
}

}  // namespace

void AddSubcommands(CLI::App& app, Arguments& arguments) {
  for (const Subcommand& subcommand : kSubcommands) AddSubcommand(app, subcommand, arguments);
}

int RunSubcommand(const std::string& name, const Arguments& arguments) {
  const absl::StatusOr<pmd::Settings> settings = ResolveSettings(
      arguments.options, arguments.command.empty() ? "" : FindProgram(arguments.command[0]));
  if (!settings.ok()) return Fail(settings.status());
  return std::ranges::find(kSubcommands, name, &Subcommand::name)->act(*settings, arguments);
}

}  // namespace uroce::tools
