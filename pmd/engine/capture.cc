#include "pmd/engine/capture.h"

#include <fcntl.h>
#include <pcap/pcap.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cstring>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/os/descriptor.h"
#include "pmd/ipc/os/other_users.h"
#include "pmd/ipc/rings/ring.h"

namespace uroce::pmd {
namespace {

constexpr int kSnapLength = 65535;
constexpr size_t kFlushEveryBytes = 256 * 1024;

using Pcap = std::unique_ptr<pcap_t, decltype(&pcap_close)>;

// The parts of pcapng, all in this machine's byte order.
enum BlockType : uint32_t { kSectionBlock = 0x0A0D0D0A, kInterfaceBlock = 1, kPacketBlock = 6 };
struct OptionHeader {
  enum Code : uint16_t { kEnd = 0, kComment = 1, kTimeResolution = 9 };
  Code code = kEnd;
  uint16_t bytes = 0;
};
struct SectionHeader {
  uint32_t byte_order = 0x1A2B3C4D;
  uint16_t major_version = 1;
  uint16_t minor_version = 0;
  int64_t unknown_length = -1;
};
struct InterfaceHeader {
  uint16_t link_type = DLT_EN10MB;
  uint16_t reserved = 0;
  uint32_t snap_length = kSnapLength;
  OptionHeader resolution{OptionHeader::kTimeResolution, 1};
  std::array<uint8_t, 4> decimal_places{9};
  OptionHeader end;
};
struct PacketHeader {
  uint32_t interface;
  uint32_t time_high;
  uint32_t time_low;
  uint32_t captured_bytes;
  uint32_t wire_bytes;
};

absl::Status Failure(const char* action, const std::string& path) {
  return absl::UnavailableError(
      absl::StrCat("cannot ", action, " the capture '", path, "': ", std::strerror(errno)));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Capture>> Capture::Open(const std::string& path, bool takes_marks) {
  auto capture = std::make_unique<Capture>(path);
  // Non-blocking only while opening, so that a FIFO without a reader is an error and not a hang.
  const int fd = CreatePrivateFile(path, O_NONBLOCK);
  if (absl::Status status = capture->Start(fd, takes_marks); !status.ok()) return status;
  return capture;
}

absl::Status Capture::Start(int fd, bool takes_marks) {
  Descriptor file(fd);
  stream_ = file.valid() && fcntl(fd, F_SETFL, 0) == 0 ? fdopen(fd, "w") : nullptr;
  if (stream_ == nullptr) return Failure("create", path_);
  file.Release();
  // Tells the runs of a killed engine that the file is no longer theirs to mend.
  flock(fd, LOCK_SH | LOCK_NB);
  if (takes_marks) {
    WriteBlock(kSectionBlock, {BodyBytes(SectionHeader())});
    WriteBlock(kInterfaceBlock, {BodyBytes(InterfaceHeader())});
  } else {
    const Pcap format(
        pcap_open_dead_with_tstamp_precision(DLT_EN10MB, kSnapLength, PCAP_TSTAMP_PRECISION_NANO),
        pcap_close);
    dumper_ = pcap_dump_fopen(format.get(), stream_);
    if (dumper_ == nullptr) {
      stream_ = nullptr;  // libpcap has closed it.
      return Failure("write", path_);
    }
  }
  unflushed_bytes_ = sizeof(pcap_file_header);
  return Flush();
}

Capture::~Capture() {
  if (Flush().ok() && stream_ != nullptr) std::fclose(stream_);
}

void Capture::Record(roce::Bytes frame, std::string_view mark) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  Write(now, frame, mark);
}

void Capture::Write(const timespec& time, roce::Bytes frame, std::string_view mark) {
  if (stream_ == nullptr) return;
  const auto size = static_cast<uint32_t>(frame.size());
  if (dumper_ != nullptr) {
    const pcap_pkthdr header{{time.tv_sec, time.tv_nsec}, size, size};
    pcap_dump(reinterpret_cast<u_char*>(dumper_), &header, frame.data());
  } else {
    const uint64_t ns = time.tv_sec * uint64_t{std::nano::den} + time.tv_nsec;
    const PacketHeader header{0, static_cast<uint32_t>(ns >> 32), static_cast<uint32_t>(ns), size,
                              size};
    const OptionHeader comment{OptionHeader::kComment, static_cast<uint16_t>(mark.size())};
    const roce::Bytes text(reinterpret_cast<const uint8_t*>(mark.data()), mark.size());
    mark.empty() ? WriteBlock(kPacketBlock, {BodyBytes(header), frame})
                 : WriteBlock(kPacketBlock, {BodyBytes(header), frame, BodyBytes(comment), text,
                                             BodyBytes(OptionHeader())});
  }
  unflushed_bytes_ += size;
  if (unflushed_bytes_ >= kFlushEveryBytes || ferror(stream_) != 0) Flush().IgnoreError();
}

// Each part is padded to four bytes.
void Capture::WriteBlock(uint32_t type, std::initializer_list<roce::Bytes> parts) {
  const auto padding = [](roce::Bytes part) { return -part.size() % 4; };
  uint32_t length = 3 * sizeof length;
  for (const roce::Bytes part : parts) length += static_cast<uint32_t>(part.size() + padding(part));
  const uint32_t zero = 0;
  std::fwrite(&type, sizeof type, 1, stream_);
  std::fwrite(&length, sizeof length, 1, stream_);
  for (const roce::Bytes part : parts) {
    std::fwrite(part.data(), 1, part.size(), stream_);
    std::fwrite(&zero, 1, padding(part), stream_);
  }
  std::fwrite(&length, sizeof length, 1, stream_);
}

absl::Status Capture::Flush() {
  if (stream_ == nullptr || std::exchange(unflushed_bytes_, 0) == 0) return status_;
  if (ferror(stream_) == 0 && std::fflush(stream_) == 0) {
    flushed_bytes_ = ftello(stream_);
    return status_;
  }
  status_ = Failure("write", path_);
  const Descriptor file(dup(fileno(stream_)));
  std::fclose(std::exchange(stream_, nullptr));
  // This fails for a pipe or a device, which have no torn record to cut off.
  [[maybe_unused]] const int cut = ftruncate(file.get(), flushed_bytes_);
  return status_;
}

absl::Status Capture::PrepareForMarks() {
  // A capture that has failed, or that nobody can find by its name, has no reader to mislead.
  struct stat ours {};
  struct stat named {};
  if (dumper_ == nullptr || !Flush().ok() || fstat(fileno(stream_), &ours) != 0 ||
      !S_ISREG(ours.st_mode) || ours.st_nlink == 0) {
    return absl::OkStatus();
  }
  if (stat(path_.c_str(), &named) != 0 || named.st_ino != ours.st_ino) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the capture '", path_, "' has moved, so it cannot be rewritten as pcapng: move it back"));
  }
  std::string scratch = path_ + ".XXXXXX";
  Capture rewritten(path_);
  const int fd = mkostemp(scratch.data(), O_CLOEXEC);
  if (fd < 0) return Failure("rewrite as pcapng", path_);
  absl::Status status = rewritten.Start(fd, true);
  if (status.ok()) status = CopyFramesTo(rewritten);
  if (status.ok() && std::rename(scratch.c_str(), path_.c_str()) != 0) {
    status = Failure("replace", path_);
  }
  if (!status.ok()) {
    unlink(scratch.c_str());
    return status;
  }
  std::swap(stream_, rewritten.stream_);
  dumper_ = nullptr;
  flushed_bytes_ = rewritten.flushed_bytes_;
  return status;
}

absl::Status Capture::CopyFramesTo(Capture& other) const {
  char error[PCAP_ERRBUF_SIZE] = "";
  const Pcap file(
      pcap_open_offline_with_tstamp_precision(path_.c_str(), PCAP_TSTAMP_PRECISION_NANO, error),
      pcap_close);
  pcap_pkthdr* header = nullptr;
  const uint8_t* data = nullptr;
  int result = 0;
  while (file != nullptr && (result = pcap_next_ex(file.get(), &header, &data)) == 1) {
    other.Write({header->ts.tv_sec, header->ts.tv_usec}, {data, header->caplen}, {});
  }
  if (result == PCAP_ERROR_BREAK) return other.Flush();
  return absl::DataLossError(absl::StrCat("cannot read the capture '", path_, "' back: ",
                                          file != nullptr ? pcap_geterr(file.get()) : error));
}

}  // namespace uroce::pmd
