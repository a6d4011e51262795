#include "verbs_provider/runtime/node.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/socket.h>

#include <limits>

#include "pmd/ipc/control/explanations.h"
#include "pmd/ipc/os/clock.h"
#include "roce/explain/describe.h"
#include "verbs_provider/faults/faults.h"
#include "verbs_provider/runtime/log.h"

namespace uroce::verbs_provider {
namespace {

constexpr size_t kReceiveBurst = 64;
constexpr size_t kFewRecords = 4;
constexpr size_t kEverything = std::numeric_limits<size_t>::max();
// Replies leave, and room is handed back, this often within a burst, so that both ends work at
// once.
constexpr size_t kReleaseEveryBytes = 64 * 1024;

// DCQCN's timers must outlast the gaps in its feedback, which here come from the scheduler.
constexpr roce::Duration kDcqcnPeriod = std::chrono::milliseconds(2);

uint64_t RandomSeed() {
  auto seed = static_cast<uint64_t>(pmd::Now().time_since_epoch().count());
  [[maybe_unused]] const ssize_t filled = getrandom(&seed, sizeof seed, GRND_NONBLOCK);
  return seed;
}

}  // namespace

Node::Node(Attachment attachment)
    : engine_(std::move(attachment.control)),
      notices_(std::move(attachment.notices)),
      terms_(attachment.terms),
      settings_(std::move(attachment.settings)),
      board_memory_(std::move(attachment.board)),
      board_(*reinterpret_cast<pmd::Board*>(board_memory_.data())),
      bell_(board_.slots[terms_.slot], std::move(attachment.own_bell)),
      devices_(std::move(attachment.devices)),
      port_{board_.slots[terms_.slot].counters, terms_.id, terms_.real_timeouts,
            settings_.HasWire(), devices_.front().ethernet_mtu},
      outbound_(engine_, board_, port_,
                Outlet(std::move(attachment.uplink),
                       {board_.slots[pmd::kEngineSlot],
                        pmd::Descriptor(fcntl(attachment.engine_bell.get(), F_DUPFD_CLOEXEC,
                                              STDERR_FILENO + 1))})),
      adapter_(*this, dma_, port_.counters, RandomSeed()),
      borrowed_(adapter_, outbound_.uplink().outlet()) {
  inlets_.push_back({std::move(attachment.downlink),
                     {board_.slots[pmd::kEngineSlot], std::move(attachment.engine_bell)},
                     pmd::kEngineId});
  adapter_.SetCongestion(
      {.dcqcn = {.alpha_period = kDcqcnPeriod, .increase_period = kDcqcnPeriod}});
  if (!port_.has_wire) dma_.copier().AllowStreaming();
  IntroduceProcess(engine_);
}

void Node::ReadClock() {
  port_.now = pmd::Now();
  adapter_.SetTime(port_.now);
}

bool Node::Transmit() {
  if (dead_) return false;
  const bool moved = adapter_.HasBacklog() && adapter_.Transmit();
  if (port_.control_records_owed) outbound_.SendControlRecords();
  if (borrowed_.HasWork()) borrowed_.Settle();
  return moved;
}

bool Node::Progress() {
  if (dead_) return false;
  ReadClock();
  if (ack_delay_.IsOverdue(port_.now)) ReleaseAcks();
  if (adapter_.WaitsForMemory()) return false;
  // An ACK that is already here must not count as missing.
  const bool timers_due = adapter_.NextDeadline() <= port_.now;
  const bool received = Receive(timers_due ? kEverything : kReceiveBurst);
  if (timers_due) adapter_.FireTimers();
  return Transmit() || received;
}

void Node::CatchUp() {
  if (dead_) return;
  ReadNotices();
  ReleaseAcks();
  Receive(kEverything);
  Transmit();
}

bool Node::Receive(size_t records_per_ring) {
  bool received = false;
  for (Inlet& inlet : inlets_) {
    inlet.ring.PrefetchNext();
    if (inlet.ring.Refresh()) received |= Receive(inlet, records_per_ring);
  }
  return received;
}

bool Node::Receive(Inlet& inlet, size_t most) {
  // Replies are published first: once its frames are consumed, a writer may take silence for loss.
  const auto release = [&](bool may_hold_acks) {
    adapter_.memory().Settle();
    // The probe of a peer whose ACK timer has expired is echoed behind the ACKs that wait.
    if (!may_hold_acks || !outbound_.HasStagedAck() || !ack_delay_.OnRequests(port_.now)) {
      outbound_.Flush();
    }
    if (inlet.ring.Release()) inlet.writer_bell.Ring();
  };
  size_t count = 0;
  size_t unreleased_bytes = 0;
  for (; count < most; ++count) {
    const std::optional<pmd::Record> record = inlet.ring.Peek();
    if (!record) break;
    OnRecord(*record);
    inlet.ring.Pop();
    if ((unreleased_bytes += record->bytes.size()) >= kReleaseEveryBytes) {
      release(false);
      unreleased_bytes = 0;
    }
  }
  if (count == 0) return false;
  // A send between two programs that poll wakes nobody, and is quicker with its ACK ahead.
  const bool wakes = SendsThroughEngine() || packet_.info().message == roce::Message::kWrite;
  release(wakes && most != kEverything && count <= kFewRecords);
  records_taken_ += count;
  return true;
}

void Node::OnRecord(const pmd::Record& record) {
  using enum pmd::RecordKind;
  if (record.kind == kFrame) {
    if (roce::ParseFrame(record.bytes, packet_) != roce::ParseResult::kOk) {
      return port_.counters.Add(roce::Counter::kDropMalformed);
    }
    adapter_.Receive(packet_);
    if (packet_.info().Has(roce::kXrcEth)) borrowed_.AfterRequest(packet_.destination_qp);
  } else if (record.kind == kProbe || record.kind == kEcho) {
    const std::optional<pmd::Probe> probe = record.As<pmd::Probe>();
    if (!probe) return;
    PeerLink& link = outbound_.LinkTo(probe->from);
    if (record.kind == kProbe) return link.OnProbe();
    link.OnEcho();
    adapter_.ReleaseHeldTimers();
  } else if (record.kind == kXrcEvent) {
    const std::optional<roce::AsyncEvent> event = record.As<roce::AsyncEvent>();
    if (!event) return;
    for (DeviceListener* listener : listeners_) listener->OnXrcTargetEvent(record.tag, *event);
  } else if (record.kind == kFault) {
    OnFaultRecord(record);
  } else {
    borrowed_.OnRecord(record);
  }
}

void Node::ReadNotices() {
  const Uncancellable uncancellable;
  ReadClock();
  // librdmacm calls verbs between a failure and the return of its errno.
  const int errno_before = errno;
  pmd::Message notice;
  if (!dead_ && !(engine_.IsIntact() && notices_.IsIntact() && bell_.IsIntact())) {
    RemoveDevices("the program has closed descriptors that the device needs");
  }
  while (!dead_) {
    const int error = notices_->Receive(notice, pmd::Channel::Wait::kNo);
    if (error == EAGAIN) break;
    error == 0 ? OnNotice(notice) : RemoveDevices("the engine has gone");
  }
  errno = errno_before;
}

void Node::OnNotice(pmd::Message& notice) {
  if (notice.type == pmd::Remark::kType) {
    for (const roce::Explanation& line : pmd::UnpackExplanations(notice.text)) Say(line);
  } else if (notice.type == pmd::PeerGone::kType) {
    if (const auto gone = notice.As<pmd::PeerGone>()) OnPeerGone(gone->peer);
  } else if (notice.type == pmd::LinkOpened::kType) {
    const auto link = notice.As<pmd::LinkOpened>();
    if (!link || link->writer_slot >= pmd::kMaxProcesses) return;
    pmd::RingReader ring;
    if (notice.descriptors.size() == 2) ring = pmd::RingReader(notice.descriptors[0]);
    if (!ring.valid())
      return Say(
          {"ring-not-taken", "cannot take a ring from a local peer: raise ulimit -n and -v"});
    inlets_.push_back({std::move(ring),
                       {board_.slots[link->writer_slot], std::move(notice.descriptors[1])},
                       link->peer});
  } else if (notice.type == pmd::DeviceChanged::kType) {
    const auto change = notice.As<pmd::DeviceChanged>();
    if (!change || change->device >= devices_.size()) return;
    const pmd::DeviceState before = std::exchange(devices_[change->device], change->state);
    port_.ethernet_mtu = devices_.front().ethernet_mtu;
    for (DeviceListener* listener : listeners_) {
      listener->OnDeviceChanged(change->device, before, change->state);
    }
  } else {
    OnFaultNotice(notice);
  }
}

void Node::OnFaultRecord(const pmd::Record& record) {
  if (record.tag == pmd::kFailQp) return FailQp(adapter_, record);
  if (roce::ParseFrame(record.bytes, packet_) != roce::ParseResult::kOk) return;
  adapter_.WithholdReceives(true);
  adapter_.Receive(packet_);
  adapter_.WithholdReceives(false);
}

void Node::OnFaultNotice(const pmd::Message& notice) {
  if (notice.type == pmd::DeviceFailed::kType) {
    FailDevices(notice.text);
  } else if (notice.type == pmd::LinkMustMove::kType) {
    if (const auto link = notice.As<pmd::LinkMustMove>()) outbound_.MoveToEngine(link->reader);
  } else if (notice.type == pmd::LinkEnded::kType) {
    const auto link = notice.As<pmd::LinkEnded>();
    if (!link || link->writer == pmd::kEngineId) return;
    Receive(kEverything);
    std::erase_if(inlets_, [&link](const Inlet& inlet) { return inlet.writer == link->writer; });
    engine_.Call(pmd::LinkDrained{link->writer});
  } else if (notice.type == pmd::FaultsChanged::kType) {
    Receive(kEverything);  // The QP errors of this change are in the downlink.
    const auto change = notice.As<pmd::FaultsChanged>();
    if (!change || !TakeFaults(engine_, *change)) return;
    terms_.may_lose_frames = true;
    terms_.bypasses_engine = false;
  }
}

void Node::OnPeerGone(pmd::ProcessId peer) {
  if (peer == pmd::kEngineId) return;
  for (Inlet& inlet : inlets_) {
    if (inlet.writer == peer) inlet.ring.OnWriterDead();
  }
  Receive(kEverything);
  std::erase_if(inlets_, [peer](const Inlet& inlet) { return inlet.writer == peer; });
  outbound_.OnPeerGone(peer, adapter_);
}

void Node::FailDevices(const std::string& reason) {
  Receive(kEverything);
  dead_ = true;
  Say({"device-fatal", "DEVICE_FATAL: " + reason + ", and all QPs are now in the error state"});
  adapter_.FailAllQps();
  for (DeviceListener* listener : listeners_) listener->OnDeviceFatal();
}

void Node::RemoveDevices(const std::string& reason) {
  FailDevices(reason);
  for (DeviceListener* listener : listeners_) listener->OnDeviceRemoved();
  // An engine that still runs tells the peers.
  if (notices_.IsIntact()) shutdown(notices_->fd(), SHUT_RDWR);
}

// The sockets are closed, or the child would hide its parent's death from the engine.
void Node::OnForkedChild() {
  dead_ = true;
  engine_.Close();
  notices_.Reset();
}

roce::Link& Node::LinkTo(const roce::Path& path, uint32_t destination_qp) {
  if (!path.local && path.device == pmd::kNoDevice) return dead_end_;
  return outbound_.LinkTo(path, destination_qp, qp_records_);
}

void Node::Raise(roce::AsyncEvent event, void* owner) {
  static_cast<EventSource*>(owner)->OnAsyncEvent(event);
}

void Node::NotifyCompletion(void* cq_owner) {
  static_cast<EventSource*>(cq_owner)->OnCompletionEvent();
}

void Node::Explain(uint32_t qp, const roce::Reason& reason) {
  roce::Explanation line = ExplanationOf(qp, reason);
  if (IsAboutAStalledPeer(reason)) {
    if (const std::string blame = engine_.Call(pmd::BlameFault{qp}).text; !blame.empty()) {
      line.message += "; " + blame;
      line.details.push_back({"fault-blamed", {{"blame", blame}}});
    }
  }
  Say(line);
}

void Node::ExplainIfVerbose(uint32_t qp, const roce::Reason& reason) {
  SayIfVerbose(ExplanationOf(qp, reason));
}

roce::PauseSpell Node::LastPause(uint8_t priority) {
  const auto& spell = board_.pauses.spells[priority];
  return {spell.since, spell.until};
}

}  // namespace uroce::verbs_provider
