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

static_assert(faults::kMaxRanges <= std::tuple_size_v<decltype(VerbFault::calls)>);

// Whether it strikes once as its window opens, and not at a packet.
bool IsEvent(const faults::Fault& fault) {
  return (fault.kind == kQpError || fault.kind == kFatal) && fault.probability == 1 &&
         !fault.limits.NamesPackets();
}

bool TakesLinksDown(const faults::Fault& fault) {
  return fault.kind == kLinkDown || fault.kind == kPowerOff;
}

bool ShowsInProcesses(const faults::Fault& fault) {
  return fault.kind == kFailVerb || TakesLinksDown(fault) || IsEvent(fault);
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
    parts_.switch_faults.SetName(process->id, std::string(introduction.name.view()));
    confirmed_[process->id] = version_;
    from.Reply(NoticeFor(*process));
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
  const absl::Status status =
      parsed.ok() ? faults::CheckHosts(*parsed, settings_.hosts.value_or(0)) : parsed.status();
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
  const roce::Time now = Now();
  for (const faults::Fault& fault : FaultsOf(spec)) {
    // As the engine starts there is nothing to strike, so such a fault waits for packets.
    const bool too_early = at_start && fault.limits.window.after == roce::Duration();
    const bool on_frames = fault.kind != kFailVerb && (!IsEvent(fault) || too_early);
    entries_.push_back({fault, next_id_++, now,
                        on_frames ? &parts_.switch_faults.stage().Add(fault, now) : nullptr, now});
    if (fault.kind == kFailVerb) entries_.back().tally = NewTally();
  }
}

// Places go round, so that a process which has yet to hear of a removal counts for no new fault.
uint32_t FaultService::NewTally() {
  auto& tallies = parts_.processes.board()->verb_strikes;
  static_assert(std::tuple_size_v<decltype(Board::verb_strikes)> > kMaxFaultSpecs + 1);
  do {
    last_tally_ = last_tally_ + 1 < tallies.size() ? last_tally_ + 1 : 1;
  } while (std::ranges::count(entries_, last_tally_, &Entry::tally) > 0);
  tallies[last_tally_] = 0;
  return last_tally_;
}

uint64_t FaultService::StrikesOf(const Entry& entry) const {
  return entry.fault.kind == kFailVerb ? parts_.processes.board()->verb_strikes[entry.tally].load()
                                       : parts_.switch_faults.strikes(entry.fault);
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
  ++version_;
  for (const auto& [id, process] : parts_.processes.all()) process.Notify(NoticeFor(process));
}

FaultsChanged FaultService::NoticeFor(const Process& process) const {
  FaultsChanged notice{.version = version_, .any = !entries_.empty()};
  auto* verb = notice.verbs.begin();
  for (const Entry& entry : entries_) {
    const faults::Fault& fault = entry.fault;
    if (fault.kind != kFailVerb || !entry.open || verb == notice.verbs.end() ||
        !faults::Fits(fault.limits, parts_.switch_faults.EndOf(process))) {
      continue;
    }
    *verb = {entry.id,
             decltype(verb->verb)::Of(fault.verb),
             fault.error,
             entry.tally,
             {{{1, UINT64_MAX}}}};
    std::ranges::transform(fault.limits.calls, verb++->calls.begin(),
                           [](const faults::Range& range) {
                             return VerbFault::Calls{range.first, range.last};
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
    absl::StrAppend(&list, spec, "\t", open ? "in force" : entry->next_change ? "waiting" : "over");
    uint64_t strikes = 0;
    std::vector<const char*> idle;
    for (const Entry& part : entries_) {
      if (part.fault.spec != spec) continue;
      strikes += StrikesOf(part);
      if (StrikesOf(part) == 0) idle.push_back(faults::NameOf(part.fault.kind));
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
