#include <fcntl.h>

#include <fstream>
#include <sstream>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "pmd/ipc/control/rendezvous.h"
#include "pmd/ipc/os/clock.h"
#include "tools/cluster/ssh.h"
#include "tools/command/child_process.h"
#include "tools/command/commands.h"
#include "tools/command/engine.h"
#include "tools/command/report.h"
#include "tools/command/strict_tally.h"

namespace uroce::tools {
namespace {

constexpr std::chrono::milliseconds kWaitInterval(10);
constexpr int kExitSshFailure = 255;

// It asks the kernel, because a server might take a trial connection for its one client.
bool ListensByTcp(uint16_t port) {
  constexpr char kListening[] = "0A";
  for (const char* path : {"/proc/self/net/tcp", "/proc/self/net/tcp6"}) {
    std::ifstream table(path);
    for (std::string line; std::getline(table, line);) {
      std::string slot;
      std::string own;
      std::string peer;
      std::string state;
      std::istringstream(line) >> slot >> own >> peer >> state;
      if (state == kListening && own.ends_with(absl::StrFormat(":%04X", port))) return true;
    }
  }
  return false;
}

bool ListensByRdmaCm(const Engine& engine, uint32_t host, uint16_t port) {
  return std::ranges::any_of(engine.Listeners(host), [port](const std::string& listener) {
    return absl::StrContains(listener, absl::StrCat(":", port, " pid "));
  });
}

absl::StatusOr<int> RunRemotely(const std::vector<std::string>& words) {
  const absl::StatusOr<cluster::SshRequest> request = cluster::ParseSsh(words);
  if (!request.ok()) return request.status();
  const absl::StatusOr<Engine> engine = Engine::Find(pmd::EngineNameFromEnvironment());
  if (!engine.ok()) return engine.status();
  const auto host =
      engine->FindHost(request->is_own_host ? std::nullopt : std::optional(request->host));
  if (!host.ok()) return host.status();
  absl::StatusOr<Variables> variables = engine->Environment(host->get());
  if (!variables.ok()) return variables.status();
  AddStrictVariables(engine->settings(), *variables);
  if (request->no_input)
    dup2(pmd::Descriptor(open("/dev/null", O_RDONLY | O_CLOEXEC)).get(), STDIN_FILENO);
  // Launchers count on a login shell, and give it the syntax of the one that SHELL names.
  const char* shell = std::getenv("SHELL");
  std::vector<std::string> command = {shell != nullptr && *shell != '\0' ? shell : "/bin/sh"};
  if (!request->command.empty()) command.insert(command.end(), {"-c", request->command});
  if (request->in_background && daemon(/*nochdir=*/1, /*noclose=*/1) != 0) {
    return absl::UnavailableError(
        absl::StrCat("ssh: cannot go to the background: ", std::strerror(errno)));
  }
  // The loss of this host must not end a program on another.
  return RunChild(command, *variables, host->get(), IfKilled::kChildGoesOn);
}

}  // namespace

int Wait(const std::string& name, std::optional<uint32_t> wanted, const WaitOptions& options) {
  const auto deadline = pmd::Now() + std::chrono::duration<double>(options.timeout_seconds);
  const auto goes_on = [deadline] {
    std::this_thread::sleep_for(kWaitInterval);
    return pmd::Now() < deadline;
  };
  // A run in the background may be starting it.
  absl::StatusOr<Engine> engine = Engine::Find(name);
  while (absl::IsNotFound(engine.status()) && goes_on()) engine = Engine::Find(name);
  if (!engine.ok()) {
    Note(engine.status().message());
    return absl::IsNotFound(engine.status()) ? kExitNo : kExitFailure;
  }
  const absl::StatusOr<std::unique_ptr<cluster::Host>> host = engine->FindHost(wanted);
  if (!host.ok()) return Fail(host.status());
  const uint32_t index = *host != nullptr ? (*host)->index() : 0;
  if (*host != nullptr) {
    if (const absl::Status joined = (*host)->JoinNetwork(); !joined.ok()) return Fail(joined);
  }
  do {
    if (ListensByTcp(options.port) || ListensByRdmaCm(*engine, index, options.port)) return 0;
    if (const absl::Status alive = engine->Counters().status(); !alive.ok()) {
      Note(absl::StrCat("nothing listened on port ", options.port, ", and ", alive.message()));
      return kExitNo;
    }
  } while (goes_on());
  Note(absl::StrCat("nothing listens on port ", options.port,
                    *host != nullptr ? " of " + pmd::HostName(index) : "", " after ",
                    options.timeout_seconds, " s"));
  return kExitNo;
}

int Ssh(const std::vector<std::string>& words) {
  const absl::StatusOr<int> wait_status = RunRemotely(words);
  if (!wait_status.ok()) Note(wait_status.status().message());
  return wait_status.ok() && WIFEXITED(*wait_status) ? WEXITSTATUS(*wait_status) : kExitSshFailure;
}

}  // namespace uroce::tools
