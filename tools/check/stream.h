#pragma once

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tools/check/history.h"
#include "tools/check/msn.h"
#include "tools/check/sampler.h"
#include "tools/check/suspicions.h"

namespace uroce::check {

// What all streams share.
struct Surroundings {
  Pairing pairing;
  Findings findings;
  Suspicions suspicions;
  Duration last_time{};  // Of the last frame that was read.
  size_t remembered_requests = 0;
  size_t samplers_left = 0;
  // The flows and PSNs of the frames that a fault held back and that have yet to be judged.
  std::multiset<std::pair<FlowId, uint32_t>> held_back;
};

// Follows the requests of one flow and the responses to them.
//
// The capture may have been taken anywhere on the path and may lack any frame. So a violation
// rests on frames that are there and contradict each other. The few that also need a frame to be
// absent go through `Suspicions`.
class Stream {
 public:
  Stream(Surroundings& surroundings, FlowId flow) : all_(surroundings), flow_(flow) {}

  void OnRequest(const Seen& seen);
  void OnResponse(const Seen& seen);
  // Reports what was left open at the end of the capture.
  Traffic Finish();

 private:
  // No QP is reset and connected again in less time.
  static constexpr Duration kShortestReset = std::chrono::microseconds(200);

  // A NAK that the requester has yet to act on.
  struct Prompt {
    Position position;
    Place place;
    std::optional<Duration> rnr_wait;
  };

  // A NAKed packet has been sent again, and the packets up to `end` should follow.
  struct GoingBack {
    Position position;
    Position end;
    uint64_t nak_frame;
  };

  struct Mark {
    Position position;
    Place place;
  };

  // A response that lacks its beginning, unless a first packet with the same PSN yet comes.
  struct Headless {
    Mark mark;
    Claim claim;
  };

  // A request that filled a hole. What becomes of the one that overtook it shows why.
  struct Late {
    Mark mark;
    Position overtaker;
  };

  // An ACK for requests that were not seen.
  struct Ahead {
    Mark mark;
    uint32_t msn;
    Position first_unseen;
  };

  // The requester has gone back to one PSN, and nothing has been answered since.
  struct Tries {
    Mark first;
    uint32_t count = 0;
    Position newest = 0;  // At the last of them.
  };

  // What the history holds for a range of PSNs.
  struct Tally {
    int64_t messages = 0;  // That surely end there.
    int64_t doubtful = 0;  // PSNs where another may end.
    int64_t missing = 0;   // PSNs whose requests the capture lacks.
    Position first_missing = 0;
    std::optional<Position> first_awaited;  // The first that needs a response of its own.
  };

  // All that a QP's reset would wipe out.
  struct Sequence {
    History history;
    std::optional<roce::Psn> origin;  // The PSN of position 0.
    Position first = 0;
    Position newest = 0;
    Position previous = 0;
    Position answered = 0;                 // All before this has been answered or passed over.
    Position forgotten = INT64_MIN;        // Requests up to here have left the history.
    Position disturbed_until = INT64_MIN;  // Up to here, copies may be about for other reasons.
    Position reset_possible_until = INT64_MIN;
    // How far the marks of faults explain what happens. Those frames are reported already.
    Position dropped_until = INT64_MIN;
    Position answers_dropped_until = INT64_MIN;
    Position reordered_until = INT64_MIN;
    uint32_t mtu = 0;
    uint32_t response_mtu = 0;
    uint64_t mtu_frame = 0;
    uint64_t response_mtu_frame = 0;
    uint32_t largest_answered = 0;
    bool response_mtu_confirmed = false;  // The requester's PSNs agree with it.
    bool mtus_differ = false;
    std::optional<Prompt> prompt;
    std::optional<Position> early_repeat;  // The last repeat after an RNR NAK, if it came too soon.
    std::optional<GoingBack> going_back;
    std::vector<Late> late;
    std::optional<Ahead> ahead;
    std::optional<Tries> tries;
    std::optional<Mark> fatal_nak;
    std::optional<Headless> headless;
    MsnTracker msn;
    std::vector<Mark> skipped_responses;
  };

  const Flow& flow() const { return all_.pairing.flow(flow_); }
  bool IsReliable() const;
  bool MayJudgeResponses() const;
  // Whether the capture has the connection from its first request.
  bool HasItsStart() const { return flow().cm_psn && flow().cm_psn == now_.origin; }
  Position PositionOf(roce::Psn psn) const;
  uint32_t PsnAt(Position position) const;
  std::string PsnRange(Position first, int64_t count) const;
  uint32_t ReadMtu() const { return now_.mtu != 0 ? now_.mtu : now_.response_mtu; }
  int64_t LeastSpan(const Request& request) const;
  int64_t MostSpan(const Request& request) const;
  Tally TallyOf(Position first, Position last) const;
  void Report(Place place, Claim claim) { all_.findings.Add(flow_, place, std::move(claim)); }
  void Plot(const Seen& seen, Position position, Sample::Kind kind);
  void CountMessage(const Seen& seen);
  void NoteMarks(const Seen& seen, Position position);
  bool FaultExplains(Position position);
  void Forget();
  void Restart(const Seen& seen);
  void ReportMissingRequests(Place place, const Tally& tally, const Seen* answer = nullptr);
  void ReportMtuMismatch(Place place, std::string seen);
  void NoteHole(Place place);
  bool ReportStall();
  void ReportOpenEnd();

  // stream_requests.cc
  bool Follow(const Seen& seen);
  void WeighReset(const Seen& seen, Position position);
  bool Repeats(const Request& earlier, const Request& request) const;
  std::optional<Claim> CheckNew(const Seen& seen, Request& request, const Request* before);
  std::optional<Claim> CheckMtu(const Seen& seen);
  std::optional<Claim> CheckAfterRead(const Seen& seen, const Request& read, Position position);
  void OnRepeat(const Seen& seen, const Request& request, Request& earlier);
  void OnNew(const Seen& seen, Request& request, const Request* before);
  void OnRewind(const Seen& seen, Position position, const Request* earlier);
  void CheckRnrWait(const Seen& seen, const Request& earlier);
  Claim Overlap(const Request& read, Position position);
  // Reports the late requests of which `shows` holds as Rule::kLoss or Rule::kReordering.
  void SettleLate(Rule cause, absl::FunctionRef<bool(const Late&)> shows);

  // stream_responses.cc
  void OnResponseBeforeStart(const Seen& seen, Position position);
  void WeighEarlyAck(const Seen& seen, Position position, const Request* request);
  void OnNak(const Seen& seen, Position position);
  void Advance(const Seen& seen, Position last, const Request* request);
  void CheckMsn(const Seen& seen, const Tally& tally, const Request* request);
  void CheckGoBackN(const Seen& seen, Position last);
  void LearnResponseMtu(const Seen& seen, Position position);
  std::optional<Claim> CheckAnswer(const Seen& seen, Position position, Request& request);
  std::optional<Claim> CheckReadResponse(const Seen& seen, Position position, const Request& read);
  void ReportSkippedResponse(const Mark& skipped);

  Surroundings& all_;
  FlowId flow_;
  Sequence now_;
  Traffic traffic_;
  std::unique_ptr<Sampler> sampler_;
  Duration last_request_{};
  Duration last_rewind_ = Duration::min();
  bool responses_came_first_ = false;
  bool responses_unreadable_ = false;
  bool capture_has_holes_ = false;
  bool was_reset_ = false;  // The QP may have another peer now.
};

}  // namespace uroce::check
