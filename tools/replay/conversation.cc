#include "tools/replay/conversation.h"

#include <algorithm>
#include <array>

#include "roce/limits.h"

namespace uroce::replay {
namespace {

using roce::kFirst;
using roce::kLast;
using roce::Message;

constexpr int64_t kShortestTimeoutNs = 500'000;
constexpr int64_t kShortestRestartNs = 10'000'000;
// A read that the capture holds so few responses to is left out: answering it would take long.
constexpr size_t kMaxUnrecordedResponses = 1 << 16;
constexpr uint8_t kMtuCodes = 5;

std::span<const ReplayFrame> Between(const std::vector<ReplayFrame>& all, Position first,
                                     Position end) {
  const auto from = std::ranges::lower_bound(all, first, {}, &ReplayFrame::position);
  return {from, std::ranges::lower_bound(from, all.end(), end, {}, &ReplayFrame::position)};
}

Position Near(Position known, roce::Psn psn) { return known + psn.Since(roce::Psn(known)); }

// Whether a request that goes back to the first PSN is no retransmission. A program that runs again
// often gets the same QP numbers and starting PSN.
bool StartsOver(const Conversation& so_far, const ReplayFrame& request) {
  const ReplayFrame& first = so_far.requests.front();
  const ReplayFrame& previous = so_far.requests.back();
  if (request.psn != first.psn || request.psn.Since(previous.psn) > 0 ||
      Describe(request, request.payload_bytes) == Describe(first, first.payload_bytes)) {
    return false;
  }
  const bool all_answered =
      !so_far.responses.empty() && so_far.responses.back().psn.Since(previous.psn) >= 0;
  return all_answered || request.time_ns - previous.time_ns >= kShortestRestartNs;
}

void Place(Conversation& conversation) {
  Position at = conversation.requests.front().psn.value();
  // Each datagram stands alone, whatever its PSN.
  const bool datagrams = conversation.service == roce::Service::kUd;
  for (ReplayFrame& request : conversation.requests) {
    request.position = datagrams ? at++ : (at = Near(at, request.psn));
  }
  auto next = conversation.requests.begin();
  Position newest = next->position;
  Position answered = INT64_MIN;
  const ReplayFrame* previous = nullptr;
  for (ReplayFrame& response : conversation.responses) {
    for (; next != conversation.requests.end() && next->number < response.number; ++next) {
      newest = std::max(newest, next->position);
    }
    response.position = Near(newest, response.psn);
    response.newest_request = newest;
    response.steps_back = response.position <= answered;
    response.after_silence =
        previous != nullptr && response.time_ns - previous->time_ns >= kShortestTimeoutNs;
    const bool refuses = response.ack_kind() != roce::AckKind::kAck;
    answered = std::max(answered, response.position - (refuses ? 1 : 0));
    previous = &response;
  }
  std::ranges::stable_sort(conversation.requests, {}, &ReplayFrame::position);
  std::ranges::stable_sort(conversation.responses, {}, &ReplayFrame::position);
}

// How many reads are followed by a request at just the PSN that this MTU gives.
size_t ReadsThatFit(const Conversation& conversation, uint32_t mtu) {
  return std::ranges::count_if(conversation.requests, [&](const ReplayFrame& request) {
    const Position next = request.position + roce::PacketsFor(request.length, mtu);
    return request.Is(Message::kRead) && !conversation.RequestsAt(next).empty() &&
           conversation.RequestsIn(request.position + 1, next).empty();
  });
}

void InferMtu(Conversation& conversation) {
  std::array<size_t, kMtuCodes + 1> votes{};
  uint32_t largest = 0;
  for (const auto* frames : {&conversation.requests, &conversation.responses}) {
    for (const ReplayFrame& frame : *frames) {
      largest = std::max(largest, frame.payload_bytes);
      const uint8_t code = roce::CodeOfPathMtu(frame.payload_bytes);
      if (frame.info().Has(kLast) || frame.payload_bytes == 0) continue;
      if (roce::PathMtuFromCode(code) == frame.payload_bytes) ++votes[code];
    }
  }
  conversation.mtu_guessed = std::ranges::max(votes) == 0;
  conversation.mtu_from = conversation.mtu_guessed ? "a guess that fits" : "full packets";
  uint8_t best = kMtuCodes;
  for (uint8_t code = kMtuCodes; code > 0; --code) {
    const uint32_t mtu = roce::PathMtuFromCode(code);
    if (conversation.mtu_guessed && mtu >= largest) votes[code] = ReadsThatFit(conversation, mtu);
    if (votes[code] > votes[best]) best = code;
  }
  conversation.mtu = roce::PathMtuFromCode(best);
}

// The work request whose first packet is `head`. An illegal run of opcodes is cut where it goes
// wrong, so that our requester's packets differ from it there.
Work WorkFrom(const Conversation& conversation, const ReplayFrame& head) {
  Work work = {.first = head.position,
               .end = head.position + conversation.PsnsOf(head),
               .head = &head,
               .tail = &head,
               .length = head.payload_bytes};
  while (!work.tail->info().Has(kLast)) {
    const std::span<const ReplayFrame> next = conversation.RequestsAt(work.end);
    if (next.empty()) {
      ++work.length;  // It goes on past what the capture holds.
      break;
    }
    if (next[0].info().Has(kFirst) || !next[0].Is(head.info().message)) break;
    work.tail = next.data();
    work.length = (work.end++ - work.first) * conversation.mtu + work.tail->payload_bytes;
  }
  if (head.info().Has(roce::kReth) && head.has_headers) work.length = head.length;
  if (head.info().Has(roce::kAtomicEth)) work.length = sizeof(uint64_t);
  return work;
}

bool IsReplayable(const Conversation& conversation, const ReplayFrame& head) {
  if (!head.Is(Message::kRead)) return true;
  return head.has_headers && head.length <= roce::kMaxMessageBytes &&
         conversation.PsnsOf(head) <= conversation.responses.size() + kMaxUnrecordedResponses;
}

void FindStretches(Conversation& conversation) {
  std::vector<Stretch>& stretches = conversation.stretches;
  for (const ReplayFrame& request : conversation.requests) {
    if (!stretches.empty() && request.position < stretches.back().end()) continue;
    if (!IsReplayable(conversation, request)) continue;
    if (stretches.empty() || request.position > stretches.back().end()) {
      if (!request.info().Has(kFirst)) continue;
      stretches.emplace_back();
    }
    stretches.back().works.push_back(WorkFrom(conversation, request));
  }
  for (Stretch& stretch : stretches) {
    // A sequence NAK names the packet after those that it acknowledges.
    for (const ReplayFrame& response :
         conversation.ResponsesIn(stretch.first(), stretch.end() + 1)) {
      if (response.position < stretch.end() || response.IsSequenceNak()) {
        stretch.responses.push_back(&response);
      }
    }
    std::ranges::sort(stretch.responses, {}, &ReplayFrame::order);
  }
}

}  // namespace

bool ReplayFrame::IsSequenceNak() const {
  return ack_kind() == roce::AckKind::kNak && (syndrome & 0x1F) == 0;
}

bool ReplayFrame::IsFatalNak() const {
  return ack_kind() == roce::AckKind::kNak && !IsSequenceNak();
}

const Work& Stretch::WorkAt(Position position) const {
  const auto after = std::ranges::upper_bound(works, position, {}, &Work::first);
  return after == works.begin() ? works.front() : *(after - 1);
}

void Arrange(const Conversation& model, std::vector<ReplayFrame> requests,
             std::vector<ReplayFrame> responses, std::vector<Conversation>& into) {
  const size_t start = into.size();
  auto response = responses.begin();
  const auto take_responses_before = [&](uint64_t number) {
    for (; response != responses.end() && response->number < number; ++response) {
      into.back().responses.push_back(std::move(*response));
    }
  };
  into.push_back(model);
  for (ReplayFrame& request : requests) {
    take_responses_before(request.number);
    if (model.service != roce::Service::kUd && !into.back().requests.empty() &&
        StartsOver(into.back(), request)) {
      into.emplace_back(model).notes.push_back("frame " + std::to_string(request.number) +
                                               " is taken to start a new connection");
    }
    into.back().requests.push_back(std::move(request));
  }
  take_responses_before(UINT64_MAX);
  for (Conversation& conversation : std::span(into).subspan(start)) {
    conversation.request_count = conversation.requests.size();
    conversation.response_count = conversation.responses.size();
    Place(conversation);
    if (conversation.mtu == 0) InferMtu(conversation);
    FindStretches(conversation);
  }
}

void Conversation::DropFrames() {
  stretches = std::vector<Stretch>();
  requests = std::vector<ReplayFrame>();
  responses = std::vector<ReplayFrame>();
}

uint32_t Conversation::PsnsOf(const ReplayFrame& request) const {
  return request.Is(Message::kRead) ? roce::PacketsFor(request.length, mtu) : 1;
}

std::span<const ReplayFrame> Conversation::RequestsIn(Position first, Position end) const {
  return Between(requests, first, end);
}

std::span<const ReplayFrame> Conversation::ResponsesIn(Position first, Position end) const {
  return Between(responses, first, end);
}

const ReplayFrame* Conversation::DataAt(Position at) const {
  for (const ReplayFrame& response : ResponsesAt(at)) {
    if (!response.Is(Message::kAcknowledge)) return &response;
  }
  return nullptr;
}

}  // namespace uroce::replay
