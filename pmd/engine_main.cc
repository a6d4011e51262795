// The engine's process. The `uroce` command starts it, as pmd/ipc/control/session_messages.h
// describes.

#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "pmd/cluster/hosts.h"
#include "pmd/cluster/live_fabric.h"
#include "pmd/ipc/os/runtime_folder.h"
#include "pmd/ipc/os/shortage.h"
#include "pmd/lifetime/lifetime.h"
#include "pmd/lifetime/stats_service.h"

namespace uroce::pmd {
namespace {

// Enough to start with any port. DPDK aborts without a word if it finds none.
constexpr rlim_t kLeastDescriptors = 32;

// Each application costs the engine several descriptors.
absl::Status RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_max >= kLeastDescriptors) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the engine needs at least ", kLeastDescriptors,
                                                   " descriptors: ", ErrorText(EMFILE)));
}

// The runs quote these last words, and clean up as they do after a kill.
void ExitWhenOutOfMemory() {
  static const std::string last_words = ErrorText(ENOMEM) + "\n";
  std::set_new_handler([] {
    std::fputs(last_words.c_str(), stderr);
    _exit(EXIT_FAILURE);
  });
}

// Returns a descriptor that is readable once the engine has been asked to end.
// DPDK's threads inherit the mask, so this comes first.
Descriptor TakeOverSignals() {
  // A write that fails must give an error, not end the engine.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t endings;
  sigemptyset(&endings);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) {
    sigaddset(&endings, number);
    std::signal(number, SIG_DFL);
  }
  sigprocmask(SIG_SETMASK, &endings, nullptr);
  return Descriptor(signalfd(-1, &endings, SFD_CLOEXEC));
}

// Opens the NIC and its files, calls `on_ready`, and serves until the engine should leave.
absl::Status Serve(const Settings& settings, EventLoop& loop, ControlServer& server,
                   Lifetime& lifetime, const std::function<void()>& on_ready) {
  if (absl::Status status = RaiseDescriptorLimit(); !status.ok()) return status;
  RuntimeFolder::RemoveAbandoned();
  const std::optional<RuntimeFolder> folder =
      RuntimeFolder::Create(size_t{settings.hosts.value_or(1)} * settings.devices.value_or(1));
  if (!folder) {
    if (const std::string shortage = FindShortage(); !shortage.empty()) {
      return absl::ResourceExhaustedError("cannot make the engine's folder: " + shortage);
    }
    return absl::UnavailableError(
        absl::StrCat("cannot make a folder in ", absl::StrJoin(RuntimeFolder::Places(), " or "),
                     ": set TMPDIR to a writable folder that other users cannot change"));
  }
  // Before DPDK starts its threads, because this forks.
  absl::StatusOr<std::unique_ptr<Hosts>> hosts = nullptr;
  if (settings.hosts) hosts = Hosts::Make(settings, folder->path());
  if (!hosts.ok()) return hosts.status();
  absl::StatusOr<std::unique_ptr<LiveFabric>> fabric = nullptr;
  if (!settings.fabric.empty()) fabric = LiveFabric::Open(settings);
  if (!fabric.ok()) return fabric.status();
  const absl::StatusOr<std::unique_ptr<Nic>> nic = Nic::Open(settings, loop, server);
  if (!nic.ok()) return nic.status();
  // Not earlier, because DPDK's device arguments may hold relative paths.
  if (chdir("/") != 0) std::perror("chdir");

  StatsService stats(settings, loop, server, **nic);
  if (*fabric != nullptr) (*fabric)->Serve(server, **nic);
  if (*hosts != nullptr) {
    (*hosts)->Serve(loop, server, **nic, std::bind_front(&StatsService::Publish, &stats),
                    [&] { lifetime.Abandon(); });
  } else if (absl::Status published = stats.Publish(0, folder->path()); !published.ok()) {
    return published;
  }
  on_ready();
  lifetime.Serve(**nic, folder->path());
  return absl::OkStatus();
}

int Main() {
  const Descriptor endings = TakeOverSignals();
  ExitWhenOutOfMemory();
  umask(S_IRWXG | S_IRWXO);

  Channel launcher{Descriptor(session::kLauncherFd)};
  Message launch;
  std::optional<Settings> settings;
  if (launcher.Receive(launch) == 0 && launch.type == session::Launch::kType) {
    settings = DeserializeSettings(launch.text);
  }
  if (!settings) {
    std::fputs("uroce-engine is started by the uroce command of its own version\n", stderr);
    return EXIT_FAILURE;
  }
  // Listening again makes this process, not the command, the peer that clients see.
  listen(session::kListenerFd, SOMAXCONN);

  EventLoop loop;
  ControlServer server(loop, Descriptor(session::kListenerFd));
  Lifetime lifetime(loop, server, *settings, Channel(Descriptor(dup(launcher.fd()))));
  const EventLoop::Watch on_ending(loop, endings.get(), [&] {
    signalfd_siginfo signal{};
    if (read(endings.get(), &signal, sizeof signal) < 0) return;
    std::fprintf(stderr, "ended by SIG%s\n", sigabbrev_np(static_cast<int>(signal.ssi_signo)));
    lifetime.Abandon();
  });
  const absl::Status status = Serve(*settings, loop, server, lifetime,
                                    [&] { launcher.Send(Message::Of(kReplyType, Empty{})); });

  // The name goes after the port and the files, so that a successor finds those free.
  server.StopListening();
  if (!status.ok()) {
    launcher.Send({.error = absl::IsAlreadyExists(status) ? EADDRINUSE : EIO,
                   .text = std::string(status.message())});
  }
  lifetime.SayFarewell();
  // Commands wait for their connections to close, so the exit itself has to close them.
  std::exit(status.ok() ? EXIT_SUCCESS : EXIT_FAILURE);
}

}  // namespace
}  // namespace uroce::pmd

int main() { return uroce::pmd::Main(); }
