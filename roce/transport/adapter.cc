#include "roce/transport/adapter.h"

#include <algorithm>

#include "roce/congestion/pacer.h"
#include "roce/invariant.h"

namespace uroce::roce {

Adapter::Adapter(Host& host, Dma& dma, Counters& counters, uint64_t seed)
    : Adapter(host, dma, counters, std::make_shared<KeyTable>(seed)) {}

Adapter::Adapter(Host& host, Dma& dma, Counters& counters, std::shared_ptr<KeyTable> keys)
    : environment_{host, counters, Memory(dma, std::move(keys), &counters)} {}

Adapter::~Adapter() = default;

void Adapter::SetLinkRate(uint64_t bits_per_second, double share_without_relaxed_ordering) {
  link_limit_.reset();
  memory_limit_.reset();
  if (bits_per_second == 0) return;
  const auto rate = static_cast<double>(bits_per_second);
  const Duration burst = environment_.congestion.burst;
  environment_.congestion.line_rate = rate;
  link_limit_ =
      std::make_unique<RateLimit>(rate, environment_.sent_wire_bytes, environment_.now, burst);
  if (share_without_relaxed_ordering >= 1) return;
  memory_limit_ = std::make_unique<RateLimit>(
      rate * share_without_relaxed_ordering,
      environment_.counters.values[static_cast<size_t>(Counter::kStrictOrderingBytes)],
      environment_.now, burst);
}

bool Adapter::IsShut(RateLimit& limit) {
  const Time opens_at = limit.OpensAt(environment_.now);
  if (opens_at <= environment_.now) return false;
  limits_open_at_ = opens_at;
  return true;
}

bool Adapter::TransmitWithinLimits(uint32_t packets_per_link) {
  constexpr uint32_t kTurn = Link::kShortTurn;
  Scheduler& scheduler = environment_.scheduler;
  bool moved = false;
  for (uint32_t sent = 0; sent < packets_per_link && scheduler.HasWaitingQps(); sent += kTurn) {
    if (IsShut(*link_limit_) || WaitsForMemory()) break;
    if (!scheduler.Run(std::min(kTurn, packets_per_link - sent))) break;
    moved = true;
  }
  // Charged now, these bytes are not forgiven for the idle time that may follow.
  link_limit_->OpensAt(environment_.now);
  return moved;
}

void Adapter::WakeAdmitted() {
  while (environment_.windows.HasAdmitted()) {
    if (QueuePair* qp = FindQp(environment_.windows.TakeAdmitted())) {
      environment_.scheduler.Wake(*qp);
    }
  }
}

QueuePair& Adapter::CreateQp(const QpConfig& config) {
  UROCE_ASSERT(!qps_.contains(config.number));
  return *(qps_[config.number] = std::make_unique<QueuePair>(environment_, notifier_, config));
}

QueuePair* Adapter::FindQp(uint32_t number) {
  if (last_found_ != nullptr && last_found_->config().number == number) return last_found_;
  const auto found = qps_.find(number);
  return last_found_ = found == qps_.end() ? nullptr : found->second.get();
}

void Adapter::DestroyQp(uint32_t number) {
  last_found_ = nullptr;
  for (auto& [group, members] : groups_) {
    std::erase_if(members, [number](const QueuePair* qp) { return qp->config().number == number; });
  }
  qps_.erase(number);
}

void Adapter::FailAllQps() {
  for (const auto& [number, qp] : qps_) qp->Modify({.state = QpState::kError}, kAttrState);
}

void Adapter::AddXrcSrq(ReceiveQueue& srq) {
  environment_.xrc_srqs[srq.config().xrc_number] = &srq;
}

void Adapter::RemoveXrcSrq(ReceiveQueue& srq) {
  environment_.xrc_srqs.erase(srq.config().xrc_number);
  srq.config().xrc_cq->Purge(srq.account());
  for (const auto& [number, qp] : qps_) qp->executor_.Forget(srq);
}

void Adapter::Attach(const Gid& group, QueuePair& qp) {
  std::vector<QueuePair*>& members = groups_[group];
  if (std::find(members.begin(), members.end(), &qp) == members.end()) members.push_back(&qp);
}

void Adapter::Detach(const Gid& group, QueuePair& qp) {
  std::erase(groups_[group], &qp);
  if (groups_[group].empty()) groups_.erase(group);
}

size_t Adapter::MembersOf(const Gid& group) const {
  const auto found = groups_.find(group);
  return found == groups_.end() ? 0 : found->second.size();
}

void Adapter::Receive(Bytes frame) {
  Packet packet = kBlankPacket;
  const ParseResult result = ParseFrame(frame, packet);
  if (result == ParseResult::kOk) return Receive(packet);
  environment_.counters.Add(result == ParseResult::kNotRoce ? Counter::kDropForeign
                                                            : Counter::kDropMalformed);
}

void Adapter::Receive(const Packet& packet) {
  if (packet.destination_qp != kMulticastQp) {
    if (QueuePair* qp = FindQp(packet.destination_qp)) return qp->Receive(packet);
  } else if (const auto group = groups_.find(packet.envelope.destination); group != groups_.end()) {
    for (QueuePair* member : group->second) member->Receive(packet);
    return;
  }
  environment_.counters.Add(Counter::kDropUnknownQp);
}

void Adapter::FireTimers() {
  TimerQueue& timers = environment_.timers;
  while (const std::optional<TimerQueue::Entry> due = timers.PopDue(environment_.now)) {
    QueuePair* qp = FindQp(due->qp);
    if (qp == nullptr || !timers.Expired(*due, qp->requester_.timer(), environment_.now)) continue;
    if (!qp->OnTimer()) held_timers_.push_back(due->qp);
  }
  while (const auto due = environment_.pacing_timers.PopDue(environment_.now)) {
    if (QueuePair* qp = FindQp(due->qp)) qp->OnPacingTimer(*due);
  }
  notifier_.FireTimers();
  if (environment_.windows.NextDeadline() <= environment_.now) environment_.windows.OnDeadline();
  if (limits_open_at_ <= environment_.now) limits_open_at_ = kNever;
}

void Adapter::ReleaseHeldTimers() {
  for (const uint32_t number : held_timers_) {
    if (QueuePair* qp = FindQp(number)) {
      Timer& timer = qp->requester_.timer();
      environment_.timers.Set(timer, number, timer.deadline);
    }
  }
  held_timers_.clear();
}

void Adapter::Abandon(Link& link) {
  for (const auto& [number, qp] : qps_) {
    if (qp->waiting_on_ == &link) environment_.scheduler.Remove(*qp);
    if (qp->core_.link == &link) qp->Connect();
    environment_.scheduler.Wake(*qp);
  }
  environment_.scheduler.Remove(link);
  ReleaseHeldTimers();
}

}  // namespace uroce::roce
