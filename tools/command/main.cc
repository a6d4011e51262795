// Parses the command line of `uroce`, and starts the subcommand.

#include <fcntl.h>
#include <unistd.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/os/shortage.h"
#include "tools/command/commands.h"
#include "tools/command/report.h"
#include "tools/command/subcommands.h"

namespace uroce::tools {
namespace {

using Words = std::vector<std::string>;

// Returns what is wrong with the words that the parser had no use for, or nothing.
std::string CheckLeftovers(const Words& unused, const std::string& subcommand,
                           const Words& command) {
  const bool runs =
      subcommand == "run" || subcommand == "explore" || subcommand == explore::kWatchCommand;
  if (!unused.empty() && unused[0].starts_with('-')) {
    return absl::StrCat("unknown option '", unused[0], "'");
  }
  if (subcommand.empty()) {
    return unused.empty() ? "a subcommand is needed"
                          : absl::StrCat("unknown subcommand '", unused[0], "'");
  }
  if (runs && command.empty()) {
    return absl::StrCat("put a command after `--`, as in `uroce ", subcommand, " -- ibv_devinfo`");
  }
  if (unused.empty() && (runs || command.empty())) return "";
  return absl::StrCat("unexpected argument '", unused.empty() ? command[0] : unused[0], "'");
}

int Main(const Words& words) {
  Arguments arguments;
  // The user's command never meets the parser, which would give some of its words a meaning.
  const auto separator = std::ranges::find(words, "--");
  if (separator != words.end()) arguments.command.assign(separator + 1, words.end());

  CLI::App app("A RoCE v2 NIC in user space, for unmodified RDMA programs.", "uroce");
  app.set_version_flag("--version", "uroce " UROCE_VERSION);
  app.allow_extras()->require_subcommand(0, 1);
  AddSubcommands(app, arguments);

  std::string problem;
  try {
    app.parse(Words(std::make_reverse_iterator(separator), words.rend()));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    problem = error.what();
  }
  const std::string chosen =
      app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name();
  if (problem.empty()) problem = CheckLeftovers(app.remaining(true), chosen, arguments.command);
  if (!problem.empty()) {
    Note(absl::StrCat(problem, ": see `uroce ", chosen, chosen.empty() ? "" : " ", "--help`"));
    return kExitFailure;
  }
  return RunSubcommand(chosen, arguments);
}

// If the caller closed one of these, a socket would take its number and receive our messages.
// The user's command still finds it closed.
void ReserveStandardDescriptors() {
  int fd = 0;
  while (fd >= 0 && fd <= STDERR_FILENO) fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
  close(fd);
}

}  // namespace
}  // namespace uroce::tools

int main(int argc, char** argv) try {
  uroce::tools::ReserveStandardDescriptors();
  // A cluster's hosts have a link of that name to this program.
  if (argc > 0 && std::string_view(basename(argv[0])) == "ssh")
    return uroce::tools::Ssh({argv + 1, argv + argc});
  return uroce::tools::Main({argv + std::min(argc, 1), argv + argc});
} catch (const std::bad_alloc&) {
  return uroce::tools::Fail(absl::ResourceExhaustedError(uroce::pmd::ErrorText(ENOMEM)));
} catch (const std::exception& error) {
  return uroce::tools::Fail(absl::InternalError(error.what()));
}
