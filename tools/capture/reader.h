#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/capture/extent.h"
#include "tools/capture/frame.h"

namespace uroce::capture {

// What a capture has held so far.
struct Census {
  uint64_t records = 0;
  uint64_t roce = 0;         // RoCE v2 frames handed out.
  uint64_t snapped = 0;      // Those of them that the snap length cut.
  uint64_t without_bth = 0;  // Left out: the snap length cut even the BTH.
  uint64_t seen_twice = 0;   // Left out: frames that were captured twice.
  uint64_t dropped = 0;      // Marked as having never reached their receiver.
  uint64_t pauses = 0;
  uint64_t roce_v1 = 0;
  uint64_t infiniband = 0;
  uint64_t iwarp = 0;
  uint64_t unknown_link = 0;  // Records of a link type that we can't decode,
  int unknown_link_type = 0;  // and the last such type.

  // Frames that may bear on the verdict, but that could not be decoded.
  uint64_t undecoded() const { return without_bth + roce_v1 + infiniband + unknown_link; }
};

// Streams the RoCE v2 and pause frames of a pcap or pcapng file, plain or gzipped, in bounded
// memory. Every message is a whole sentence for the user, and errors name the file.
class Reader {
 public:
  // The path "-" is standard input.
  static absl::StatusOr<std::unique_ptr<Reader>> Open(const std::string& path);
  ~Reader();

  // Also hands out the frames that a fault dropped, which are otherwise left out.
  void IncludeDropped();

  // The next frame, or null at the end of what can be read.
  const Frame* Next();

  // The path, or "standard input".
  const std::string& name() const;
  const Census& census() const;
  // How much of the file has been read, from 0 to 1, or less than 0 for a pipe.
  double FractionRead() const;

  // At the end: an error with the cause, if the file held no RoCE v2 to judge.
  absl::Status Verdict() const;
  // At the end: how far the file could be read.
  Extent extent() const;
  // At the end: what limits the judgement, such as a last record cut off or a short snap length.
  std::vector<std::string> Warnings() const;

 private:
  struct State;
  explicit Reader(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace uroce::capture
