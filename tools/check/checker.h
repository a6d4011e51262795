#pragma once

#include <deque>
#include <set>

#include "tools/capture/frame.h"
#include "tools/check/result.h"
#include "tools/check/stream.h"

namespace uroce::check {

struct Options {
  RuleSet allowed;
  bool illustrate = false;  // Whether to fill in ladders and samples.
};

// Judges the frames of one capture, in one pass and in bounded memory.
class Checker {
 public:
  explicit Checker(const Options& options);

  void Add(const capture::Frame& frame);
  // Leaves the fields that describe the file to the caller.
  Result Finish();

 private:
  struct FlowState {
    Stream stream;
    Place first;
    uint64_t unpaired_responses = 0;
    bool has_icrcs = false;
    bool has_arrivals = false;  // Faults did not drop all of its frames.
    uint64_t zero_icrcs = 0;
    Place first_zero_icrc;
  };

  // Frames that share one finding.
  struct Batch {
    uint64_t count = 0;
    Place first;

    void Add(Place place) {
      if (count++ == 0) first = place;
    }
  };

  void AddPause(const capture::Frame& frame, Place place);
  Seen Admit(const capture::Frame& frame, Place place);
  void NoteCongestion(const capture::Frame& frame, const Seen& seen);
  void NoteFault(const Seen& seen);
  void NoteCm(const roce::Packet& packet, Place place);
  void JudgeNext();
  void ReportOnFlow(FlowId id);
  Connection Conclude(FlowId id);

  Options options_;
  Surroundings all_;
  Backlog backlog_;
  std::deque<FlowState> flows_;                      // By FlowId.
  std::set<std::pair<roce::Gid, uint32_t>> cm_ids_;  // That REQs and REPs have announced.
  std::optional<int64_t> first_time_ns_;
  uint64_t last_id_ = 0;
  Batch snapped_;
  Batch past_flow_limit_;
};

}  // namespace uroce::check
