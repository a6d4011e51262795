#include "pmd/engine/nic.h"

#include <algorithm>

#include "pmd/cm/cm_service.h"
#include "pmd/engine/fault_service.h"
#include "pmd/engine/verbs_service.h"
#include "pmd/engine/xrc_service.h"
#include "pmd/ipc/control/explanations.h"
#include "pmd/ipc/os/clock.h"

namespace uroce::pmd {
namespace {

// While frames flow, sockets and timers are looked at this often.
constexpr roce::Duration kBusyEventInterval = std::chrono::microseconds(100);

// Like a NIC's interrupt moderation: while the wire brings a stream, the engine looks at it now and
// then, since to be woken for each frame would cost more than the frame does.
class Moderation {
 public:
  static constexpr timespec kInterval = {.tv_nsec = 60'000};

  bool Applies(roce::Time now, const roce::Counters& counters, const WireRecord& wire) {
    if (now - since_ < kWindow) return streaming_;
    const auto growth = [](uint64_t total, uint64_t& last) {
      return total - std::exchange(last, total);
    };
    const uint64_t received = growth(counters[roce::Counter::kWireRxFrames], received_);
    const uint64_t sent =
        growth(counters[roce::Counter::kWireTxFrames] + wire.frames_sent_directly, sent_);
    // Where frames are answered one by one, somebody is waiting for each.
    const uint64_t windows = (now - std::exchange(since_, now)) / kWindow;
    return streaming_ = received >= kFramesInWindow * windows && received > 3 * sent;
  }

 private:
  static constexpr roce::Duration kWindow = std::chrono::microseconds(500);
  // A slower stream has a small window, and a nap would leave its sender idle.
  static constexpr uint64_t kFramesInWindow = 96;

  roce::Time since_{};
  uint64_t received_ = 0;
  uint64_t sent_ = 0;
  bool streaming_ = false;
};

// What can fail to open, in the order that it is opened.
struct Resources {
  std::unique_ptr<roce::Counters> counters = std::make_unique<roce::Counters>();
  std::unique_ptr<FramePool> pool;
  std::unique_ptr<Network> network;
  std::unique_ptr<ProcessTable> processes;
  std::unique_ptr<Capture> capture;
};

template <typename T>
absl::Status Keep(absl::StatusOr<T> opened, T& place) {
  if (!opened.ok()) return opened.status();
  place = *std::move(opened);
  return absl::OkStatus();
}

absl::Status OpenResources(const Settings& settings, EventLoop& loop,
                           decltype(&OpenNetwork) open_network, Resources& opened) {
  absl::Status status = StartDpdk(settings);
  if (status.ok()) status = Keep(FramePool::Create(settings), opened.pool);
  if (status.ok()) {
    status = Keep(open_network(settings, loop, *opened.pool, *opened.counters), opened.network);
  }
  if (status.ok())
    status = Keep(ProcessTable::Create(opened.network->devices_per_host(), opened.network->hosts()),
                  opened.processes);
  if (status.ok()) opened.network->ShareClockIn(opened.processes->board()->clock);
  if (status.ok()) opened.network->ReportPausesIn(opened.processes->board()->pauses);
  if (status.ok() && !settings.pcap.empty()) {
    status = Keep(Capture::Open(settings.pcap, !settings.faults.empty(),
                                settings.pcap_snaplen.value_or(UINT32_MAX), settings.pcap_last),
                  opened.capture);
  }
  return status;
}

}  // namespace

struct Nic::Parts : Resources {
  Parts(Resources resources, Settings initial, EventLoop& event_loop, ControlServer& server)
      : Resources(std::move(resources)),
        settings(std::move(initial)),
        loop(event_loop),
        qps(processes->ledger(), settings.nic.max_qp),
        switch_faults(*processes, qps, *counters),
        groups(*network, settings.nic.max_mcast_grp),
        downlinks(*processes, *counters),
        own_frames(*counters),
        xrc_targets(*processes, downlinks, own_frames, *counters),
        steering(settings, {qps, groups, downlinks, xrc_targets, own_frames, *counters,
                            [this](const roce::Packet& packet, uint32_t device) {
                              cm.Receive(packet, device / network->devices_per_host());
                            }}),
        wire(settings, *network, *pool, processes->board()->wire, *counters),
        frames({*network, wire, steering, downlinks, own_frames, switch_faults, *counters}),
        inlets(
            *network, *processes, frames, downlinks,
            [this](ProcessId from, const Record& record) { xrc_targets.OnRecord(from, record); }),
        direct_links(settings, server, *processes, inlets),
        verbs(settings, loop, server, *network, *processes, qps, groups, switch_faults, inlets),
        faults(settings, {loop, server, *network, *processes, qps, switch_faults, frames, downlinks,
                          inlets, direct_links}),
        xrc(server, *processes, qps, xrc_targets),
        bell_watch(
            loop, processes->board().engine_bell_fd(), [] {}, EPOLLIN | EPOLLET),
        cm(settings, loop, server, *network, *counters,
           [this](roce::Bytes frame) { own_frames.Send(frame, roce::kManagementQp); }) {
    frames.SetCapture(capture.get());
    network->OnNote(std::bind_front(&VerbsService::Announce, &verbs));
    network->SetGidUsers(
        [this](uint32_t device) { return processes->GidsInUse(device) | cm.GidsInUse(device); });
    server.BeforeEachEvent([this] { inlets.Drain(); });
    server.OnClosed([this](ConnectionId id) {
      if (processes->Find(id) == nullptr) return;
      inlets.OnProcessGone(id);
      xrc.OnProcessGone(id);
      direct_links.OnProcessGone(id);
      verbs.Detach(id);
      faults.OnProcessGone(id);
    });
  }

