#pragma once

#include <unordered_map>

#include "roce/congestion/config.h"
#include "roce/congestion/peer_windows.h"
#include "roce/counters.h"
#include "roce/invariant.h"
#include "roce/memory/memory.h"
#include "roce/queues/completion_queue.h"
#include "roce/queues/receive_queue.h"
#include "roce/queues/send_queue.h"
#include "roce/transport/host.h"
#include "roce/transport/qp_attributes.h"
#include "roce/transport/quirks.h"
#include "roce/transport/scheduler.h"
#include "roce/transport/timer_queue.h"
#include "roce/wire/frame_builder.h"
#include "roce/wire/traffic_class.h"

namespace uroce::roce {

// What all the QPs of an Adapter share.
struct Environment {
  Host& host;
  Counters& counters;
  Memory memory;
  Scheduler scheduler{};
  TimerQueue timers{};
  std::unordered_map<uint32_t, ReceiveQueue*> xrc_srqs{};
  Time now{};
  uint64_t sent_wire_bytes = 0;
  CongestionConfig congestion{};
  TimerQueue pacing_timers{};
  PeerWindows windows{now};
  Quirks quirks{};
  bool receives_withheld = false;  // A fault: act as if no receive were posted.
  // Why the request in hand is refused. It is here, and not in the Executor, to keep QPs small.
  Reason refusal{};
};

struct QpConfig {
  uint32_t number = 0;
  QpType type = QpType::kRc;
  DomainId domain = 0;
  uint32_t xrc_domain = 0;
  CompletionQueue* send_cq = nullptr;
  CompletionQueue* receive_cq = nullptr;
  ReceiveQueue* srq = nullptr;
  SendQueueConfig send;
  uint32_t receive_depth = 0;
  uint32_t receive_sge = 0;
  bool signal_all = false;
  // In packets: from kAckRequestInterval to less than half of the PSN space.
  uint32_t window = kMaxUnackedPackets;
  void* owner = nullptr;  // Comes back in the QP's events.
};

// What the requester and the responder of one QP share.
struct QpCore {
  // The halves only note a failure. The QP changes state once they have returned.
  enum class Failure : uint8_t { kNone, kSendQueue, kWholeQp, kCompletionQueue };

  Environment& environment;
  const QpConfig config;
  QpAttributes attributes{};
  QpDiagnostics diagnostics{environment.host, config.number, config.type, attributes};
  FrameBuilder builder{};
  Link* link = nullptr;  // Of a connected QP.
  Failure failure = Failure::kNone;
  // When the peer last said that a packet of this QP was lost.
  Time loss_reported_at = Time::min();

  Accessor accessor() const {
    return {config.domain, config.number, &diagnostics.record().counters};
  }
  uint8_t Opcode(Operation operation) const {
    return MakeOpcode(ServiceOf(config.type), operation);
  }
  void Count(Counter counter, uint64_t amount = 1) const {
    environment.counters.Add(counter, amount);
    diagnostics.record().counters.Add(counter, amount);
  }
  void CountSent(size_t frame_bytes, size_t payload_bytes, uint32_t frames) const {
    environment.sent_wire_bytes += (frame_bytes + kWireOverheadBytes) * frames;
    diagnostics.Count(Detail::kTxFrameBytes, frame_bytes * frames);
    Count(Counter::kTxPackets, frames);
    Count(Counter::kTxPayloadBytes, payload_bytes * frames);
  }
  void Fail(Failure kind) { failure = kind > failure ? kind : failure; }
  void Raise(AsyncEvent event) const { environment.host.Raise(event, config.owner); }
  void Explain(const Reason& reason) const { diagnostics.Explain(reason); }

  // The path's envelope, ECN-capable and with this QP's UDP source port for that destination.
  Envelope EnvelopeFor(const Path& path, uint32_t destination_qp) const;

  // Fills in the QP number and the time.
  void Complete(CompletionQueue& cq, Completion completion, bool solicited = false);

  // Sends one packet, whose payload `fill(MutableBytes)` writes. If that returns false, nothing is
  // sent and the result is kIdle.
  template <typename Fill>
  SendResult Emit(Link& via, const FrameBuilder& frames, const Headers& headers, FrameKind kind,
                  size_t payload_bytes, Fill fill) const {
    const size_t bytes = frames.FrameBytes(headers.opcode, payload_bytes);
    UROCE_ASSERT(bytes <= kMaxFrameBytes);
    uint8_t* frame = via.Reserve(bytes, kind);
    if (frame == nullptr) return SendResult::kLinkFull;
    if (!fill(MutableBytes(frames.Write(frame, headers, payload_bytes), payload_bytes))) {
      return SendResult::kIdle;
    }
    via.Commit(bytes, kind, config.number);
    CountSent(bytes, payload_bytes, 1);
    return SendResult::kMore;
  }
};

}  // namespace uroce::roce
