#include "pmd/engine/fault_stage.h"

#include "absl/strings/str_cat.h"
#include "capture_file/marks.h"
#include "pmd/ipc/os/clock.h"

namespace uroce::pmd {
namespace {

using enum sim::FaultKind;
using roce::Counter;

// A QP that a fault failed and that sends again this much later has been reset.
constexpr roce::Duration kRevivalTime = std::chrono::seconds(1);
// A delay is blamed only if it is this large a part of the time that a QP goes on retrying.
constexpr int kBlamedPartOfRetryPeriod = 16;

constexpr sim::FaultKind kDelaying[] = {kReorder, kDelay, kJitter, kRate};

bool GoesToRequester(const roce::Packet& packet) {
  return packet.info().Has(roce::kResponse) || packet.opcode == roce::kCnpOpcode;
}

const sim::Fault* DelayedBy(const sim::FaultDecision& decision) {
  for (const sim::FaultKind kind : kDelaying) {
    if (decision.By(kind) != nullptr) return decision.By(kind);
  }
  return nullptr;
}

// The bit lies after the headers, so that the frame still shows what it was.
void FlipBit(roce::MutableBytes frame, const roce::Packet& packet, uint64_t noise) {
  const size_t end = packet.datagram.data() - frame.data() + packet.datagram.size();
  const size_t bytes = packet.payload.size() + roce::kIcrcBytes;
  frame[end - 1 - noise / 8 % bytes] ^= static_cast<uint8_t>(1U << noise % 8);
}

std::string MarkFor(const sim::FaultDecision& decision) {
  const std::pair<std::string_view, const sim::Fault*> marks[] = {
      {capture_file::kCorruptedMark, decision.By(kCorrupt)},
      {capture_file::kReorderedMark, decision.By(kReorder)},
      {capture_file::kWithheldMark, decision.By(kRnr)},
      {capture_file::kCongestedMark, decision.marked_by}};
  for (const auto& [mark, fault] : marks) {
    if (fault != nullptr) return std::string(mark) + fault->spec;
  }
  return "";
}

}  // namespace

void FaultStage::SetActive(bool active) {
  active_ = active;
  if (active) return;
  injector_ = {{}, 0};
  harms_.clear();
  failed_.clear();
}

sim::FaultEnd FaultStage::EndOf(const Process& process) const {
  const auto name = names_.find(process.id);
  return {.host = process.id + uint64_t{1},
          .name = name != names_.end() ? std::string_view(name->second) : "",
          .pid = static_cast<uint32_t>(process.pid)};
}

sim::FaultEnd FaultStage::EndOf(uint32_t qp) {
  const QpEntry* entry = qps_.Find(qp);
  const Process* process = entry != nullptr ? processes_.Find(entry->owner) : nullptr;
  sim::FaultEnd end = process != nullptr ? EndOf(*process) : sim::FaultEnd{.host = 1};
  end.device = entry != nullptr ? entry->device : 0;
  end.qp = qp;
  return end;
}

sim::FaultRoute FaultStage::RouteOf(const roce::Packet& packet, const Way& way) {
  sim::FaultRoute route{.from = {.local = false}, .to = {.local = false}};
  if (way.source_qp) route.from = EndOf(*way.source_qp);
  if (way.destination_device || !way.source_qp) {
    route.to = EndOf(packet.destination_qp);
    route.to.device = way.destination_device.value_or(0);
  }
  // A flow is known by its requester, or by the local responder of one across the wire.
  const bool back = GoesToRequester(packet);
  const sim::FaultEnd& requester = back ? route.to : route.from;
  const uint32_t qp = requester.local ? requester.qp : (back ? route.from : route.to).qp;
  const QpEntry* entry = qps_.Find(qp);
  const uint64_t side = requester.local ? 0 : 1;
  route.flow = (entry != nullptr || qp == roce::kManagementQp ? qp : 0) * uint64_t{2} + side;
  route.identity = (entry != nullptr ? entry->identity : 0) + side;
  return route;
}

std::optional<Passage> FaultStage::Apply(roce::MutableBytes frame, const roce::Packet& packet,
                                         const Way& way, Capture* capture) {
  const roce::Time now = Now();
  const sim::FaultRoute route = RouteOf(packet, way);
  const auto drop = [&](const std::string& spec) {
    CountDrop(route);
    if (capture != nullptr) capture->Record(frame, std::string(capture_file::kDroppedMark) + spec);
    return std::nullopt;
  };
  if (const Failed* dead = DeadDeviceOn(route, now)) {
    NoteHarm((GoesToRequester(packet) ? route.to : route.from).qp, dead->spec, "dropped");
    return drop(dead->spec);
  }
  const sim::FaultDecision decision = injector_.Decide(route, packet, now);
  Account(route, packet, decision);
  if (decision.dropped_by != nullptr) {
    Fail(route, decision);
    return drop(decision.dropped_by->spec);
  }

  if (decision.marked_by != nullptr) sim::MarkCongestion(frame);
  Passage passage{.from_wire = !way.source_qp, .finds_no_receive = decision.By(kRnr) != nullptr};
  const sim::Fault* duplicate = decision.By(kDuplicate);
  const std::vector<uint8_t> copy(frame.begin(),
                                  duplicate != nullptr ? frame.end() : frame.begin());
  Passage copy_passage = passage;
  if (capture != nullptr) passage.mark = MarkFor(decision);
  passage.corrupted = decision.By(kCorrupt) != nullptr;
  if (passage.corrupted) FlipBit(frame, packet, decision.noise);

  const bool held = DelayedBy(decision) != nullptr;
  if (held) Hold(now + decision.delay, frame, passage);
  if (duplicate != nullptr) {
    copy_passage.mark = std::string(capture_file::kDuplicatedMark) + duplicate->spec;
    Hold(now + decision.delay + decision.copy_delay, copy, std::move(copy_passage));
  }
  return held ? std::nullopt : std::optional(std::move(passage));
}

void FaultStage::Hold(roce::Time due, roce::Bytes frame, Passage passage) {
  if (!delay_line_.Push(due, frame, std::move(passage))) counters_.Add(Counter::kDropQueueFull);
}

void FaultStage::CountDrop(const sim::FaultRoute& route) {
  counters_.Add(Counter::kDropFault);
  processes_.ledger().CountDrop((route.from.local ? route.from : route.to).qp, Counter::kDropFault);
}

const FaultStage::Failed* FaultStage::DeadDeviceOn(const sim::FaultRoute& route, roce::Time now) {
  if (failed_.empty()) return nullptr;
  if (const auto sender = failed_.find(route.from.qp); sender != failed_.end()) {
    if (sender->second.whole_device) return &sender->second;
    if (now - sender->second.at > kRevivalTime) failed_.erase(sender);
  }
  const auto receiver = failed_.find(route.to.qp);
  return receiver != failed_.end() && receiver->second.whole_device ? &receiver->second : nullptr;
}

void FaultStage::Account(const sim::FaultRoute& route, const roce::Packet& packet,
                         const sim::FaultDecision& decision) {
  for (const sim::Fault* fault : decision.struck) {
    if (fault != nullptr && fault->kind != kQpError && fault->kind != kFatal)
      ++strikes_[fault->spec];
  }
  if (packet.opcode == roce::kCnpOpcode) return;
  const bool response = packet.info().Has(roce::kResponse);
  const uint32_t requester = (response ? route.to : route.from).qp;
  if (decision.dropped_by != nullptr) {
    return NoteHarm(requester, decision.dropped_by->spec, "dropped");
  }
  if (const sim::Fault* fault = decision.By(kCorrupt)) {
    return NoteHarm(requester, fault->spec, "corrupted");
  }
  if (const sim::Fault* fault = decision.By(kRnr)) {
    return NoteHarm(requester, fault->spec, "withheld the receive from");
  }
  if (response && sim::ClassOf(packet) < sim::kNakClass) harms_.erase(requester);
  if (const auto peer = failed_.find(route.to.qp); peer != failed_.end() && !response) {
    return NoteHarm(requester, peer->second.spec, "failed the peer QP, which then ignored");
  }
  const sim::Fault* delayer = DelayedBy(decision);
  const QpEntry* entry = delayer != nullptr ? qps_.Find(requester) : nullptr;
  if (entry != nullptr && decision.delay * kBlamedPartOfRetryPeriod >= entry->retry_period) {
    NoteHarm(requester, delayer->spec, "delayed");
  }
}

void FaultStage::NoteHarm(uint32_t requester, const std::string& spec, const char* deed) {
  if (qps_.Find(requester) == nullptr) return;
  Harm& harm = harms_[requester];
  if (harm.spec != spec) harm = {spec};
  harm.deed = deed;
  ++harm.frames;
}

std::string FaultStage::Blame(uint32_t qp) const {
  const auto found = harms_.find(qp);
  if (found == harms_.end()) return "";
  const Harm& harm = found->second;
  return absl::StrCat("the fault '", harm.spec, "' ", harm.deed, " ", harm.frames,
                      harm.frames == 1 ? " frame" : " frames",
                      " of this connection since it last made progress");
}

void FaultStage::Fail(const sim::FaultRoute& route, const sim::FaultDecision& decision) {
  const bool receiver = route.to.local && (decision.fails_receiver || !route.from.local);
  for (const sim::FaultKind kind : {kQpError, kFatal}) {
    if (const sim::Fault* fault = decision.By(kind)) {
      on_failure_(*fault, (receiver ? route.to : route.from).qp);
    }
  }
}

void FaultStage::NoteFailed(uint32_t qp, const sim::Fault& fault) {
  failed_[qp] = {fault.spec, fault.kind == kFatal, Now()};
}

void FaultStage::ForgetQp(uint32_t qp) {
  injector_.Forget(qp * uint64_t{2});
  injector_.Forget(qp * uint64_t{2} + 1);
  harms_.erase(qp);
  failed_.erase(qp);
}

}  // namespace uroce::pmd
