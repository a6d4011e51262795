#include "pmd/engine/capture.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/os/shortage.h"
#include "roce/wire/packet.h"

namespace uroce::pmd {
namespace {

using capture_file::Format;

// One batch fills while another is written.
constexpr size_t kMaxBatchBytes = 4 << 20;
// The thread lets this much gather, or waits this long, so that it is not woken for each frame.
constexpr size_t kGatherBytes = 256 << 10;
constexpr std::chrono::milliseconds kGatherTime(5);

// In a batch, the frame and then its mark follow this.
struct FrameHeader {
  std::chrono::nanoseconds time;
  size_t frame_bytes;
  size_t wire_bytes;
  size_t mark_bytes;
};

bool IsManagement(roce::Bytes frame) {
  roce::Packet packet = roce::kBlankPacket;
  return roce::ParseFrame(frame, packet) == roce::ParseResult::kOk &&
         packet.destination_qp == roce::kManagementQp;
}

// A file is rewritten as a draft beside it.
absl::Status CheckCanRewrite(const std::string& path, const char* purpose) {
  if (access(path.substr(0, path.rfind('/') + 1).c_str(), W_OK) == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("cannot rewrite the capture '", path, "' ",
                                                    purpose, " in its folder: ", ErrorText(errno)));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Capture>> Capture::Open(const std::string& path, bool takes_marks,
                                                       size_t snap_length,
                                                       std::optional<uint32_t> last) {
  const Format format = takes_marks || last ? Format::kPcapng : capture_file::FormatNamedBy(path);
  std::unique_ptr<Capture> capture(new Capture(path, format));
  capture->snap_length_ = snap_length;
  capture_file::Writer& writer = capture->writer_;
  struct stat file {};
  // With nothing to lose, find out now whether the disk is full.
  if (fstat(writer.file().get(), &file) == 0 && file.st_size == 0) writer.Flush().IgnoreError();
  if (!writer.status().ok()) return writer.status();
  // A device keeps nothing, and must not be replaced.
  if (last && S_ISREG(file.st_mode)) {
    if (absl::Status status = CheckCanRewrite(path, "for --pcap-last"); !status.ok()) return status;
    capture->last_ = last;
  }
  if (format == Format::kPcap && S_ISREG(file.st_mode)) {
    capture->convertible_ = Descriptor(fcntl(writer.file().get(), F_DUPFD_CLOEXEC, 0));
    if (!capture->convertible_.valid()) return absl::ResourceExhaustedError(ErrorText(errno));
  }
  try {
    capture->thread_ = std::thread(&Capture::WriteUntilClosed, capture.get());
  } catch (const std::system_error&) {
    return absl::ResourceExhaustedError("cannot start the capture's thread: " + FindShortage());
  }
  return capture;
}

Capture::Capture(std::string path, Format format)
    : path_(std::move(path)), writer_(path_, format, Readers::kOnlyOwner) {}

Capture::~Capture() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void Capture::Record(roce::Bytes frame, std::string_view mark) {
  const size_t wire_bytes = frame.size();
  if (wire_bytes > snap_length_ && !IsManagement(frame)) frame = frame.first(snap_length_);
  const FrameHeader header{std::chrono::system_clock::now().time_since_epoch(), frame.size(),
                           wire_bytes, mark.size()};
  const size_t bytes = sizeof header + frame.size() + mark.size();
  std::unique_lock lock(mutex_);
  std::vector<uint8_t>& frames = next_.frames;
  changed_.wait(lock, [&] { return frames.size() + bytes <= kMaxBatchBytes; });
  const size_t before = frames.size();
  const auto* raw = reinterpret_cast<const uint8_t*>(&header);
  frames.insert(frames.end(), raw, raw + sizeof header);
  frames.insert(frames.end(), frame.begin(), frame.end());
  frames.insert(frames.end(), mark.begin(), mark.end());
  lock.unlock();
  if (before == 0 || (before < kGatherBytes && before + bytes >= kGatherBytes)) {
    changed_.notify_all();
  }
}

void Capture::Start() {
  const std::lock_guard lock(mutex_);
  next_.start = true;
  changed_.notify_all();
}

absl::Status Capture::PrepareForMarks() {
  struct stat ours {};
  struct stat named {};
  // A file that has been deleted has no reader to mislead.
  if (fstat(convertible_.get(), &ours) != 0 || ours.st_nlink == 0) return absl::OkStatus();
  if (stat(path_.c_str(), &named) != 0 || named.st_ino != ours.st_ino) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the capture '", path_, "' has moved, so it cannot be rewritten as pcapng: move it back"));
  }
  if (absl::Status status = CheckCanRewrite(path_, "as pcapng"); !status.ok()) return status;
  convertible_.Close();
  const std::lock_guard lock(mutex_);
  next_.convert = true;
  changed_.notify_all();
  return absl::OkStatus();
}

absl::Status Capture::Flush() {
  std::unique_lock lock(mutex_);
  awaited_ = true;
  changed_.notify_all();
  changed_.wait(lock, [this] { return next_.empty() && !writing_; });
  awaited_ = false;
  return status_;
}

void Capture::WriteUntilClosed() {
  pthread_setname_np(pthread_self(), "uroce-capture");
  Batch batch;
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [this] { return closing_ || !next_.empty(); });
    if (next_.empty()) return;
    changed_.wait_for(lock, kGatherTime, [this] {
      return closing_ || awaited_ || next_.frames.size() >= kGatherBytes;
    });
    std::swap(batch, next_);
    writing_ = true;
    changed_.notify_all();
    lock.unlock();
    const absl::Status status = Write(batch);
    batch.frames.clear();
    batch.start = batch.convert = false;
    lock.lock();
    status_ = status;
    writing_ = false;
    changed_.notify_all();
  }
}

absl::Status Capture::Write(const Batch& batch) {
  // Frames have no marks until this has been asked for, so it may come before them all.
  if (batch.convert) writer_.ConvertToPcapng();
  for (roce::Bytes rest = batch.frames; !rest.empty();) {
    const auto header = roce::LoadRaw<FrameHeader>(rest.data());
    const roce::Bytes frame = rest.subspan(sizeof header, header.frame_bytes);
    const auto* mark = reinterpret_cast<const char*>(frame.data() + frame.size());
    writer_.AddPart(header.time, frame, header.wire_bytes, {mark, header.mark_bytes});
    if (last_ && ++frames_written_ % *last_ == 0) writer_.KeepLatestPart();
    rest = rest.subspan(sizeof header + header.frame_bytes + header.mark_bytes);
  }
  return writer_.Flush();
}

}  // namespace uroce::pmd
