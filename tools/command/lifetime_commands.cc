#include <cstdio>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/os/runtime_folder.h"
#include "tools/command/child_process.h"
#include "tools/command/commands.h"
#include "tools/command/engine.h"
#include "tools/command/fault_command.h"
#include "tools/command/program_check.h"
#include "tools/command/report.h"
#include "tools/command/strict_tally.h"

namespace uroce::tools {
namespace {

// Says what the user didn't type, but needs in order to understand or repeat a failure.
void AnnounceFaults(const pmd::Settings& wanted, const Engine& engine) {
  const pmd::Settings& running = engine.settings();
  if (running.faults.empty()) return;
  const std::string seed = pmd::FindOption("seed")->Spell(running);
  if (wanted.faults.empty()) {
    Note(absl::StrCat("inheriting ", pmd::FindOption("fault")->Spell(running), " ", seed,
                      " from engine '", running.name, "'"));
  } else {
    Note(absl::StrCat("repeat these faults with ", seed));
  }
}

absl::StatusOr<int> RunWith(const Engine& engine, const std::vector<std::string>& command,
                            std::optional<uint32_t> wanted_host, StrictTally& tally) {
  const absl::StatusOr<std::unique_ptr<cluster::Host>> host = engine.FindHost(wanted_host);
  if (!host.ok()) return host.status();
  absl::StatusOr<Variables> variables = engine.Environment(host->get());
  if (!variables.ok()) return variables.status();
  AddStrictVariables(engine.settings(), *variables);
  if (engine.settings().strict) {
    absl::StatusOr<StrictTally> own = StrictTally::OfRun(engine.root(), *variables);
    if (!own.ok()) return own.status();
    tally = *std::move(own);
  }
  return RunChild(command, *variables, host->get());
}

// Has the fabric's report written, or prints it.
absl::Status ConcludeFabric(const Engine& engine) {
  const absl::StatusOr<std::string> text = engine.DescribeFabric(/*conclude=*/true);
  if (text.ok()) std::fputs(text->c_str(), stderr);
  return absl::IsDataLoss(text.status()) ? text.status() : absl::OkStatus();
}

void ConcludeCapture(const std::string& path, bool failed) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) return;
  if (failed) return Note("the packets of this run are in " + path);
  std::filesystem::remove(path, error);
}

bool IsRunningCluster(const std::string& name) {
  const absl::StatusOr<Engine> engine = Engine::Find(name);
  return engine.ok() && engine->settings().hosts;
}

absl::Status CheckHost(const pmd::Settings& wanted, std::optional<uint32_t> host) {
  if (!host) return absl::OkStatus();
  if (wanted.hosts && *host >= *wanted.hosts) {
    return absl::InvalidArgumentError(absl::StrCat(
        "there is no ", pmd::HostName(*host), ": the last is ", pmd::HostName(*wanted.hosts - 1)));
  }
  if (wanted.hosts || !absl::IsNotFound(Engine::Find(wanted.name).status()))
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("--host needs a cluster: add --hosts N, or start one with ",
                   CommandFor("up --hosts N", wanted.name)));
}

}  // namespace

int Run(const pmd::Settings& wanted, const std::vector<std::string>& command,
        std::optional<uint32_t> host) {
  if (const absl::Status status = CheckHost(wanted, host); !status.ok()) return Fail(status);
  if (const absl::Status status = CheckCanLoadProvider(command[0]); !status.ok()) {
    // A host is of use without its devices too, as it is to ping.
    if (!wanted.hosts && !IsRunningCluster(wanted.name)) return Fail(status);
    Note(status.message());
  }
  // Such a command gets its error before any engine starts, or any output file is made.
  // A cluster brings its own ssh.
  if (FindProgram(command[0]).empty() && command[0] != "ssh") {
    const absl::StatusOr<int> wait_status = RunChild(command, {});
    return wait_status.ok() ? EndLikeChild(*wait_status) : Fail(wait_status.status());
  }
  absl::StatusOr<Engine> engine = Engine::Join(wanted, Engine::Stay::kUntilLeave);
  if (!engine.ok()) return Fail(engine.status());
  // One run's success would remove the capture of another's failure.
  if (wanted.pcap_on_failure && !engine->started_here()) {
    engine->Leave(/*command_ran=*/false).IgnoreError();
    return Fail(absl::FailedPreconditionError(
        absl::StrCat("--pcap-on-failure needs an engine of its own, and '", wanted.name,
                     "' is running: give each run its own --name and --pcap")));
  }
  AnnounceFaults(wanted, *engine);

  StrictTally tally;
  const absl::StatusOr<int> wait_status = RunWith(*engine, command, host, tally);
  const bool started = wait_status.ok() && HasStarted(*wait_status);
  if (started) NoteFaultsThatMissed(wanted.name);
  absl::Status parting = started && !engine->state().held && !wanted.fabric.empty()
                             ? ConcludeFabric(*engine)
                             : absl::OkStatus();
  parting.Update(engine->Leave(started));
  if (!wait_status.ok()) return Fail(wait_status.status());
  if (!parting.ok()) Note(parting.message());
  const bool erred = tally.Conclude();
  if (started && wanted.pcap_on_failure) {
    ConcludeCapture(wanted.pcap, *wait_status != 0 || erred || !parting.ok());
  }
  // The command's own failure says more than ours.
  if (*wait_status != 0) return EndLikeChild(*wait_status);
  if (erred) return kExitStrictErrors;
  return parting.ok() ? 0 : kExitFailure;
}

int Up(const pmd::Settings& wanted) {
  if (wanted.pcap_on_failure) {
    return Fail(absl::InvalidArgumentError(
        "--pcap-on-failure needs a command that can fail: give it to `uroce run`"));
  }
  const absl::StatusOr<Engine> engine = Engine::Join(wanted, Engine::Stay::kUntilStop);
  if (!engine.ok()) return Fail(engine.status());
  AnnounceFaults(wanted, *engine);
  if (const std::optional<uint32_t> slowdown = engine->settings().fabric_slowdown) {
    Note(absl::StrCat("the fabric has ", engine->settings().hosts.value_or(0), " hosts, and runs ",
                      *slowdown, " times slower than its scenario"));
  }
  Note(absl::StrCat("engine '", wanted.name, engine->started_here() ? "' is up" : "' stays up",
                    " until ", CommandFor("down", wanted.name)));
  return 0;
}

int Down(const std::string& name) {
  absl::StatusOr<Engine> engine = Engine::Find(name);
  if (absl::IsNotFound(engine.status())) {
    pmd::RuntimeFolder::RemoveAbandoned();
    Note(absl::StrCat("engine '", name, "' was not running"));
    return 0;
  }
  if (!engine.ok()) return Fail(engine.status());
  if (const uint32_t users = engine->state().users; users > 0) {
    Note(absl::StrCat("processes that lose their device: ", users));
  }
  // Programs that `uroce env` has served had no run to say so.
  if (engine->state().held) NoteFaultsThatMissed(name);
  const StrictTally tally =
      engine->settings().strict ? StrictTally::OfEngine(engine->root()) : StrictTally();
  absl::Status stopped = ConcludeFabric(*engine);
  stopped.Update(engine->Stop());
  const bool erred = tally.Conclude();
  // An engine that left by itself just before is as good as stopped.
  if (!stopped.ok() && !absl::IsAborted(stopped)) return Fail(stopped);
  return erred ? kExitStrictErrors : 0;
}

}  // namespace uroce::tools
