#include "tools/command/engine.h"

#include <sys/random.h>
#include <sys/socket.h>

#include <csignal>
#include <fstream>
#include <set>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "capture_file/writer.h"
#include "pmd/ipc/control/cm_messages.h"
#include "pmd/ipc/control/rendezvous.h"
#include "pmd/ipc/control/source_digest.h"
#include "pmd/ipc/os/clock.h"
#include "pmd/ipc/os/output_file.h"
#include "pmd/ipc/os/runtime_folder.h"
#include "pmd/ipc/os/shortage.h"
#include "pmd/ipc/settings/variables.h"
#include "tools/cluster/mounts.h"
#include "tools/cluster/plan.h"
#include "tools/command/engine_launcher.h"
#include "tools/command/report.h"

namespace uroce::tools {
namespace {

namespace session = pmd::session;

constexpr std::chrono::seconds kPatience(30);
constexpr std::chrono::milliseconds kRetryPause(2);
constexpr std::chrono::milliseconds kReapingPatience(50);

// NotFound stands for an engine that isn't there or is just leaving.
absl::Status ExplainError(int error, const std::string& name, const std::string& detail) {
  const std::string engine = absl::StrCat("engine '", name, "' ");
  switch (error) {
    case ECONNREFUSED:
    case ECONNRESET:
      return absl::NotFoundError(
          absl::StrCat(engine, "is not running: ", CommandFor("up", name), " starts it"));
    case EEXIST:
      return absl::FailedPreconditionError(absl::StrCat(engine, "is already running ", detail,
                                                        ": choose another --name, or end it with ",
                                                        CommandFor("down", name)));
    case EACCES:
      return absl::PermissionDeniedError(
          absl::StrCat("another user holds the socket of ", engine, ": choose another --name"));
    case EPROTO:
      return absl::FailedPreconditionError(absl::StrCat(
          engine, "is of another version: choose another --name, or end its uroce-engine process"));
    case ENFILE:
      return absl::ResourceExhaustedError(absl::StrCat(
          engine,
          "has no connection or descriptor left: end some of its programs, or start it "
          "with a higher `ulimit -Hn`"));
    case EAGAIN:
      return absl::DeadlineExceededError(
          absl::StrCat(engine, "gave no answer in ", kPatience.count(),
                       " s: continue or kill its uroce-engine process"));
    default:
      return absl::UnavailableError(
          absl::StrCat(engine, "is out of reach: ", pmd::ErrorText(error)));
  }
}

// What is left open when a command only joins an engine.
pmd::Settings Completed(pmd::Settings settings) {
  cluster::PlaceDevices(settings);
  if (!settings.faults.empty() && !settings.seed) {
    uint32_t seed = 0;  // Short enough to type.
    if (getrandom(&seed, sizeof seed, GRND_NONBLOCK) < 0) seed = getpid();
    settings.seed = seed;
  }
  return settings;
}

void OverrideLogOptions(const pmd::Settings& wanted, pmd::Settings& settings) {
  if (wanted.quiet || wanted.verbose) {
    settings.quiet = wanted.quiet;
    settings.verbose = wanted.verbose;
  }
  if (!wanted.log.empty()) settings.log = wanted.log;
  if (!wanted.log_format.empty()) settings.log_format = wanted.log_format;
}

}  // namespace

std::string CommandFor(const std::string& subcommand, const std::string& name) {
  const bool implied = name == pmd::EngineNameFromEnvironment();
  return absl::StrCat("`uroce ", subcommand, implied ? "" : " --name " + ShellWord(name), "`");
}

template <typename Request>
absl::StatusOr<Engine> Engine::Greet(const std::string& name, const Request& request,
                                     const std::string& text, std::span<const int> fds) {
  Engine engine;
  if (const int error = pmd::ConnectToEngine(name, engine.channel_); error != 0) {
    return ExplainError(error, name, "");
  }
  const timeval patience{.tv_sec = kPatience.count()};
  setsockopt(engine.channel_.fd(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  // An engine of another version can still be looked at and stopped, but serves no program of ours.
  if constexpr (std::is_same_v<Request, session::Join>) {
    const int error = engine.channel_.Call(pmd::CheckDigest{}, pmd::kSourceDigest).error;
    if (error != 0) return ExplainError(error, name, "");
  }
  auto answer = engine.channel_.Call(request, text, fds);
  if (answer.error != 0) return ExplainError(answer.error, name, answer.text);
  const std::optional<pmd::Settings> settings = pmd::DeserializeSettings(answer.text);
  if (!settings || answer.descriptors.empty()) return ExplainError(EPROTO, name, "");
  engine.settings_ = *settings;
  engine.log_ = std::move(answer.descriptors.front());
  engine.state_ = answer.reply;
  engine.state_.root.back() = '\0';
  return engine;
}

absl::StatusOr<Engine> Engine::Find(const std::string& name) {
  return Greet(name, session::Describe{});
}

absl::StatusOr<Engine> Engine::TryToJoin(const pmd::Settings& wanted, Stay stay,
                                         const pmd::Descriptor& log_file) {
  // Binding the name is the lock: of several runs that start together, one launches the engine.
  pmd::Descriptor listener;
  const int error = pmd::ListenAsEngine(wanted.name, listener);
  if (error != 0 && error != EADDRINUSE) return ExplainError(error, wanted.name, "");
  absl::StatusOr<pmd::Channel> launcher = pmd::Channel();
  if (error == 0) launcher = LaunchEngine(Completed(wanted), std::move(listener));
  if (!launcher.ok()) return launcher.status();

  const bool hold = stay == Stay::kUntilStop;
  std::vector<int> for_engine;
  if (hold && log_file.valid()) for_engine.push_back(log_file.get());
  absl::StatusOr<Engine> engine =
      Greet(wanted.name, session::Join{.hold = hold}, pmd::Serialize(wanted), for_engine);
  if (!engine.ok()) return engine;
  engine->started_here_ = launcher->valid();
  OverrideLogOptions(wanted, engine->settings_);
  return engine;
}

absl::StatusOr<Engine> Engine::Join(const pmd::Settings& wanted, Stay stay) {
  pmd::Descriptor log_file;
  if (!wanted.log.empty() && !(log_file = pmd::ReserveLog(wanted.log)).valid()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--log: cannot write ", wanted.log, ": ", pmd::OutputErrorText(errno)));
  }
  const roce::Time deadline = pmd::Now() + kPatience;
  while (pmd::Now() < deadline) {
    absl::StatusOr<Engine> engine = TryToJoin(wanted, stay, log_file);
    if (engine.ok()) engine->reserved_log_ = std::exchange(log_file, {});
    const bool may_work_now = absl::IsNotFound(engine.status()) ||
                              (absl::IsAlreadyExists(engine.status()) && DismissLingerers());
    if (!may_work_now) return engine;
    std::this_thread::sleep_for(kRetryPause);
  }
  return ExplainError(EAGAIN, wanted.name, "");
}

std::vector<std::string> Engine::Names() {
  const std::string prefix = absl::StrCat(" @", pmd::EngineSocketName(""));
  std::set<std::string> names;
  std::ifstream sockets("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    const size_t at = line.find(prefix);
    if (at != std::string::npos) names.insert(line.substr(at + prefix.size()));
  }
  return {names.begin(), names.end()};
}

// An engine of another name may be lingering on the port. Returns whether any has left.
bool Engine::DismissLingerers() {
  bool any = false;
  for (const std::string& name : Names()) {
    absl::StatusOr<Engine> engine = Find(name);
    if (!engine.ok() || !engine->state_.lingering) continue;
    engine->Part(session::Stop{.only_if_lingering = 1}).IgnoreError();
    any = any || !Find(name).ok();
  }
  return any;
}

absl::StatusOr<Variables> Engine::Environment(const cluster::Host* host) const {
  absl::StatusOr<Variables> variables = ProgramEnvironment(
      settings_.name, root(), host != nullptr ? cluster::OwnFolder(root()) : root());
  if (!variables.ok()) return variables;
  if (host != nullptr) {
    const absl::Status added = host->AddVariables(RealPath("/proc/self/exe"), *variables);
    if (!added.ok()) return added;
  }
  // Either level replaces the one of an enclosing run.
  if (settings_.quiet || settings_.verbose) {
    variables->emplace_back(pmd::kQuietVariable, settings_.quiet ? "1" : "0");
    variables->emplace_back(pmd::kVerboseVariable, settings_.verbose ? "1" : "0");
  }
  if (!settings_.log.empty()) variables->emplace_back(pmd::kLogVariable, settings_.log);
  if (!settings_.log_format.empty()) {
    variables->emplace_back(pmd::kLogFormatVariable, settings_.log_format);
  }
  return variables;
}

absl::StatusOr<std::unique_ptr<cluster::Host>> Engine::FindHost(
    std::optional<uint32_t> host) const {
  if (!settings_.hosts) {
    if (!host) return nullptr;
    return absl::InvalidArgumentError(
        absl::StrCat("engine '", settings_.name, "' has no hosts: start it with --hosts N"));
  }
  auto answer = channel_.Call(pmd::EnterHost{host.value_or(pmd::EnterHost::kOwnHost)});
  if (!answer.text.empty()) return absl::InvalidArgumentError(answer.text);
  if (answer.error != 0) return ExplainError(answer.error, settings_.name, "");
  return std::make_unique<cluster::Host>(root(), answer.reply, std::move(answer.descriptors));
}

absl::StatusOr<std::string> Engine::DescribeFabric(bool conclude) const {
  if (settings_.fabric.empty()) return "";
  const auto answer = channel_.Call(pmd::DescribeFabric{conclude});
  if (answer.error == 0) return answer.text;
  return answer.text.empty() ? ExplainError(answer.error, settings_.name, "")
                             : absl::DataLossError(answer.text);
}

std::string Engine::WhyDown() const { return channel_.Call(session::GetDevice{0}).text; }

std::vector<pmd::DeviceState> Engine::Devices() const {
  std::vector<pmd::DeviceState> devices;
  for (uint32_t index = 0; index < pmd::kMaxDevices * pmd::kMaxClusterHosts; ++index) {
    const auto answer = channel_.Call(session::GetDevice{index});
    if (answer.error != 0) break;
    devices.push_back(answer.reply);
  }
  return devices;
}

std::vector<std::string> Engine::Listeners(uint32_t host) const {
  return absl::StrSplit(channel_.Call(pmd::ListCmListeners{static_cast<uint8_t>(host)}).text, '\n',
                        absl::SkipEmpty());
}

absl::StatusOr<roce::Counters> Engine::Counters() const {
  const auto answer = channel_.Call(session::GetCounters{});
  if (answer.error != 0) return ExplainError(answer.error, settings_.name, "");
  return answer.reply;
}

absl::StatusOr<pmd::Answer<pmd::GetStats::Reply>> Engine::Stats() const {
  auto answer = channel_.Call(pmd::GetStats{});
  if (answer.error != 0) return ExplainError(answer.error, settings_.name, "");
  return answer;
}

template <typename Request>
absl::Status Engine::Part(const Request& request) {
  // An engine that was stopped meanwhile takes no request, but has left its farewell behind.
  channel_.Send(pmd::Message::Of(Request::kType, request));
  pmd::Message reply;
  int error = channel_.Receive(reply);
  if (error == ECONNRESET) error = channel_.Receive(reply);
  const std::optional<session::Farewell> farewell = reply.As<session::Farewell>();

  absl::Status status;
  std::string capture_problem = reply.text;
  if (error == ECONNRESET) {
    AwaitExit();
    pmd::RuntimeFolder::RemoveAbandoned();
    capture_file::CutTornFrame(settings_.pcap);
    status = absl::AbortedError(absl::StrCat("the engine died while in use", LastWords(log_)));
  } else if (!farewell) {
    status = ExplainError(error != 0 ? error : EPROTO, settings_.name, "");
  } else if (farewell->exits) {
    AwaitExit();
  }
  if (!status.ok()) capture_problem = std::string(status.message());
  if (settings_.pcap.empty() || capture_problem.empty()) return status;
  return absl::DataLossError(
      absl::StrCat("the capture ", settings_.pcap, " is incomplete: ", capture_problem));
}

void Engine::AwaitExit() const {
  for (pmd::Message ignored; channel_.Receive(ignored) == 0;) {
  }
  // The process is listed until init has reaped it, which a container's init may never do.
  const roce::Time deadline = pmd::Now() + kReapingPatience;
  while (kill(state_.pid, 0) == 0 && pmd::Now() < deadline)
    std::this_thread::sleep_for(kRetryPause);
}

absl::Status Engine::Leave(bool command_ran) {
  return Part(session::Leave{.command_ran = command_ran});
}
absl::Status Engine::Stop() { return Part(session::Stop{}); }

}  // namespace uroce::tools
