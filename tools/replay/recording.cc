#include "tools/replay/recording.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "tools/capture/reader.h"
#include "tools/check/pairing.h"
#include "tools/report/terminal.h"
#include "tools/report/text.h"

namespace uroce::replay {
namespace {

using absl::StrCat;
using check::FlowId;
using check::kNoFlow;

struct Traffic {
  roce::Envelope envelope;
  std::vector<ReplayFrame> requests;
  std::vector<ReplayFrame> responses;
};

ReplayFrame ToReplayFrame(const capture::Frame& frame, uint32_t order) {
  ReplayFrame kept = {frame.packet};
  kept.number = frame.number;
  kept.order = order;
  kept.time_ns = frame.time_ns;
  kept.payload_bytes = frame.payload_bytes;
  kept.pad = frame.packet.pad;
  kept.has_headers = frame.has_headers;
  kept.payload.assign(frame.packet.payload.begin(), frame.packet.payload.end());
  return kept;
}

class Sorter {
 public:
  explicit Sorter(const Setup& setup) : setup_(setup) {}

  size_t kept_bytes() const { return kept_bytes_; }

  void Add(const capture::Frame& frame) {
    if (frame.kind != capture::Frame::Kind::kRoce) return;
    const bool is_response = frame.packet.info().Has(roce::kResponse);
    if (!frame.sound()) return void(++left_out_["that a NIC would drop: `uroce check` says why"]);
    if (is_response && !frame.has_headers) return void(++left_out_["whose AETH is cut off"]);
    const FlowId id = pairing_.Observe(frame.packet);
    if (id == kNoFlow) return void(++left_out_[WhyNoFlow(frame.packet)]);
    traffic_.resize(pairing_.size());
    Traffic& traffic = traffic_[id];
    if (traffic.requests.empty()) traffic.envelope = frame.packet.envelope;
    (is_response ? traffic.responses : traffic.requests)
        .push_back(ToReplayFrame(frame, ++kept_frames_));
    kept_bytes_ += sizeof(ReplayFrame) + frame.packet.payload.size();
  }

  // A part of the set-up that fits nothing is likely a slip, and would be ignored unseen.
  absl::Status CheckSetup() const {
    const auto unseen = [](const std::string& origin, const std::string& what) {
      return absl::InvalidArgumentError(
          StrCat(origin, ": no frame of the capture goes ", what, ": correct it or take it out"));
    };
    for (const Setup::Connection& connection : setup_.connections) {
      const auto& [a, b] = connection.ends;
      if (FlowBetween(a, b) != kNoFlow || FlowBetween(b, a) != kNoFlow) continue;
      return unseen(connection.origin, "between these two QPs");
    }
    for (const Setup::Region& region : setup_.regions) {
      const auto is_at_host = [&region](const Traffic& traffic) {
        return traffic.envelope.destination == region.host ||
               traffic.envelope.source == region.host;
      };
      if (std::ranges::any_of(traffic_, is_at_host)) continue;
      return unseen(region.origin, "to or from " + region.host.ToString());
    }
    return absl::OkStatus();
  }

  // Hands over all that has been added since the last time.
  std::vector<Conversation> TakePart() {
    pairing_.ResolveAll();
    traffic_.resize(pairing_.size());
    std::vector<Conversation> part;
    for (FlowId id = 0; id < traffic_.size(); ++id) {
      if (traffic_[id].requests.empty()) continue;
      Conversation model;
      const FlowId peer = Connect(id, model);
      if (model.service == roce::Service::kUd) model.requester_qp = pairing_.flow(id).source_qp;
      std::vector<ReplayFrame> responses;
      if (peer != kNoFlow && model.reliable()) responses.swap(traffic_[peer].responses);
      Arrange(model, std::exchange(traffic_[id].requests, {}), std::move(responses), part);
    }
    for (Traffic& traffic : traffic_) {
      left_out_["of responses without sure requests: if both are there, --setup can pair them"] +=
          std::exchange(traffic.responses, {}).size();
    }
    kept_bytes_ = kept_frames_ = 0;
    return part;
  }

  void AddWarnings(Recording& recording) const {
    for (const auto& [why, frames] : left_out_) {
      if (frames == 0) continue;
      recording.warnings.push_back(
          StrCat("not replayed: ", report::Count(frames, "frame"), " ", std::string(why)));
    }
  }

