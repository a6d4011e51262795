#include "pmd/engine/fault_service.h"

#include <sys/random.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "pmd/ipc/os/clock.h"
#include "roce/nearest_word.h"

namespace uroce::pmd {
namespace {

using enum faults::FaultKind;
using Action = ChangeFaults::Action;
using Specs = std::vector<std::string>;

// For a process to take a change. Only a stopped one should need so long.
constexpr roce::Duration kPatience = std::chrono::seconds(5);

static_assert(faults::kMaxRanges <= std::tuple_size_v<decltype(CallFault::calls)>);

// Whether it strikes once as its window opens, and not at a packet.
bool IsEvent(const faults::Fault& fault) {
  return (fault.kind == kQpError || fault.kind == kFatal) && fault.probability == 1 &&
         !fault.limits.NamesPackets();
}

bool TakesLinksDown(const faults::Fault& fault) {
  return fault.kind == kLinkDown || fault.kind == kPowerOff;
}

bool ShowsInProcesses(const faults::Fault& fault) {
  return !fault.verb.empty() || TakesLinksDown(fault) || IsEvent(fault);
}

CallFault::Action ActionOf(faults::FaultKind kind) {
  switch (kind) {
    case kFailVerb:
      return CallFault::Action::kFail;
    case kStatus:
      return CallFault::Action::kStatus;
    case kPause:
      return CallFault::Action::kPause;
    case kKill:
      return CallFault::Action::kKill;
    default:
      return CallFault::Action::kTellEngine;
  }
}

bool HoldsFrames(const faults::Fault& fault) {
  return fault.kind == kDelay || fault.kind == kJitter || fault.kind == kRate ||
         fault.kind == kReorder || fault.kind == kDuplicate;
}

faults::Faults FaultsOf(const std::string& spec) {
  return faults::ParseFaults({&spec, 1}).value_or(faults::Faults());
}

uint64_t RandomSeed() {
  uint32_t seed = getpid();  // Short enough to type.
  [[maybe_unused]] const ssize_t filled = getrandom(&seed, sizeof seed, GRND_NONBLOCK);
  return seed;
}

}  // namespace

FaultService::FaultService(Settings& settings, const Parts& parts)
    : settings_(settings), parts_(parts), timer_(parts.loop, [this] { OnTimer(); }) {
  ControlServer& server = parts_.server;
  server.Handle<ChangeFaults>([this](Connection& from, const auto& change, Message& message) {
    OnChange(from, change, message.text);
  });
  server.Handle<Introduce>([this](Connection& from, const Introduce& introduction, Message&) {
    const Process* process = parts_.processes.Find(from.id());
    if (process == nullptr) return from.Refuse(EPROTO);
    parts_.qps.SetIdentity(process->id, introduction.identity);
    const std::string name(introduction.name.view());
    parts_.switch_faults.SetName(process->id, name, NamesakeOf(process->pid, name));
    confirmed_[process->id] = version_;
    from.Reply(NoticeFor(parts_.switch_faults.EndOf(*process)));
  });
  server.Handle<GetCallFaults>([this](Connection& from, const GetCallFaults& request, Message&) {
    const std::string name(request.name.view());
    const faults::End process{.name = name,
                              .pid = static_cast<uint32_t>(from.pid()),
                              .cluster_host = from.host() + 1,
                              .namesake = NamesakeOf(from.pid(), name)};
    from.Reply(NoticeFor(process), "", std::array{parts_.processes.board_fd()});
  });
  server.Handle<CallStruck>([this](Connection& from, const CallStruck& call, Message&) {
    OnCallStruck(call.id, from);
    from.Reply();
  });
  server.Handle<TakeCensus>([this](Connection& from, auto, Message&) {
    from.Reply({}, parts_.switch_faults.census().Records());
  });
  server.Handle<ConfirmFaults>([this](Connection& from, const auto& confirmation, Message&) {
    if (confirmed_.contains(from.id())) confirmed_[from.id()] = confirmation.version;
    from.Reply();
    AnswerWaiters();
  });
  parts_.direct_links.OnMoved([this] { AnswerWaiters(); });
  parts_.switch_faults.SetFailureHandler(std::bind_front(&FaultService::Strike, this));

  parts_.switch_faults.SetActive(!settings_.faults.empty());
  parts_.switch_faults.stage().SetSeed(settings_.seed.value_or(0));
  for (const std::string& spec : settings_.faults) Add(spec, true);
  parts_.processes.board()->faults_version = version_;
  OnTimer();
}

void FaultService::OnProcessGone(ProcessId id) {
  confirmed_.erase(id);
  parts_.switch_faults.ForgetProcess(id);
  AnswerWaiters();
}

absl::StatusOr<Specs> FaultService::SpecsAfter(Action action, const Specs& given) const {
  Settings wanted;
  if (action != Action::kReplace) wanted.faults = settings_.faults;
  for (const std::string& spec : given) {
    if (action != Action::kRemove) {
      const std::string problem = FindOption("fault")->Apply(spec, wanted);
      if (!problem.empty()) return absl::InvalidArgumentError(problem);
      continue;
    }
    const auto is_named = [&spec](const std::string& set) {
      return FaultsOf(set) == FaultsOf(spec);
    };
    if (std::erase_if(wanted.faults, is_named) > 0) continue;
    const std::string nearest = roce::NearestWord(spec, wanted.faults);
    return absl::NotFoundError(
        absl::StrCat("the fault '", spec, "' is not set",
                     nearest.empty() ? "" : absl::StrCat(": the nearest is '", nearest, "'")));
  }
  const absl::StatusOr<faults::Faults> parsed = faults::ParseFaults(wanted.faults);
  const absl::Status status = parsed.ok() ? faults::CheckHosts(*parsed, settings_.hosts.value_or(0),
                                                               parts_.network.devices_per_host())
                                          : parsed.status();
  if (!status.ok()) return status;
  return wanted.faults;
}

void FaultService::OnChange(Connection& connection, const ChangeFaults& change,
                            const std::string& text) {
  if (change.action == Action::kList) return Answer(connection, 0);
  Specs given = absl::StrSplit(text, '\0');
  given.pop_back();
  const absl::StatusOr<Specs> specs = SpecsAfter(change.action, given);
  absl::Status status = specs.status();
  if (status.ok() && !specs->empty()) status = parts_.frames.PrepareCaptureForMarks();
  if (!status.ok()) return connection.Refuse(EINVAL, std::string(status.message()));

  // Nothing can fail from here on.
  RemoveAllBut(change.action == Action::kReplace ? Specs() : *specs);
  if (change.has_seed != 0) settings_.seed = change.seed;
  if (!settings_.seed && !specs->empty()) settings_.seed = RandomSeed();
  settings_.faults = *specs;
  parts_.switch_faults.SetActive(!specs->empty());
  parts_.switch_faults.stage().SetSeed(settings_.seed.value_or(0));
  if (change.action != Action::kRemove) {
    for (const std::string& spec : given) Add(spec, false);
  }
  on_changed_(settings_);
  if (!specs->empty()) parts_.direct_links.MoveAll();
  MoveWindows();
  Announce();
  waiters_.push_back({connection.id(), Now() + kPatience, version_for_processes_});
  OnTimer();
}

void FaultService::Add(const std::string& spec, bool at_start) {
  for (const faults::Fault& fault : FaultsOf(spec)) {
    Entry& entry = entries_.emplace_back(Entry{fault, next_id_++});
    entry.awaits_call = !fault.verb.empty() && !fault.ActsOnACall();
    if (entry.awaits_call) {
      version_for_processes_ = version_ + 1;
    } else {
      StartClock(entry, at_start);
    }
  }
}

void FaultService::StartClock(Entry& entry, bool at_start) {
  const faults::Fault& fault = entry.fault;
  entry.next_change = entry.since = Now();
  // As the engine starts there is nothing to strike, so such a fault waits for packets.
  const bool too_early = at_start && fault.limits.window.after == roce::Duration();
  if (!fault.ActsOnACall() && (!IsEvent(fault) || too_early)) {
    entry.injected = &parts_.switch_faults.stage().Add(fault, entry.since);
  }
}

uint32_t FaultService::NamesakeOf(pid_t pid, const std::string& name) {
  if (namesakes_.size() > kMaxProcesses && !namesakes_.contains(name)) return 0;
  auto& known = namesakes_[name];
  for (const auto& [other, namesake] : known) {
    if (other == pid) return namesake;
  }
  known.emplace_back(pid, known.empty() ? 1 : known.back().second + 1);
  if (known.size() > kMaxProcesses) known.pop_front();
  return known.back().second;
}

void FaultService::OnCallStruck(uint64_t id, const Connection& caller) {
  const auto entry = std::ranges::find(entries_, id, &Entry::id);
  if (entry == entries_.end()) return;
  if (entry->fault.ActsOnACall()) ++parts_.switch_faults.strikes(entry->fault);
  if (!std::exchange(entry->awaits_call, false)) return;
  // Until now these have said whose call to wait for.
  std::vector<std::string>& processes = entry->fault.limits.processes;
  if (!processes.empty() || IsEvent(entry->fault)) processes = {absl::StrCat(caller.pid())};
  if (TakesLinksDown(entry->fault)) {
    processes.clear();
    entry->fault.limits.hosts = {{caller.host() + 1, caller.host() + 1}};
  }
  StartClock(*entry, false);
  MoveWindows();
  Announce();
  TellInForce();
  SetTimer();
}

void FaultService::RemoveAllBut(const Specs& specs) {
  bool held_frames = false;
  entries_.remove_if([&](const Entry& entry) {
    if (std::ranges::count(specs, entry.fault.spec) > 0) return false;
    if (entry.injected != nullptr) parts_.switch_faults.stage().Remove(*entry.injected);
    if (ShowsInProcesses(entry.fault)) version_for_processes_ = version_ + 1;
    held_frames |= HoldsFrames(entry.fault);
    parts_.switch_faults.ForgetStrikes(entry.fault.spec);
    return true;
  });
  // Or later frames would overtake them.
  if (!held_frames) return;
  parts_.frames.ReleaseAllDelayed();
  parts_.inlets.ReleaseHeldRoom();
}

void FaultService::OnTimer() {
  if (MoveWindows()) Announce();
  TellInForce();
  for (const ProcessId id : std::exchange(failed_processes_, {})) parts_.server.Close(id);
  AnswerWaiters();
}

void FaultService::SetTimer() {
  roce::Time next = waiters_.empty() ? roce::kNever : waiters_.front().deadline;
  for (const Entry& entry : entries_) next = std::min(next, entry.next_change.value_or(next));
  timer_.Set(failed_processes_.empty() ? next : Now());
}

// Takes one step at a time, so that a late timer skips no short window. Returns whether processes
// have to be told.
bool FaultService::MoveWindows() {
  const roce::Time now = Now();
  bool shows = false;
  for (Entry& entry : entries_) {
    if (!entry.next_change || *entry.next_change > now) continue;
    const faults::Window& window = entry.fault.limits.window;
    const roce::Duration age = *entry.next_change - entry.since;
    const std::optional<roce::Duration> next = window.NextChange(age);
    entry.next_change = next ? std::optional(entry.since + *next) : std::nullopt;
    if (std::exchange(entry.open, window.IsOpen(age)) == entry.open) continue;
    shows |= ShowsInProcesses(entry.fault);
    // A program may well send nothing once it has seen the port go down.
    if (entry.open && TakesLinksDown(entry.fault) && !DevicesOf(entry.fault).empty()) {
      ++parts_.switch_faults.strikes(entry.fault);
    }
    if (entry.open && entry.injected == nullptr && IsEvent(entry.fault)) StrikeAll(entry.fault);
  }
  if (shows) version_for_processes_ = version_ + 1;
  return shows;
}

void FaultService::TellInForce() const {
  faults::Faults in_force;
  for (const Entry& entry : entries_) {
    if (entry.open) in_force.push_back(entry.fault);
  }
  if (on_in_force_) on_in_force_(in_force);
}

std::set<uint32_t> FaultService::DevicesOf(const faults::Fault& fault) const {
  std::set<uint32_t> devices;
  for (uint32_t device = 0; device < parts_.network.devices().size(); ++device) {
    if (faults::Fits(fault.limits, parts_.switch_faults.OnDevice(device))) devices.insert(device);
  }
  return devices;
}

void FaultService::Announce() {
  std::set<uint32_t> down;
  for (const Entry& entry : entries_) {
    if (TakesLinksDown(entry.fault) && entry.open) down.merge(DevicesOf(entry.fault));
  }
  parts_.network.ForceLinksDown(down);
  parts_.processes.board()->faults_version = ++version_;
  for (const auto& [id, process] : parts_.processes.all()) {
    process.Notify(NoticeFor(parts_.switch_faults.EndOf(process)));
  }
}

FaultsChanged FaultService::NoticeFor(const faults::End& process) const {
  FaultsChanged notice{version_, entries_.empty() ? 0U : 1U, process.namesake};
  auto* call = notice.calls.begin();
  for (const Entry& entry : entries_) {
    const faults::Fault& fault = entry.fault;
    if (!(fault.ActsOnACall() ? entry.open : entry.awaits_call) || call == notice.calls.end() ||
        !faults::Fits({.processes = fault.limits.processes, .hosts = fault.limits.hosts},
                      process)) {
      continue;
    }
    *call = {entry.id,
             decltype(call->verb)::Of(fault.verb),
             ActionOf(fault.kind),
             fault.limits.site,
             fault.kind == kPause ? fault.time.count() : fault.error,
             {{{1, UINT64_MAX}}}};
    std::ranges::transform(fault.limits.calls, call++->calls.begin(),
                           [](const faults::Range& range) {
                             return CallFault::Calls{range.first, range.last};
                           });
  }
  return notice;
}

void FaultService::StrikeAll(const faults::Fault& fault) {
  if (fault.kind == kFatal && fault.limits.qps.empty() && fault.limits.devices.empty()) {
    for (const auto& [id, process] : parts_.processes.all()) {
      if (faults::Fits(fault.limits, parts_.switch_faults.EndOf(process)))
        FailDevice(fault, process);
    }
    return;
  }
  for (const uint32_t qp : parts_.qps.OpenQps()) {
    if (faults::Fits(fault.limits, parts_.switch_faults.EndOf(qp))) Strike(fault, qp);
  }
  parts_.downlinks.Publish();
}

void FaultService::Strike(const faults::Fault& fault, uint32_t qp) {
  const QpEntry* entry = parts_.qps.Find(qp);
  const Process* owner = entry != nullptr ? parts_.processes.Find(entry->owner) : nullptr;
  if (owner == nullptr || entry->closed) return;
  if (fault.kind == kFatal) return FailDevice(fault, *owner);
  ++parts_.switch_faults.strikes(fault);
  parts_.switch_faults.NoteFailed(qp, fault);
  const QpFault body{qp, decltype(body.spec)::Of(fault.spec)};
  parts_.downlinks.Deliver(entry->lane(), {RecordKind::kFault, kFailQp, BodyBytes(body)});
}

void FaultService::FailDevice(const faults::Fault& fault, const Process& process) {
  if (!failed_processes_.insert(process.id).second) return;
  ++parts_.switch_faults.strikes(fault);
  for (const uint32_t qp : parts_.qps.OpenQps()) {
    if (parts_.qps.Find(qp)->owner == process.id) parts_.switch_faults.NoteFailed(qp, fault);
  }
  process.Notify(DeviceFailed{}, absl::StrCat("the fault '", fault.spec, "' struck"));
  SetTimer();
}

void FaultService::AnswerWaiters() {
  waiters_.remove_if([this](const Waiter& waiter) {
    std::optional<ProcessId> awaited;
    if (!entries_.empty()) awaited = parts_.direct_links.Awaited();
    for (const auto& [id, version] : confirmed_) {
      if (version < waiter.version) awaited = id;
    }
    if (awaited && Now() < waiter.deadline) return false;
    const Process* lagging = awaited ? parts_.processes.Find(*awaited) : nullptr;
    if (Connection* connection = parts_.server.Find(waiter.connection)) {
      Answer(*connection, lagging != nullptr ? lagging->pid : 0);
    }
    return true;
  });
  SetTimer();
}

void FaultService::Answer(Connection& connection, pid_t lagging_pid) {
  std::string list;
  for (const std::string& spec : settings_.faults) {
    const auto entry = std::ranges::find_if(
        entries_, [&spec](const Entry& candidate) { return candidate.fault.spec == spec; });
    if (entry == entries_.end()) continue;
    const bool open = entry->open && (entry->injected != nullptr || !IsEvent(entry->fault));
    const bool waits = entry->next_change || entry->awaits_call;
    absl::StrAppend(&list, spec, "\t", open ? "in force" : waits ? "waiting" : "over");
    uint64_t strikes = 0;
    std::vector<const char*> idle;
    for (const Entry& part : entries_) {
      if (part.fault.spec != spec) continue;
      strikes += parts_.switch_faults.strikes(part.fault);
      if (parts_.switch_faults.strikes(part.fault) == 0)
        idle.push_back(faults::NameOf(part.fault.kind));
    }
    absl::StrAppend(&list, "\tstruck ", strikes);
    if (strikes > 0 && !idle.empty()) {
      absl::StrAppend(&list, "\tbut not with ", absl::StrJoin(idle, " or "));
    }
    list += '\n';
  }
  connection.Reply(ChangeFaults::Reply{settings_.seed.value_or(0), lagging_pid}, list);
}

}  // namespace uroce::pmd