  bool Poll() {
    const bool refilled = downlinks.Refill();
    const bool from_processes = inlets.Poll();
    return frames.Poll() || from_processes || refilled;
  }

  void Sleep() {
    const Doorbell bell = processes->engine_bell();
    inlets.RequestWakes();
    downlinks.RequestWakes();
    bell.Arm(Attention::kAnything);
    roce::Time until{};
    if (!Poll()) {
      const std::optional<roce::Duration> interval = network->PollInterval();
      until = std::min({interval ? Now() + *interval : roce::kNever,
                        switch_faults.delay_line().NextDue(), inlets.NextRelease()});
      if (frames.fabric() != nullptr) until = std::min(until, frames.fabric()->Rest());
    }
    loop.RunOnce(until);
    bell.Arm(Attention::kNothing);
  }

  Settings settings;
  EventLoop& loop;
  QpTable qps;
  SwitchFaults switch_faults;
  MulticastGroups groups;
  Downlinks downlinks;
  OwnFrames own_frames;
  XrcTargets xrc_targets;
  Steering steering;
  Wire wire;
  Switch frames;
  Inlets inlets;
  DirectLinks direct_links;
  VerbsService verbs;
  FaultService faults;
  XrcService xrc;
  EventLoop::Watch bell_watch;
  CmService cm;
};

absl::StatusOr<std::unique_ptr<Nic>> Nic::Open(const Settings& settings, EventLoop& loop,
                                               ControlServer& server,
                                               decltype(&OpenNetwork) open_network) {
  Resources resources;
  const absl::Status status = OpenResources(settings, loop, open_network, resources);
  if (!status.ok()) return status;
  return std::unique_ptr<Nic>(
      new Nic(std::make_unique<Parts>(std::move(resources), settings, loop, server)));
}

Nic::Nic(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Nic::~Nic() = default;

void Nic::Run(const std::function<bool()>& done) {
  // It never spins: on two cores that would take the time that the applications need.
  PreferPromptWakeUps();
  Moderation moderation;
  while (!done()) {
    const roce::Time until = Now() + kBusyEventInterval;
    bool busy = parts_->Poll();
    while (busy && Now() < until) busy = parts_->Poll();
    const bool naps =
        !busy && moderation.Applies(Now(), *parts_->counters, parts_->processes->board()->wire);
    if (naps) nanosleep(&Moderation::kInterval, nullptr);
    busy || naps ? parts_->loop.RunOnce(roce::Time()) : parts_->Sleep();
  }
}

Network& Nic::network() { return *parts_->network; }
ProcessTable& Nic::processes() { return *parts_->processes; }
const CmService& Nic::cm() const { return parts_->cm; }
const Profile& Nic::profile() const { return parts_->settings.nic; }

void Nic::OnFaultsChanged(std::function<void(const Settings&)> listener) {
  parts_->faults.OnChanged(std::move(listener));
}

void Nic::OnFaultsInForce(std::function<void(const faults::Faults&)> listener) {
  parts_->faults.OnInForce(std::move(listener));
}

void Nic::SetFabric(Fabric& fabric) {
  parts_->frames.SetFabric(&fabric);
  parts_->verbs.SetPace(fabric.pace());
  parts_->downlinks.HoldWhatDoesNotFit();
}

void Nic::Say(const roce::Explanation& line) { parts_->verbs.Announce(Pack(line)); }

std::vector<pid_t> Nic::Users() const {
  std::vector<pid_t> users = parts_->cm.Users();
  for (const auto& [id, process] : parts_->processes->all()) users.push_back(process.pid);
  std::sort(users.begin(), users.end());
  users.erase(std::unique(users.begin(), users.end()), users.end());
  return users;
}

roce::Counters Nic::TotalCounters() const {
  roce::Counters total = parts_->processes->TotalCounters();
  return total += *parts_->counters;
}

roce::Time Nic::NeededUntil() const {
  return std::max(
      {parts_->qps.NeededUntil(), parts_->cm.NeededUntil(),
       parts_->settings.HasWire() ? parts_->switch_faults.delay_line().EmptyAt() : roce::Time()});
}

void Nic::StartCapture() {
  if (parts_->capture != nullptr) parts_->capture->Start();
}

absl::Status Nic::FlushCapture() {
  constexpr int kMaxRounds = 1024;
  int rounds = 0;
  while (rounds++ < kMaxRounds && parts_->Poll()) continue;
  return parts_->capture != nullptr ? parts_->capture->Flush() : absl::OkStatus();
}

void Nic::CloseCapture() {
  parts_->frames.SetCapture(nullptr);
  parts_->capture.reset();
}

}  // namespace uroce::pmd
