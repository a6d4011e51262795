#include "pmd/cluster/live_fabric.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "pmd/ipc/control/cluster_messages.h"
#include "pmd/ipc/os/clock.h"
#include "roce/limits.h"
#include "roce/units.h"

namespace uroce::pmd {
namespace {

using std::chrono::milliseconds;

// Events are handled in batches, each at its own simulated time.
constexpr roce::Duration kTick = std::chrono::microseconds(200);
// A look for the oldest frame goes through them all.
constexpr roce::Duration kLookInterval = milliseconds(5);
// A device's link has frames waiting for this long, and so stays full while the engine is away.
constexpr roce::Duration kSupply = milliseconds(20);
// A deadlock's frames never arrive. Once there is one, nothing waits for frames any longer than
// this.
constexpr roce::Duration kDeadlockPatience = milliseconds(100);
// So much of the time behind is worth a warning.
constexpr int kToleratedPercent = 5;

}  // namespace

absl::StatusOr<std::unique_ptr<LiveFabric>> LiveFabric::Open(const Settings& settings) {
  absl::StatusOr<simulate::LiveScenario> scenario = simulate::LiveScenario::Read(settings);
  if (!scenario.ok()) return scenario.status();
  if (scenario->hosts().size() !=
      size_t{settings.hosts.value_or(0)} * settings.devices.value_or(1)) {
    return absl::AbortedError(settings.fabric + " has changed while it was being read");
  }
  return std::make_unique<LiveFabric>(settings, *std::move(scenario));
}

LiveFabric::LiveFabric(const Settings& settings, simulate::LiveScenario scenario)
    : settings_(settings),
      slowdown_(settings.fabric_slowdown.value_or(1)),
      scenario_(std::move(scenario)),
      carrier_(scenario_.get(), sim::fabric::Picos(kSupply) / slowdown_) {
  // A sender that has no ACK for longer has used up its window, and its link stands idle.
  const double window_bits = 8.0 * roce::kMaxUnackedPackets * scenario_.get().nic.mtu;
  const std::chrono::duration<double> window_time(window_bits / LiveFabric::pace().line_rate);
  harmless_lag_ = std::min(kSupply, std::chrono::duration_cast<roce::Duration>(window_time));
}

void LiveFabric::Serve(ControlServer& server, Nic& nic) {
  nic_ = &nic;
  nic.SetFabric(*this);
  server.Handle<DescribeFabric>([this, &nic](Connection& from, auto request, Message&) {
    const absl::StatusOr<std::string> text =
        request.conclude != 0 ? Conclude(nic.TotalCounters()) : Status();
    text.ok() ? from.Reply(Empty{}, text->substr(0, kMaxMessageBytes / 2))
              : from.Refuse(EIO, std::string(text.status().message()));
  });
}

FabricPace LiveFabric::pace() const {
  const sim::fabric::Scenario& scenario = scenario_.get();
  roce::DcqcnParameters dcqcn = scenario.dcqcn;
  for (roce::Duration* period : {&dcqcn.alpha_period, &dcqcn.increase_period}) *period *= slowdown_;
  for (double* rate : {&dcqcn.additive_step, &dcqcn.hyper_step, &dcqcn.min_rate})
    *rate /= slowdown_;
  const uint64_t fastest =
      std::ranges::max(scenario_.hosts(), {}, &simulate::LiveScenario::Host::rate).rate;
  return {static_cast<double>(fastest) / slowdown_,
          sim::fabric::ClockAt(scenario.nic.cnp_interval * slowdown_).time_since_epoch(), dcqcn};
}

sim::fabric::Picos LiveFabric::SimulatedAt(roce::Time time) const {
  const roce::Duration passed = time - start_.value_or(time);
  return sim::fabric::Picos(passed / slowdown_) +
         sim::fabric::Picos(passed % slowdown_) / slowdown_;
}

bool LiveFabric::HasRoom(uint32_t from_device, const roce::Packet& packet) const {
  return carrier_.HasRoom(from_device, packet) || IsStuck(from_device, packet);
}

// Such frames are taken and discarded, or the ACK timers' probes would wait behind them for ever.
bool LiveFabric::IsStuck(uint32_t from_device, const roce::Packet& packet) const {
  return !deadlock_.empty() && !carrier_.HasRoom(from_device, packet) &&
         carrier_.HasBeenPausedFor(sim::fabric::Picos(kDeadlockPatience) / slowdown_, from_device,
                                   packet);
}

void LiveFabric::LookForDeadlock(roce::Time now) {
  if (!deadlock_.empty() || now < next_deadlock_search_) return;
  next_deadlock_search_ = now + kDeadlockPatience;
  const std::optional<sim::fabric::Deadlock> found = carrier_.LookForDeadlock();
  if (!found) return;
  deadlock_ = absl::StrCat("the fabric has a PFC deadlock on priority ", found->priority, ": ",
                           absl::StrJoin(found->cycle, " → "), " → ", found->cycle.front(),
                           ". No frame of that priority will cross these links again");
  nic_->Say({"pfc-deadlock", deadlock_, {{"priority", found->priority}}});
}

void LiveFabric::Send(uint32_t from_device, uint32_t to_device, roce::Bytes frame,
                      const roce::Packet& packet, uint32_t source_qp) {
  if (IsStuck(from_device, packet)) return;
  if (carrier_.empty()) {
    const roce::Time now = Now();
    if (!start_) start_ = now;
    if (!caught_up_at_) caught_up_at_ = now;
    carrier_.AdvanceTo(SimulatedAt(now), {});
  }
  carrier_.Send(from_device, to_device, frame, packet, source_qp);
}

void LiveFabric::AfterFramesSoFar(std::function<void()> then) {
  waiters_.push_back({carrier_.EndBatch(), Now(), std::move(then)});
}

bool LiveFabric::Poll(const Arrival& arrive) {
  if (carrier_.empty() && waiters_.empty()) return false;
  const roce::Time now = Now();
  const bool arrived = carrier_.AdvanceTo(SimulatedAt(now), arrive);
  LookForDeadlock(now);
  return CallWaiters(now) || arrived;
}

bool LiveFabric::CallWaiters(roce::Time now) {
  if (waiters_.empty() || (now < next_look_ && !carrier_.empty())) return false;
  next_look_ = now + kLookInterval;
  const size_t before = waiters_.size();
  const uint32_t oldest = carrier_.OldestBatch();
  const auto is_due = [&](const Waiter& waiter) {
    return waiter.batch < oldest || (!deadlock_.empty() && now - waiter.since >= kDeadlockPatience);
  };
  for (; !waiters_.empty() && is_due(waiters_.front()); waiters_.pop_front()) {
    waiters_.front().then();
  }
  return waiters_.size() < before;
}

// A long time between two rests means that the engine had too much to do, or had no core.
roce::Time LiveFabric::Rest() {
  const roce::Time now = Now();
  const roce::Duration lag = now - caught_up_at_.value_or(now);
  busy_ += lag;
  if (lag > harmless_lag_) behind_ += lag;
  worst_lag_ = std::max(worst_lag_, lag);
  caught_up_at_ = carrier_.empty() ? std::nullopt : std::optional(now);
  return carrier_.empty() && waiters_.empty() ? roce::kNever : now + kTick;
}

std::string LiveFabric::Lag() const {
  const roce::Duration open = caught_up_at_ ? Now() - *caught_up_at_ : roce::Duration();
  const roce::Duration behind = behind_ + (open > harmless_lag_ ? open : roce::Duration());
  if (behind * 100 <= (busy_ + open) * kToleratedPercent) return "";
  return absl::StrFormat(
      "the fabric fell behind the clock for %d %% of its busy time, by up to %s, so its rates are "
      "not to be trusted: give a --fabric-slowdown above %d, or free a core",
      behind * 100 / (busy_ + open), roce::FormatDuration(std::max(worst_lag_, open)), slowdown_);
}

std::string LiveFabric::Status() const {
  const std::string lag = Lag();
  std::string text = absl::StrCat(lag.empty() ? "keeps up with the clock" : lag, "\n");
  if (!deadlock_.empty()) absl::StrAppend(&text, deadlock_, "\n");
  const uint32_t rails = settings_.devices.value_or(1);
  uint32_t device = 0;
  for (const simulate::LiveScenario::Host& host : scenario_.hosts()) {
    absl::StrAppend(&text, HostName(device / rails), "/uroce", device % rails, " is ", host.name,
                    ", at ", roce::FormatRate(static_cast<double>(host.rate) / slowdown_), "\n");
    ++device;
  }
  return text;
}

absl::StatusOr<std::string> LiveFabric::Conclude(const roce::Counters& counters) const {
  sim::fabric::Result result = carrier_.ResultSoFar();
  result.counters = counters;
  const std::string lag = Lag();
  if (!lag.empty()) result.notes.push_back(lag);
  absl::StatusOr<std::string> text = scenario_.Report(std::move(result), settings_);
  if (!text.ok() || settings_.fabric_report.empty()) return text;
  return lag.empty() ? "" : absl::StrCat("uroce: ", lag, "\n");
}

}  // namespace uroce::pmd
