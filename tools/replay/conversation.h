#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "roce/wire/packet.h"

namespace uroce::replay {

// A PSN that has been unwrapped, so that positions compare as numbers do.
using Position = int64_t;

// A frame, recorded or ours, without its envelope.
struct ReplayFrame : roce::Headers {
  uint64_t number = 0;  // In the capture. The frames of a batch share one.
  int64_t time_ns = 0;
  Position position = 0;
  uint32_t payload_bytes = 0;
  uint8_t pad = 0;
  bool has_headers = true;
  std::vector<uint8_t> payload;  // As much as was captured.

  // Of a recorded response:
  Position newest_request = 0;  // The furthest one recorded before it.
  bool steps_back = false;      // An earlier response had got as far.
  bool after_silence = false;   // Long enough for a timeout.
  uint32_t order = 0;           // Rises with each frame of its part.

  bool Is(roce::Message message) const { return info().message == message; }
  // Any response but a NAK counts as an ACK.
  roce::AckKind ack_kind() const {
    return Is(roce::Message::kAcknowledge) ? roce::AckKindOf(syndrome) : roce::AckKind::kAck;
  }
  bool IsSequenceNak() const;
  bool IsFatalNak() const;
};

// What one work request must have been.
struct Work {
  Position first = 0;
  Position end = 0;                   // Past the PSNs that the recording shows it to take.
  const ReplayFrame* head = nullptr;  // Its first packet,
  const ReplayFrame* tail = nullptr;  // and the last that was recorded.
  uint64_t length = 0;

  // Whether only a response of its own, and no ACK, completes it.
  bool AwaitsResponse() const {
    return !head->Is(roce::Message::kSend) && !head->Is(roce::Message::kWrite);
  }
};

// Work requests with no packet missing from the capture. Each stretch is replayed on a fresh QP.
struct Stretch {
  std::vector<Work> works;
  std::vector<const ReplayFrame*> responses;  // To those works, in the capture's order.

  Position first() const { return works.front().first; }
  Position end() const { return works.back().end; }
  // The work that takes that position, or the nearest.
  const Work& WorkAt(Position position) const;
};

// The requests of one QP and the responses to them: half of a connection.
struct Conversation {
  roce::Service service = roce::Service::kRc;
  roce::Envelope envelope;  // Of the requests.
  std::optional<uint32_t> requester_qp;
  uint32_t responder_qp = 0;
  std::string paired_by;
  uint32_t mtu = 0;
  std::string mtu_from;
  bool mtu_guessed = false;

  // Both are sorted by position and then by frame number.
  std::vector<ReplayFrame> requests;
  std::vector<ReplayFrame> responses;
  std::vector<Stretch> stretches;
  std::vector<std::string> notes;
  // These outlast DropFrames().
  size_t request_count = 0;
  size_t response_count = 0;

  void DropFrames();
  bool reliable() const { return service == roce::Service::kRc || service == roce::Service::kXrc; }
  uint32_t PsnsOf(const ReplayFrame& request) const;
  std::span<const ReplayFrame> RequestsIn(Position first, Position end) const;
  std::span<const ReplayFrame> RequestsAt(Position at) const { return RequestsIn(at, at + 1); }
  std::span<const ReplayFrame> ResponsesIn(Position first, Position end) const;
  std::span<const ReplayFrame> ResponsesAt(Position at) const { return ResponsesIn(at, at + 1); }
  // The first response there that is no ACK or NAK, or null.
  const ReplayFrame* DataAt(Position at) const;
};

// Adds the conversations of one pair of QPs to `into`: one, unless their numbers were reused. Each
// starts as a copy of `model`, whose MTU is inferred if it is 0. Frames are in the capture's order.
void Arrange(const Conversation& model, std::vector<ReplayFrame> requests,
             std::vector<ReplayFrame> responses, std::vector<Conversation>& into);

}  // namespace uroce::replay
