#include "tools/replay/command.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "capture_file/writer.h"
#include "tools/replay/print.h"
#include "tools/replay/roles.h"
#include "tools/report/junit.h"
#include "tools/report/output.h"

namespace uroce::replay {
namespace {

using absl::StrCat;

absl::Status CheckOutputs(const Options& options) {
  if (options.pcap == "-") return absl::InvalidArgumentError("--pcap needs a file of its own");
  return report::CheckDistinct({options.file, options.setup},
                               {{"--junit", options.junit}, {"--pcap", options.pcap}});
}

absl::Status WritePcap(const std::string& path, std::vector<SentFrame>& frames) {
  capture_file::Writer file(path, capture_file::FormatNamedBy(path));
  std::ranges::stable_sort(frames, {}, &SentFrame::number);
  int64_t time_ns = 0;
  for (const SentFrame& frame : frames) {
    time_ns = std::max(time_ns, frame.time_ns);
    file.Add(std::chrono::nanoseconds(time_ns), frame.bytes);
  }
  return file.Flush();
}

absl::Status NothingToReplay(const Recording& recording) {
  std::string message = StrCat(recording.name, " has no connection to replay: it holds no request ",
                               "from the start of its message");
  for (const std::string& warning : recording.warnings) absl::StrAppend(&message, "; ", warning);
  return absl::FailedPreconditionError(message);
}

// Whether there is a difference.
absl::StatusOr<bool> Replay(const Options& options) {
  const absl::StatusOr<Setup> setup = options.setup.empty() ? Setup() : ReadSetup(options.setup);
  if (!setup.ok()) return setup.status();
  const absl::StatusOr<Recording> recording = ReadRecording(options.file, *setup);
  if (!recording.ok()) return recording.status();

  std::vector<SentFrame> sent;
  std::vector<Result> results;
  bool replayed = false;
  bool differs = false;
  for (const Conversation& conversation : recording->conversations) {
    results.push_back({conversation, options.pcap.empty() ? nullptr : &sent});
    for (const Stretch& stretch : conversation.stretches) {
      // The responder goes first: of two differences at one response, its own shows both sides.
      ReplayResponder(stretch, *setup, results.back());
      ReplayRequester(stretch, results.back());
      replayed = true;
    }
    differs |= results.back().difference.has_value();
  }
  if (!replayed) return NothingToReplay(*recording);

  absl::Status status;
  if (!options.pcap.empty()) status.Update(WritePcap(options.pcap, sent));
  if (!options.junit.empty()) {
    status.Update(report::WriteFile(options.junit, AsJunit(*recording, results)));
  }
  if (status.ok()) {
    status = report::WriteStandardOutput((options.json ? AsJson : AsText)(*recording, results));
  }
  if (!status.ok()) return status;
  return differs;
}

}  // namespace

int Run(const Options& options) {
  if (const absl::Status status = CheckOutputs(options); !status.ok()) {
    return report::CannotJudge(status, options.json);
  }
  const absl::StatusOr<bool> differs = Replay(options);
  if (differs.ok()) return *differs ? report::kExitViolations : report::kExitConforms;
  if (!options.junit.empty()) {
    // Or CI would show the report of an earlier run. The first error is the one to tell.
    const report::TestCase error = {options.file, report::TestCase::Result::kError,
                                    std::string(differs.status().message())};
    report::WriteFile(options.junit, report::JunitXml("uroce replay", {error})).IgnoreError();
  }
  return report::CannotJudge(differs.status(), options.json);
}

}  // namespace uroce::replay
