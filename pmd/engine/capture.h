#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "capture_file/writer.h"

namespace uroce::pmd {

// The engine's capture, which only its owner can read. The forwarding thread copies frames into a
// bounded buffer, and a thread of the capture's own writes them out. What the file held before
// stays until the first frame, or until Start().
class Capture {
 public:
  // The file is pcapng if it `takes_marks` or is named so, and otherwise pcap. Frames to a QP
  // are cut at `snap_length`. Those of the connection manager are all header, and stay whole.
  // With `last`, the file is pcapng and keeps from that many of the latest frames to twice as many.
  static absl::StatusOr<std::unique_ptr<Capture>> Open(const std::string& path, bool takes_marks,
                                                       size_t snap_length = SIZE_MAX,
                                                       std::optional<uint32_t> last = {});
  // Writes out what is left.
  ~Capture();

  // A mark becomes the frame's comment. While the buffer is full this waits, and loses nothing.
  void Record(roce::Bytes frame, std::string_view mark = {});
  // Gives up what the file held before, even if no frame comes.
  void Start();
  // Has a pcap file converted to pcapng, while recording goes on. An error changes nothing.
  absl::Status PrepareForMarks();
  // Waits until the file has all of the above. After an error the file takes no more frames.
  absl::Status Flush();

 private:
  // What the thread is to do next.
  struct Batch {
    std::vector<uint8_t> frames;
    bool start = false;
    bool convert = false;

    bool empty() const { return frames.empty() && !start && !convert; }
  };

  Capture(std::string path, capture_file::Format format);
  void WriteUntilClosed();
  absl::Status Write(const Batch& batch);

  const std::string path_;
  size_t snap_length_ = SIZE_MAX;
  std::optional<uint32_t> last_;
  // Only the thread uses these two once that runs.
  capture_file::Writer writer_;
  uint64_t frames_written_ = 0;
  // The file, for as long as it is pcap and could be converted.
  Descriptor convertible_;

  std::mutex mutex_;  // Guards what follows.
  std::condition_variable changed_;
  Batch next_;
  bool writing_ = false;
  bool awaited_ = false;  // The forwarding thread waits for `next_`.
  bool closing_ = false;
  absl::Status status_;

  std::thread thread_;
};

}  // namespace uroce::pmd
