#include "tools/capture/reader.h"

#include "absl/strings/str_cat.h"
#include "roce/wire/batch.h"
#include "tools/capture/mirror_filter.h"
#include "tools/report/text.h"

namespace uroce::capture {

using absl::StrCat;
using report::Count;

struct Reader::State {
  std::string name;
  std::unique_ptr<Input> input;
  std::unique_ptr<Records> records;
  Record record;
  Frame frame;
  std::vector<uint8_t> batch_bytes;
  std::optional<roce::Batch> batch;  // What is left of the last record.
  MirrorFilter mirror_filter;
  Census census;
  bool ended = false;
  bool includes_dropped = false;

  bool NextRecord();
  // Whether the record, which has just been decoded, holds several frames.
  bool FindBatch();
  // Counts the record, and says whether to hand its frame out.
  bool Admit(const Decoded& decoded);
  std::string Problem() const {
    return input->problem().empty() ? records->problem() : input->problem();
  }
  std::string WhyNoRoce() const;
};

// The frames of a batch share its number, which is the one that Wireshark shows.
bool Reader::State::NextRecord() {
  if (batch && !batch->empty()) {
    record.bytes = batch->Take().bytes;
    record.wire_bytes = static_cast<uint32_t>(record.bytes.size());
    return true;
  }
  batch.reset();
  if (!records->Next(record)) return false;
  ++census.records;
  return true;
}

bool Reader::State::FindBatch() {
  if (batch || frame.icrc != Icrc::kInvalid) return false;
  batch_bytes.assign(record.bytes.begin(), record.bytes.end());
  batch = roce::Batch::In(batch_bytes, frame.packet.datagram.data() - record.bytes.data());
  if (batch && !batch->FindPacketBytes()) batch.reset();
  return batch.has_value();
}

bool Reader::State::Admit(const Decoded& decoded) {
  switch (decoded.content) {
    case Content::kRoce:
      if (record.mark == Mark::kDropped) {
        ++census.dropped;
        if (!includes_dropped) return false;
        frame.dropped = true;
        if (frame.icrc == Icrc::kInvalid) frame.icrc = Icrc::kUnknown;  // The fault's doing.
      }
      frame.held_back = record.mark == Mark::kHeldBack;
      frame.displaced = frame.held_back || record.mark == Mark::kCopied;
      if (frame.has_bth && record.mark == Mark::kNone && mirror_filter.IsCopy(frame, decoded)) {
        ++census.seen_twice;
        return false;
      }
      ++census.roce;
      if (frame.packet.datagram.size() < frame.datagram_bytes) ++census.snapped;
      return true;
    case Content::kPause:
      ++census.pauses;
      return true;
    case Content::kRoceWithoutBth:
      ++census.without_bth;
      break;
    case Content::kRoceV1:
      ++census.roce_v1;
      break;
    case Content::kInfiniBand:
      ++census.infiniband;
      break;
    case Content::kIwarp:
      ++census.iwarp;
      break;
    case Content::kUnknownLink:
      ++census.unknown_link;
      census.unknown_link_type = record.link_type;
      break;
    case Content::kOther:
      break;
  }
  return false;
}

std::string Reader::State::WhyNoRoce() const {
  if (census.dropped > 0)
    return StrCat("faults dropped all of its ", Count(census.dropped, "frame"));
  if (census.without_bth > 0) {
    return StrCat("the snap length cuts the BTH of ", Count(census.without_bth, "frame"),
                  ": capture at least 128 bytes of each");
  }
  if (census.roce_v1 > 0) {
    return StrCat("it holds RoCE v1 (", Count(census.roce_v1, "frame"),
                  " of EtherType 0x8915): make the programs use a GID of type RoCE v2");
  }
  if (census.infiniband > 0) {
    return StrCat("it holds native InfiniBand (", Count(census.infiniband, "frame"),
                  "), which is not supported");
  }
  if (census.iwarp > 0) return "it holds iWARP (MPA over TCP), which is not supported";
  if (census.unknown_link > 0) {
    return StrCat("link type ", census.unknown_link_type,
                  " is not supported: capture Ethernet, Linux cooked or raw IP frames");
  }
  if (!Problem().empty()) return StrCat("after ", Count(census.records, "frame"), ", ", Problem());
  return StrCat(census.records == 0 ? "it has no frames at all"
                                    : StrCat("nothing in its ", Count(census.records, "frame"),
                                             " is UDP to port 4791"),
                ". A hardware NIC's RDMA traffic bypasses the kernel: capture on the RDMA device "
                "or at a mirror port");
}

Reader::Reader(std::unique_ptr<State> state) : state_(std::move(state)) {}
Reader::~Reader() = default;

absl::StatusOr<std::unique_ptr<Reader>> Reader::Open(const std::string& path) {
  auto state = std::make_unique<State>();
  state->name = path == "-" ? "standard input" : path;
  const auto named = [&state](const absl::Status& error) {
    return absl::Status(error.code(), StrCat(state->name, " ", error.message()));
  };
  absl::StatusOr<std::unique_ptr<Input>> input = Input::Open(path);
  if (!input.ok()) return named(input.status());
  state->input = *std::move(input);
  absl::StatusOr<std::unique_ptr<Records>> records = Records::Open(*state->input);
  if (!records.ok()) return named(records.status());
  state->records = *std::move(records);
  return std::unique_ptr<Reader>(new Reader(std::move(state)));
}

void Reader::IncludeDropped() { state_->includes_dropped = true; }

const Frame* Reader::Next() {
  State& s = *state_;
  while (!s.ended && s.NextRecord()) {
    s.frame = {
        .number = s.census.records, .time_ns = s.record.time_ns, .wire_bytes = s.record.wire_bytes};
    const Decoded decoded = Decode(s.record, s.frame);
    if (!s.FindBatch() && s.Admit(decoded)) return &s.frame;
  }
  s.ended = true;
  return nullptr;
}

const std::string& Reader::name() const { return state_->name; }
const Census& Reader::census() const { return state_->census; }
double Reader::FractionRead() const { return state_->input->FractionRead(); }

absl::Status Reader::Verdict() const {
  if (census().roce > 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      StrCat(name(), " has no RoCE v2 to judge: ", state_->WhyNoRoce()));
}

Extent Reader::extent() const {
  const Input& input = *state_->input;
  const Records& records = *state_->records;
  return {census().records, state_->Problem(),
          (!input.problem().empty() && !input.cut_off()) ||
              (!records.problem().empty() && !records.cut_off())};
}

std::vector<std::string> Reader::Warnings() const {
  std::vector<std::string> warnings;
  if (const std::string problem = state_->Problem(); !problem.empty()) {
    warnings.push_back(StrCat("after frame ", census().records, ", ", problem,
                              ": only the frames up to there are judged"));
  }
  const auto warn = [&warnings](uint64_t frames, const std::string& text) {
    if (frames > 0) warnings.push_back(StrCat(Count(frames, "frame"), " ", text));
  };
  warn(census().snapped, "cut by the snap length: ICRC and payload not checked");
  warn(census().without_bth, "cut before the end of the BTH: not checked");
  warn(census().seen_twice, "seen twice by the capture: judged once");
  warn(census().dropped, "marked as dropped by a fault: judged as lost");
  warn(census().roce_v1, "of RoCE v1: not checked");
  warn(census().infiniband, "of native InfiniBand: not checked");
  warn(census().unknown_link,
       StrCat("of unsupported link type ", census().unknown_link_type, ": not checked"));
  return warnings;
}

}  // namespace uroce::capture
