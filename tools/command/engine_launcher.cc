#include "tools/command/engine_launcher.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <array>
#include <cstdio>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "pmd/ipc/control/session_messages.h"
#include "pmd/ipc/os/runtime_folder.h"
#include "tools/command/installation.h"

namespace uroce::tools {
namespace {

constexpr size_t kMaxLogBytes = 64 * 1024;
constexpr int kEngineDescriptors = pmd::session::kLauncherFd + 1;

// A file in memory stands in for the caller's standard error, which the engine must not keep open.
pmd::Descriptor MakeLog() {
  pmd::Descriptor log(memfd_create("uroce-engine-log", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (ftruncate(log.get(), kMaxLogBytes) == 0) fcntl(log.get(), F_ADD_SEALS, F_SEAL_GROW);
  return log;
}

// Gives each descriptor its index as its number, and closes all others.
void KeepOnly(std::array<int, kEngineDescriptors> descriptors) {
  for (int& fd : descriptors) fd = fcntl(fd, F_DUPFD, kEngineDescriptors);
  for (int number = 0; number < kEngineDescriptors; ++number) dup2(descriptors[number], number);
  closefrom(kEngineDescriptors);
}

// The engine is nobody's child and in no terminal's session. Runs share it, so it has to survive
// whatever ends the process group or the process tree of the run that started it.
[[noreturn]] void BecomeEngine(const std::string& program, const std::string& name,
                               const std::array<int, kEngineDescriptors>& descriptors) {
  KeepOnly(descriptors);
  setsid();
  const pid_t engine = fork();
  if (engine == 0) {
    ClearProgramEnvironment();
    execl(program.c_str(), kEngineFile, name.c_str(), nullptr);  // The name is for ps to show.
  }
  if (engine <= 0) std::perror(program.c_str());
  _exit(0);
}

}  // namespace

absl::StatusOr<pmd::Channel> LaunchEngine(const pmd::Settings& settings, pmd::Descriptor listener) {
  const absl::StatusOr<std::string> folder = LibraryFolder();
  if (!folder.ok()) return folder.status();
  const pmd::Descriptor null(open("/dev/null", O_RDWR | O_CLOEXEC));
  const pmd::Descriptor log = MakeLog();
  auto [ours, theirs] = pmd::Channel::Pair();
  const pid_t child = null.valid() && log.valid() && ours.valid() ? fork() : -1;
  if (child < 0) {
    return absl::UnavailableError(absl::StrCat("cannot start the engine: ", std::strerror(errno)));
  }
  if (child == 0) {
    BecomeEngine(absl::StrCat(*folder, "/", kEngineFile), settings.name,
                 {null.get(), log.get(), log.get(), listener.get(), theirs.fd()});
  }
  listener.Close();
  theirs = {};
  TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));

  const auto answer = ours.Call(pmd::session::Launch{}, pmd::Serialize(settings));
  if (answer.error == 0) return std::move(ours);
  if (answer.text.empty()) {
    pmd::RuntimeFolder::RemoveAbandoned();
    return absl::InternalError(absl::StrCat("the engine ended as it started", LastWords(log)));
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
