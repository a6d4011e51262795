#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "tools/capture/input.h"

namespace uroce::capture {

// The link type of a record that Wireshark numbers although it holds no frame.
inline constexpr int kNoLinkType = -1;

// What a comment says that one of uroce's faults did to a frame.
enum class Mark : uint8_t { kNone, kDropped, kCopied, kHeldBack };

struct Record {
  roce::Bytes bytes;  // Valid until the next record is read.
  uint32_t wire_bytes = 0;
  int64_t time_ns = 0;
  int link_type = kNoLinkType;
  uint32_t interface = 0;
  Mark mark = Mark::kNone;
};

// The records of a pcap or pcapng file.
class Records {
 public:
  // Errors continue a sentence that starts with the file's name.
  static absl::StatusOr<std::unique_ptr<Records>> Open(Input& input);
  virtual ~Records() = default;

  // False at the end.
  virtual bool Next(Record& record) = 0;
  // Why the records ended early, or empty.
  const std::string& problem() const { return problem_; }
  // Whether that was only because the file ends within a sound record.
  bool cut_off() const { return problem_ == kCutOff; }

 protected:
  static constexpr char kCutOff[] = "the last record is cut off";

  bool Stop(std::string problem) {
    problem_ = std::move(problem);
    return false;
  }

 private:
  std::string problem_;
};

}  // namespace uroce::capture