 private:
  static std::string_view WhyNoFlow(const roce::Packet& packet) {
    if (packet.opcode == roce::kCnpOpcode) return "of congestion notification";
    if (packet.destination_qp == roce::kManagementQp) return "of connection management";
    if (packet.info().message == roce::Message::kUnknown) return "with an unknown opcode";
    return "of QPs past the first 32768";
  }

  FlowId FlowBetween(const Setup::End& from, const Setup::End& to) const {
    const FlowId datagrams = pairing_.Find(from.host, to.host, to.qp, from.qp);
    return datagrams != kNoFlow ? datagrams : pairing_.Find(from.host, to.host, to.qp);
  }

  // The user's connection that a flow is part of and the end that sends it, or nulls.
  std::pair<const Setup::Connection*, const Setup::End*> Known(const check::Flow& flow) const {
    for (const Setup::Connection& connection : setup_.connections) {
      for (const size_t to : {0, 1}) {
        const Setup::End& from = connection.ends[1 - to];
        if (connection.ends[to] == Setup::End{flow.destination, flow.qp} &&
            from.host == flow.source) {
          return {&connection, &from};
        }
      }
    }
    return {};
  }

  // Says who talks to whom, and returns the flow that holds the responses.
  FlowId Connect(FlowId id, Conversation& conversation) const {
    const check::Flow& flow = pairing_.flow(id);
    conversation.service = flow.service;
    conversation.envelope = traffic_[id].envelope;
    conversation.responder_qp = flow.qp;
    conversation.paired_by = "nothing";
    FlowId peer = kNoFlow;
    const auto [known, sender] = Known(flow);
    // The set-up speaks of the newest flow to a QP number that has been reused.
    if (known != nullptr &&
        pairing_.Find(flow.source, flow.destination, flow.qp, flow.source_qp) == id) {
      peer = FlowBetween({flow.destination, flow.qp}, *sender);
      conversation.requester_qp = sender->qp;
      conversation.paired_by = "--setup";
    } else if (flow.SurelyPaired() && Known(pairing_.flow(flow.peer)).first == known) {
      peer = flow.peer;
      conversation.requester_qp = pairing_.flow(peer).qp;
      conversation.paired_by = flow.paired_by == check::PairedBy::kCm ? "CM" : "PSNs";
    }
    const uint32_t given = known != nullptr && known->mtu != 0 ? known->mtu : setup_.mtu;
    conversation.mtu = given != 0 ? given : flow.cm_mtu;
    conversation.mtu_from = given != 0 ? "--setup" : "CM";
    return peer;
  }

  const Setup& setup_;
  check::Pairing pairing_;
  std::vector<Traffic> traffic_;  // By flow.
  std::map<std::string_view, uint64_t> left_out_;
  size_t kept_bytes_ = 0;
  uint32_t kept_frames_ = 0;
};

}  // namespace

absl::StatusOr<Recording> ReadRecording(
    const std::string& path, const Setup& setup,
    const std::function<void(std::span<const Conversation>)>& replay, size_t part_bytes) {
  const absl::StatusOr<std::unique_ptr<capture::Reader>> opened = capture::Reader::Open(path);
  if (!opened.ok()) return opened.status();
  capture::Reader& reader = **opened;
  Sorter sorter(setup);
  report::Progress progress;
  Recording recording = {.name = reader.name()};
  const auto replay_part = [&] {
    replay(recording.parts.emplace_back(sorter.TakePart()));
    for (Conversation& conversation : recording.parts.back()) conversation.DropFrames();
  };
  while (const capture::Frame* frame = reader.Next()) {
    if (sorter.kept_bytes() >= part_bytes) replay_part();
    sorter.Add(*frame);
    recording.has_unsound_frames |= !frame->sound();
    if (progress.Due()) progress.Show(frame->number, reader.FractionRead());
  }
  absl::Status status = reader.Verdict();
  status.Update(sorter.CheckSetup());
  if (!status.ok()) return status;
  replay_part();
  recording.frames = reader.census().roce;
  recording.extent = reader.extent();
  recording.warnings = reader.Warnings();
  if (recording.parts.size() > 1) {
    recording.warnings.push_back(StrCat("replayed in ", recording.parts.size(), " parts of ",
                                        part_bytes >> 20, " MiB, each on new QPs"));
  }
  sorter.AddWarnings(recording);
  return recording;
}

}  // namespace uroce::replay
