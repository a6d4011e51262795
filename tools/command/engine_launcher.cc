#include "tools/command/engine_launcher.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <cstdio>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "pmd/ipc/control/session_messages.h"
#include "pmd/ipc/os/runtime_folder.h"
#include "pmd/ipc/os/shortage.h"
#include "tools/command/installation.h"

namespace uroce::tools {
namespace {

constexpr size_t kMaxLogBytes = 64 * 1024;

// A file in memory stands in for the caller's standard error, which the engine must not keep open.
pmd::Descriptor MakeLog() {
  pmd::Descriptor log(memfd_create("uroce-engine-log", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (log.valid() && ftruncate(log.get(), kMaxLogBytes) == 0)
    fcntl(log.get(), F_ADD_SEALS, F_SEAL_GROW);
  return log;
}

// Leaves the engine's descriptors at their numbers, and closes all others. The standard streams
// serve as stepping stones, so this needs no free descriptor.
void KeepOnly(int log, int listener, int launcher) {
  dup2(log, STDERR_FILENO);
  dup2(listener, STDIN_FILENO);
  dup2(launcher, STDOUT_FILENO);
  dup2(STDIN_FILENO, pmd::session::kListenerFd);
  dup2(STDOUT_FILENO, pmd::session::kLauncherFd);
  closefrom(pmd::session::kLauncherFd + 1);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  close(STDIN_FILENO);
  open("/dev/null", O_RDONLY);
}

// The engine is nobody's child and in no terminal's session. Runs share it, so it has to survive
// whatever ends the process group or the process tree of the run that started it.
[[noreturn]] void BecomeEngine(const std::string& program, const std::string& name) {
  setsid();
  const pid_t engine = fork();
  if (engine == 0) {
    ClearProgramEnvironment();
    execl(program.c_str(), kEngineFile, name.c_str(), nullptr);  // The name is for ps to show.
  }
  if (engine <= 0) std::fprintf(stderr, "%s: %s\n", program.c_str(), pmd::ErrorText(errno).c_str());
  _exit(0);
}

}  // namespace

absl::StatusOr<pmd::Channel> LaunchEngine(const pmd::Settings& settings, pmd::Descriptor listener) {
  const absl::StatusOr<std::string> folder = LibraryFolder();
  if (!folder.ok()) return folder.status();
  const pmd::Descriptor log = MakeLog();
  auto [ours, theirs] = pmd::Channel::Pair();
  const pid_t child = log.valid() && ours.valid() ? fork() : -1;
  if (child < 0) return absl::UnavailableError("cannot start the engine: " + pmd::ErrorText(errno));
  if (child == 0) {
    KeepOnly(log.get(), listener.get(), theirs.fd());
    BecomeEngine(absl::StrCat(*folder, "/", kEngineFile), settings.name);
  }
  listener.Close();
  theirs = {};
  TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));

  const auto answer = ours.Call(pmd::session::Launch{}, pmd::Serialize(settings));
  if (answer.error == 0) return std::move(ours);
  if (answer.text.empty()) {
    pmd::RuntimeFolder::RemoveAbandoned();
    // The engine has our limits, and the dynamic loader does not say which one it met.
    const std::string shortage = pmd::FindShortage();
    return absl::InternalError(absl::StrCat("the engine ended as it started",
                                            shortage.empty() ? LastWords(log) : ": " + shortage));
  }
  return answer.error == EADDRINUSE ? absl::AlreadyExistsError(answer.text)
                                    : absl::FailedPreconditionError(answer.text);
}

std::string LastWords(const pmd::Descriptor& log) {
  std::string text(kMaxLogBytes, '\0');
  if (pread(log.get(), text.data(), text.size(), 0) <= 0) return "";
  const absl::string_view written = absl::StripAsciiWhitespace(text.c_str());
  if (written.empty()) return "";
  return absl::StrCat("; its last message was: ", written.substr(written.rfind('\n') + 1));
}

}  // namespace uroce::tools
