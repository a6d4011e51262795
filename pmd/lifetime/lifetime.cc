#include "pmd/lifetime/lifetime.h"

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "faults/language.h"
#include "pmd/ipc/control/source_digest.h"
#include "pmd/ipc/os/clock.h"
#include "pmd/ipc/os/runtime_folder.h"

namespace uroce::pmd {
namespace {

// The last run can ask to leave before the engine has seen its command's connections close.
// Applications that are still there after this long have outlived the run.
constexpr roce::Duration kExitGrace = std::chrono::milliseconds(200);

static_assert(RuntimeFolder::kMaxPathBytes < sizeof(session::EngineState::root));

// These belong to a run, so that runs that share an engine may differ. Only `up` leaves its own
// with the engine, for `env` and for the runs that give none.
void CopyLogOptions(const Settings& from, Settings& to) {
  to.quiet = from.quiet;
  to.verbose = from.verbose;
  to.log = from.log;
  to.log_format = from.log_format;
}

// Only a cluster's hosts lead to the engine from another network namespace.
bool IsOnAHost(pid_t pid) {
  std::error_code error;
  const bool beside_engine = std::filesystem::equivalent(absl::StrCat("/proc/", pid, "/ns/net"),
                                                         "/proc/self/ns/net", error);
  return !beside_engine && !error;
}

}  // namespace

Lifetime::Lifetime(EventLoop& loop, ControlServer& server, Settings settings, Channel launcher)
    : loop_(loop),
      server_(server),
      settings_(std::move(settings)),
      launcher_(std::move(launcher)),
      leavers_timer_(loop, [this] { AnswerLeavers({.exits = false}); }),
      linger_timer_(loop, [] {}) {
  CopyLogOptions({}, settings_);
  launcher_watch_.emplace(loop, launcher_.fd(), [this] {
    launcher_watch_.reset();
    launcher_ = {};
  });
  HandleRequests();
}

void Lifetime::Serve(Nic& nic, const std::string& root) {
  nic_ = &nic;
  root_ = root;
  nic.OnFaultsChanged([this](const Settings& now) {
    settings_.faults = now.faults;
    settings_.seed = now.seed;
  });
  nic.Run([this] { return ShouldLeave(); });
  FlushCapture();
  nic_ = nullptr;
}

void Lifetime::Abandon() {
  runs_.clear();
  stopping_ = true;
}

void Lifetime::SayFarewell() {
  leavers_.merge(runs_);
  AnswerLeavers({.exits = true});
}

void Lifetime::HandleRequests() {
  server_.Handle<CheckDigest>([](Connection& from, auto, Message& message) {
    message.text == kSourceDigest ? from.Reply() : from.Refuse(EPROTO);
  });
  server_.Handle<session::Join>([this](Connection& from, const auto& join, Message& message) {
    OnJoin(from, join, message);
  });
  server_.Handle<session::Leave>(
      [this](Connection& from, auto leave, Message&) { OnLeave(from, leave); });
  server_.Handle<session::Stop>(
      [this](Connection& from, auto stop, Message&) { OnStop(from, stop); });
  server_.Handle<session::Describe>([this](Connection& from, auto, Message&) { Describe(from); });
  server_.Handle<session::GetCounters>(
      [this](Connection& from, auto, Message&) { from.Reply(nic_->TotalCounters()); });
  server_.Handle<session::GetDevice>([this](Connection& from, auto request, Message&) {
    const std::span<const DeviceState> devices = nic_->network().devices();
    request.index < devices.size() ? from.Reply(devices[request.index], nic_->network().WhyDown())
                                   : from.Refuse(ENODEV);
  });
  server_.OnClosed([this](ConnectionId id) { runs_.erase(id); });
}

void Lifetime::OnJoin(Connection& connection, const session::Join& join, Message& message) {
  const std::optional<Settings> wanted = DeserializeSettings(message.text);
  if (!wanted) return connection.Refuse(EPROTO);
  if (lingering_ && nic_->Users().empty() && !CanResumeFor(*wanted)) stopping_ = true;
  // The command sees the connection close, and starts a successor.
  if (stopping_) return;
  if (std::string differences = ContradictionsOf(*wanted); !differences.empty()) {
    return connection.Refuse(EEXIST, std::move(differences));
  }
  if (lingering_ && !settings_.pcap.empty() && capture_error_.empty()) {
    capture_error_ = "it was closed when the engine's earlier runs had ended";
  }
  lingering_ = false;
  if (join.hold != 0) {
    held_ = true;
    if (wanted->quiet || wanted->verbose || !wanted->log.empty() || !wanted->log_format.empty()) {
      CopyLogOptions(*wanted, settings_);
      reserved_log_ =
          message.descriptors.empty() ? Descriptor() : std::move(message.descriptors[0]);
    }
    nic_->StartCapture();
    FlushCapture();
  } else if (!settings_.hosts || !IsOnAHost(connection.pid())) {
    runs_.insert(connection.id());
  }
  Describe(connection);
}

void Lifetime::OnLeave(Connection& connection, const session::Leave& leave) {
  if (leave.command_ran != 0) nic_->StartCapture();
  runs_.erase(connection.id());
  leavers_.insert(connection.id());
  leavers_timer_.Set(Now() + kExitGrace);
}

void Lifetime::OnStop(Connection& connection, const session::Stop& stop) {
  if (stop.only_if_lingering != 0 && !(lingering_ && nic_->Users().empty())) {
    return connection.Reply(session::Farewell{.exits = false});
  }
  if (!runs_.empty()) nic_->StartCapture();
  leavers_.insert(connection.id());
  stopping_ = true;
}

void Lifetime::Describe(Connection& connection) {
  session::EngineState state{.pid = getpid(),
                             .runs = static_cast<uint32_t>(runs_.size()),
                             .users = static_cast<uint32_t>(nic_->Users().size()),
                             .held = held_,
                             .lingering = lingering_};
  root_.copy(state.root.data(), state.root.size() - 1);
  connection.Reply(state, Serialize(settings_), std::array{STDERR_FILENO});
}

bool Lifetime::ShouldLeave() {
  if (stopping_) return true;
  if (IsHeld()) {
    if (!leavers_.empty()) AnswerLeavers({.exits = false});
    return false;
  }
  // What is left on a cluster's hosts ends with it.
  if (settings_.hosts) return true;
  if (!nic_->Users().empty()) return false;
  if (nic_->NeededUntil() <= Now()) return true;
  Linger();
  return false;
}

void Lifetime::Linger() {
  linger_timer_.Set(nic_->NeededUntil());
  if (!std::exchange(lingering_, true)) {
    FlushCapture();
    nic_->CloseCapture();
  }
  if (!leavers_.empty()) AnswerLeavers({.exits = false});
}

// To its user a lingering engine has gone, so nothing is inherited from it. A capture or a
// sequence of faults has to start afresh.
bool Lifetime::CanResumeFor(Settings wanted) const {
  CopyLogOptions(settings_, wanted);
  return wanted == settings_ && settings_.pcap.empty() && settings_.faults.empty();
}

// An option that only spells out what the engine does anyway contradicts nothing.
std::string Lifetime::ContradictionsOf(Settings wanted) const {
  const std::span<const DeviceState> devices = nic_->network().devices();
  CopyLogOptions({}, wanted);
  Settings running = settings_;
  running.devices = nic_->network().devices_per_host();
  running.mtu = settings_.mtu.value_or(devices.front().ethernet_mtu);
  running.default_roce_tos = settings_.default_roce_tos.value_or(0);
  running.via_engine = !settings_.BypassesEngine();
  if (faults::ParseFaults(wanted.faults) == faults::ParseFaults(running.faults))
    wanted.faults.clear();
  return Contradictions(wanted, running);
}

void Lifetime::FlushCapture() {
  if (nic_ != nullptr && capture_error_.empty()) {
    capture_error_ = std::string(nic_->FlushCapture().message());
  }
}

void Lifetime::AnswerLeavers(session::Farewell farewell) {
  if (stopping_ && !farewell.exits) return;
  FlushCapture();
  for (const ConnectionId id : std::exchange(leavers_, {})) {
    if (Connection* connection = server_.Find(id)) connection->Reply(farewell, capture_error_);
  }
  leavers_timer_.Set(roce::kNever);
}

}  // namespace uroce::pmd
