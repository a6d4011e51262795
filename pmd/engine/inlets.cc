#include "pmd/engine/inlets.h"

#include "pmd/ipc/os/clock.h"

namespace uroce::pmd {
namespace {

// How far the frames of local peers fill a downlink. The rest is for what cannot be held back.
constexpr size_t kPeerBacklogBytes = 512 * 1024;

// Enough bursts to empty a ring that is full of the smallest frames.
constexpr int kMaxDrainRounds = 256;

}  // namespace

void Inlets::Add(RingReader ring, const LinkEnds& ends) {
  const bool writer_gone = processes_.Find(ends.from) == nullptr;
  ring.SetReaderSlot(Board::kEngineSlot);
  ring.TakeOver();
  if (writer_gone) ring.OnWriterDead();
  inlets_.push_back({std::move(ring), ends.from, ends.to, writer_gone});
}

void Inlets::OnProcessGone(ProcessId id) {
  inlets_.remove_if([id](const Inlet& inlet) { return inlet.to.process == id; });
  for (Inlet& inlet : inlets_) {
    if (inlet.from.process != id) continue;
    inlet.writer_gone = true;
    inlet.ring.OnWriterDead();
  }
  Drain();
}

bool Inlets::Poll() {
  bool moved = false;
  for (auto inlet = inlets_.begin(); inlet != inlets_.end();) {
    const bool pulled = Pull(*inlet);
    moved |= pulled;
    const bool finished = inlet->writer_gone && !pulled && !inlet->held_up &&
                          !inlet->awaits_fabric && !MayHaveToWait(*inlet);
    inlet = finished ? inlets_.erase(inlet) : std::next(inlet);
  }
  // Another ring goes first next time, or those at the front would take all the room.
  if (moved) inlets_.splice(inlets_.end(), inlets_, inlets_.begin());
  return moved;
}

void Inlets::Drain() {
  int rounds = 0;
  while (rounds++ < kMaxDrainRounds && Poll()) continue;
}

void Inlets::RequestWakes() {
  for (const Inlet& inlet : inlets_) {
    if (inlet.held_up) processes_.Find(inlet.to)->downlink.RequestWake(kPeerBacklogBytes);
  }
}

bool Inlets::Pull(Inlet& inlet) {
  if (inlet.keeps_room_until != roce::Time() && inlet.keeps_room_until <= Now()) Release(inlet);
  inlet.held_up = inlet.awaits_fabric = false;
  if (!inlet.ring.Refresh()) return false;
  const bool may_have_to_wait = MayHaveToWait(inlet);
  Lane* peer = processes_.Find(inlet.to);
  size_t taken = 0;
  for (; taken < kMaxBurst; ++taken) {
    const std::optional<Record> record = inlet.ring.Peek();
    if (!record || (may_have_to_wait && network_.BackloggedFor(record->bytes))) break;
    inlet.held_up =
        peer != nullptr && !peer->downlink.Fits(record->bytes.size(), kPeerBacklogBytes);
    if (inlet.held_up) break;
    if (record->kind == RecordKind::kFrame) {
      inlet.awaits_fabric = !switch_.HasRoomFor(record->bytes);
      if (inlet.awaits_fabric) break;
      const roce::Time held_until = switch_.Accept(record->bytes, record->tag);
      inlet.keeps_room_until = std::max(inlet.keeps_room_until, held_until);
    } else {
      OnControlRecord(inlet, *record);
    }
    inlet.ring.Pop();
  }
  if (taken == 0) return false;
  switch_.Flush();
  if (inlet.keeps_room_until == roce::Time()) Release(inlet);
  return true;
}

void Inlets::Release(Inlet& inlet) {
  inlet.keeps_room_until = {};
  if (inlet.ring.Release()) {
    if (const Lane* writer = processes_.Find(inlet.from)) writer->bell.Ring();
  }
}

roce::Time Inlets::NextRelease() const {
  roce::Time next = roce::kNever;
  for (const Inlet& inlet : inlets_) {
    if (inlet.keeps_room_until != roce::Time()) next = std::min(next, inlet.keeps_room_until);
  }
  return next;
}

void Inlets::ReleaseHeldRoom() {
  for (Inlet& inlet : inlets_) Release(inlet);
}

void Inlets::OnControlRecord(const Inlet& inlet, const Record& record) {
  if (record.kind != RecordKind::kProbe && record.kind != RecordKind::kEcho) {
    return on_xrc_record_(inlet.from.process, record);
  }
  const std::optional<Probe> probe = record.As<Probe>();
  if (!probe || probe->from != inlet.from) return;
  const auto deliver = [this, kind = record.kind, body = *probe] {
    downlinks_.Deliver(body.to, {kind, 0, BodyBytes(body)});
  };
  switch_.fabric() != nullptr ? switch_.fabric()->AfterFramesSoFar(deliver) : deliver();
}

}  // namespace uroce::pmd
