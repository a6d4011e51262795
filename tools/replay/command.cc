#include "tools/replay/command.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "capture_file/writer.h"
#include "tools/replay/print.h"
#include "tools/replay/roles.h"
#include "tools/report/output.h"

namespace uroce::replay {
namespace {

using absl::StrCat;

absl::Status CheckOutputs(const Options& options) {
  if (options.pcap == "-") return absl::InvalidArgumentError("--pcap needs a file of its own");
  return report::CheckDistinct({options.file, options.setup},
                               {{"--junit", options.junit}, {"--pcap", options.pcap}});
}

// The capture of what our engine sent. It leaves the file alone until there is something to write.
class SentCapture {
 public:
  explicit SentCapture(std::string path) : path_(std::move(path)) {}

  std::vector<SentFrame>* frames() { return path_.empty() ? nullptr : &frames_; }

  // Writes the frames of a part.
  void Write() {
    if (frames_.empty()) return;
    std::ranges::stable_sort(frames_, {}, &SentFrame::number);
    for (const SentFrame& frame : std::exchange(frames_, {})) {
      time_ns_ = std::max(time_ns_, frame.time_ns);
      File().Add(std::chrono::nanoseconds(time_ns_), frame.bytes);
    }
  }

  absl::Status Finish() { return path_.empty() ? absl::OkStatus() : File().Flush(); }

 private:
  capture_file::Writer& File() {
    return file_ ? *file_ : file_.emplace(path_, capture_file::FormatNamedBy(path_));
  }

  std::string path_;
  std::optional<capture_file::Writer> file_;
  std::vector<SentFrame> frames_;
  int64_t time_ns_ = 0;
};

absl::Status NothingToReplay(const Recording& recording) {
  std::string message = StrCat(recording.name, " has no connection to replay: it holds no request ",
                               "from the start of its message");
  for (const std::string& warning : recording.warnings) absl::StrAppend(&message, "; ", warning);
  return absl::FailedPreconditionError(message);
}

// Returns the exit status.
absl::StatusOr<int> Replay(const Options& options) {
  const absl::StatusOr<Setup> setup = options.setup.empty() ? Setup() : ReadSetup(options.setup);
  if (!setup.ok()) return setup.status();
  SentCapture sent(options.pcap);
  std::vector<Result> results;
  bool replayed = false;
  bool differs = false;
  const auto replay_part = [&](std::span<const Conversation> part) {
    for (const Conversation& conversation : part) {
      results.push_back({conversation, sent.frames()});
      for (const Stretch& stretch : conversation.stretches) {
        // The responder goes first: of two differences at one response, its own shows both sides.
        ReplayResponder(stretch, *setup, results.back());
        ReplayRequester(stretch, results.back());
        replayed = true;
      }
      differs |= results.back().difference.has_value();
    }
    sent.Write();
  };
  const absl::StatusOr<Recording> recording = ReadRecording(options.file, *setup, replay_part);
  if (!recording.ok()) return recording.status();
  // A NIC whose requests are all malformed must not pass.
  if (!replayed && recording->has_unsound_frames) return NothingToReplay(*recording);

  absl::Status status = sent.Finish();
  if (!options.junit.empty()) {
    status.Update(report::WriteFile(options.junit, AsJunit(*recording, results)));
  }
  if (status.ok()) {
    status = report::WriteStandardOutput((options.json ? AsJson : AsText)(*recording, results));
  }
  if (!status.ok()) return status;
  if (recording->extent.damaged) return report::kExitCannotJudge;
  return differs ? report::kExitViolations : report::kExitConforms;
}

}  // namespace

int Run(const Options& options) {
  if (const absl::Status status = CheckOutputs(options); !status.ok()) {
    return report::CannotJudge(status, options.json);
  }
  const absl::StatusOr<int> status = Replay(options);
  return status.ok()
             ? *status
             : report::CannotJudge(status.status(), options.json, options.junit, "uroce replay");
}

}  // namespace uroce::replay
