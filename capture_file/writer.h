#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "pmd/ipc/os/output_file.h"
#include "roce/wire/bytes.h"

namespace uroce::capture_file {

// Only pcapng can hold marks.
enum class Format : bool { kPcap, kPcapng };

// kPcapng for a name that ends in .pcapng.
Format FormatNamedBy(std::string_view path);

// Writes Ethernet frames with times in nanoseconds. After an error the file ends at a whole frame,
// and takes no more.
class Writer {
 public:
  // Reserves the file, or standard output for "-". What the file held before stays until the first
  // Flush(), and for good if none comes.
  Writer(std::string path, Format format, pmd::Readers readers = pmd::Readers::kAsUmask);

  // A mark becomes the frame's comment. This flushes now and then.
  void Add(std::chrono::nanoseconds time, roce::Bytes frame, std::string_view mark = {}) {
    AddPart(time, frame, frame.size(), mark);
  }
  // The same for the start of a frame that had `wire_bytes`.
  void AddPart(std::chrono::nanoseconds time, roce::Bytes frame, size_t wire_bytes,
               std::string_view mark = {});
  // Returns status().
  absl::Status Flush();
  // Writes a pcap file again as pcapng, and puts that in its place. After an error the file is as
  // it was.
  void ConvertToPcapng();
  // The same for a file that holds only the frames that were added since the last such call.
  void KeepLatestPart();

  // The first error.
  const absl::Status& status() const { return status_; }
  const pmd::Descriptor& file() const { return file_; }

 private:
  void AddBlock(uint32_t type, std::initializer_list<roce::Bytes> parts);
  void Replace(Format format, void (Writer::*fill)(Writer& other));
  void CopyFramesTo(Writer& other);
  void CopyLatestPartTo(Writer& other);
  void Fail(const char* action, const std::string& cause);

  std::string path_;
  Format format_;
  pmd::Readers readers_;
  pmd::Descriptor file_;
  std::string unwritten_;
  off_t written_bytes_ = 0;
  off_t latest_part_ = 0;
  absl::Status status_;
};

// Cuts off the part of a frame with which the file of a killed Writer may end, and which readers
// take for damage. It leaves alone a file that somebody else has reserved since.
void CutTornFrame(const std::string& path);

}  // namespace uroce::capture_file
