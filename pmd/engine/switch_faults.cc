#include "pmd/engine/switch_faults.h"

#include "absl/strings/str_cat.h"
#include "capture_file/marks.h"
#include "pmd/ipc/os/clock.h"
#include "pmd/ipc/settings/hosts.h"

namespace uroce::pmd {
namespace {

using enum faults::FaultKind;
using roce::Counter;

// A QP that a fault failed and that sends again this much later has been reset.
constexpr roce::Duration kRevivalTime = std::chrono::seconds(1);
// A delay is blamed only if it is this large a part of the time that a QP goes on retrying.
constexpr int kBlamedPartOfRetryPeriod = 16;

constexpr faults::FaultKind kDelaying[] = {kReorder, kDelay, kJitter, kRate};

bool GoesToRequester(const roce::Packet& packet) {
  return packet.info().Has(roce::kResponse) || packet.opcode == roce::kCnpOpcode;
}

const faults::Fault* DelayedBy(const faults::Fate& fate) {
  for (const faults::FaultKind kind : kDelaying) {
    if (fate.By(kind) != nullptr) return fate.By(kind);
  }
  return nullptr;
}

std::string MarkFor(const faults::Fate& fate, const faults::Arrival& arrival) {
  if (arrival.is_copy)
    return std::string(capture_file::kDuplicatedMark) + fate.By(kDuplicate)->spec;
  const std::pair<std::string_view, const faults::Fault*> marks[] = {
      {capture_file::kCorruptedMark, fate.By(kCorrupt)},
      {capture_file::kReorderedMark, fate.By(kReorder)},
      {capture_file::kWithheldMark, fate.By(kRnr)},
      {capture_file::kCongestedMark, fate.marked_by}};
  for (const auto& [mark, fault] : marks) {
    if (fault != nullptr) return std::string(mark) + fault->spec;
  }
  return "";
}

}  // namespace

void SwitchFaults::SetActive(bool active) {
  active_ = active;
  if (active) return;
  stage_ = faults::Stage();
  held_responses_.ForgetAll();
  blames().ForgetAll();
  failed_.clear();
}

faults::End SwitchFaults::EndOf(const Process& process) const {
  const auto name = names_.find(process.id);
  faults::End end{.host = process.id + uint64_t{1},
                  .pid = static_cast<uint32_t>(process.pid),
                  .cluster_host = process.host + 1};
  if (name != names_.end()) std::tie(end.name, end.namesake) = name->second;
  return end;
}

faults::End SwitchFaults::OnDevice(uint32_t device, faults::End end) const {
  end.device = device % processes_.devices_per_host();
  end.cluster_host = device / processes_.devices_per_host() + 1;
  return end;
}

faults::End SwitchFaults::EndOf(uint32_t qp) {
  const QpEntry* entry = qps_.Find(qp);
  const Process* process = entry != nullptr ? processes_.Find(entry->owner) : nullptr;
  faults::End end = process != nullptr ? EndOf(*process) : faults::End{.host = 1};
  end.qp = qp;
  return OnDevice(entry != nullptr ? entry->device : 0, end);
}

faults::Route SwitchFaults::RouteOf(const roce::Packet& packet, const Way& way) {
  faults::Route route{.from = {.local = false},
                      .to = {.local = false},
                      .sender_can_wait = way.source_qp.has_value(),
                      .to_members = way.to_members};
  if (way.source_qp) route.from = EndOf(*way.source_qp);
  if (way.source_device) route.from = OnDevice(*way.source_device, route.from);
  if (way.destination_device || !way.source_qp) {
    route.to = OnDevice(way.destination_device.value_or(0), EndOf(packet.destination_qp));
  }
  // A flow is known by its requester, or by the local responder of one across the wire.
  const bool back = GoesToRequester(packet);
  const faults::End& requester = back ? route.to : route.from;
  const uint32_t qp = requester.local ? requester.qp : (back ? route.from : route.to).qp;
  const QpEntry* entry = qps_.Find(qp);
  const uint64_t side = requester.local ? 0 : 1;
  route.flow = (entry != nullptr || qp == roce::kManagementQp ? qp : 0) * uint64_t{2} + side;
  route.identity = (entry != nullptr ? entry->identity : 0) + side;
  return route;
}

std::optional<roce::Time> SwitchFaults::Apply(roce::Bytes frame, const roce::Packet& packet,
                                              const Way& way, roce::Time now, Capture* capture) {
  const faults::Route route = RouteOf(packet, way);
  const uint32_t requester = (GoesToRequester(packet) ? route.to : route.from).qp;
  if (census_) census_->Count(route, packet);
  const auto drop = [&](const std::string& spec) {
    CountDrop(route);
    if (capture != nullptr) capture->Record(frame, std::string(capture_file::kDroppedMark) + spec);
    return roce::Time();
  };
  if (const Failed* dead = DeadDeviceOn(route, now)) {
    NoteHarm(requester, dead->spec, "dropped");
    return drop(dead->spec);
  }
  const faults::Fate fate = stage_.Pass(route, packet, now);
  Account(route, packet, fate);
  if (fate.dropped_by != nullptr) {
    Fail(route, fate);
    return drop(fate.dropped_by->spec);
  }

  if (!way.source_qp) held_responses_.Tell(packet.destination_qp, now);
  if (fate.Untouched()) return std::nullopt;
  for (const faults::Arrival& arrival : fate.arrivals) {
    if (arrival.delay > roce::Duration() && !delay_line_.HasRoomFor(frame.size())) {
      counters_.Add(Counter::kDropQueueFull);
      continue;
    }
    std::vector<uint8_t> bytes(frame.begin(), frame.end());
    if (arrival.marked) faults::MarkCongestion(bytes);
    if (arrival.flipped_bit) faults::FlipBit(bytes, *arrival.flipped_bit);
    Label label{.from_wire = !way.source_qp,
                .corrupted = arrival.flipped_bit.has_value(),
                .finds_no_receive = arrival.finds_no_receive,
                .mark = capture != nullptr ? MarkFor(fate, arrival) : ""};
    delay_line_.Push(now + arrival.delay, std::move(bytes), std::move(label));
  }
  if (fate.held > roce::Duration()) {
    NoteHeld(requester, now, now + fate.held);
    if (!route.to.local && packet.info().Has(roce::kResponse)) {
      held_responses_.Add(route.from.qp, packet, now, now + fate.held);
    }
  }
  return fate.sender_waits > roce::Duration() ? now + fate.sender_waits : roce::Time();
}

bool SwitchFaults::Reaches(roce::Packet packet, uint32_t source_device, ProcessId member) {
  const Process* process = processes_.Find(member);
  if (process == nullptr) return false;
  const uint32_t rail = source_device % processes_.devices_per_host();
  const faults::Route route{.from = OnDevice(source_device, EndOf(packet.source_qp)),
                            .to = OnDevice(processes_.DeviceOf(*process, rail), EndOf(*process))};
  packet.envelope.destination = HostAddress(process->host, rail);
  const faults::Fault* cut = stage_.injector().Separates(route, packet, Now());
  if (cut == nullptr) return true;
  ++strikes(*cut);
  CountDrop(route);
  return false;
}

// A response that waits keeps the requester waiting just as its own request does.
void SwitchFaults::NoteHeld(uint32_t requester, roce::Time since, roce::Time until) {
  roce::QpRecord* record = processes_.ledger().RecordOf(requester);
  if (record == nullptr || until <= record->held_until) return;
  if (since > record->held_until) record->held_since = since;
  record->held_until = until;
}

void SwitchFaults::OnAllReleased() {
  stage_.ForgetDelayedFrames();
  held_responses_.ForgetAll();
  for (const uint32_t qp : qps_.OpenQps()) {
    if (roce::QpRecord* record = processes_.ledger().RecordOf(qp)) record->held_until = {};
  }
}

void SwitchFaults::CountDrop(const faults::Route& route) {
  counters_.Add(Counter::kDropFault);
  processes_.ledger().CountDrop((route.from.local ? route.from : route.to).qp, Counter::kDropFault);
}

const SwitchFaults::Failed* SwitchFaults::DeadDeviceOn(const faults::Route& route, roce::Time now) {
  if (failed_.empty()) return nullptr;
  if (const auto sender = failed_.find(route.from.qp); sender != failed_.end()) {
    if (sender->second.whole_device) return &sender->second;
    if (now - sender->second.at > kRevivalTime) failed_.erase(sender);
  }
  const auto receiver = failed_.find(route.to.qp);
  return receiver != failed_.end() && receiver->second.whole_device ? &receiver->second : nullptr;
}

void SwitchFaults::Account(const faults::Route& route, const roce::Packet& packet,
                           const faults::Fate& fate) {
  for (const auto& [fault, noise] : fate.strikes) {
    if (fault->kind != kQpError && fault->kind != kFatal) ++strikes(*fault);
  }
  if (packet.opcode == roce::kCnpOpcode) return;
  const bool response = packet.info().Has(roce::kResponse);
  const uint32_t requester = (response ? route.to : route.from).qp;
  if (fate.dropped_by != nullptr) {
    return NoteHarm(requester, fate.dropped_by->spec, "dropped");
  }
  if (const faults::Fault* fault = fate.By(kCorrupt)) {
    return NoteHarm(requester, fault->spec, "corrupted");
  }
  if (const faults::Fault* fault = fate.By(kRnr)) {
    return NoteHarm(requester, fault->spec, "withheld the receive from");
  }
  if (response && faults::ClassOf(packet) < faults::kNakClass) blames().Forget(requester);
  if (const auto peer = failed_.find(route.to.qp); peer != failed_.end() && !response) {
    return NoteHarm(requester, peer->second.spec, "failed the peer QP, which then ignored");
  }
  const faults::Fault* delayer = DelayedBy(fate);
  const QpEntry* entry = delayer != nullptr ? qps_.Find(requester) : nullptr;
  if (entry != nullptr &&
      fate.arrivals[0].delay * kBlamedPartOfRetryPeriod >= entry->retry_period) {
    NoteHarm(requester, delayer->spec, "delayed");
  }
}

void SwitchFaults::NoteHarm(uint32_t requester, const std::string& spec, const char* deed) {
  if (qps_.Find(requester) == nullptr) return;
  blames().Note(requester, spec, deed);
}

void SwitchFaults::Fail(const faults::Route& route, const faults::Fate& fate) {
  const bool receiver = route.to.local && (fate.fails_receiver || !route.from.local);
  for (const faults::FaultKind kind : {kQpError, kFatal}) {
    if (const faults::Fault* fault = fate.By(kind)) {
      on_failure_(*fault, (receiver ? route.to : route.from).qp);
    }
  }
}

void SwitchFaults::NoteFailed(uint32_t qp, const faults::Fault& fault) {
  failed_[qp] = {fault.spec, fault.kind == kFatal, Now()};
}

void SwitchFaults::ForgetQp(uint32_t qp) {
  stage_.ForgetFlow(qp * uint64_t{2});
  stage_.ForgetFlow(qp * uint64_t{2} + 1);
  held_responses_.Forget(qp);
  blames().Forget(qp);
  failed_.erase(qp);
}

}  // namespace uroce::pmd
