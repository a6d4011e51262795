#include "capture_file/writer.h"

#include <fcntl.h>
#include <pcap/pcap.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <memory>
#include <optional>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/os/shortage.h"

namespace uroce::capture_file {
namespace {

constexpr std::string_view kStandardOutput = "-";
constexpr uint32_t kSnapLength = 65535;
constexpr size_t kFlushEveryBytes = 256 * 1024;

// Both formats are written in this machine's byte order.
constexpr uint32_t kNanosecondPcap = 0xA1B23C4D;
struct PcapRecord {
  uint32_t seconds;
  uint32_t nanoseconds;
  uint32_t captured_bytes;
  uint32_t wire_bytes;
};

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

// How a format delimits its records.
struct Framing {
  uint32_t magic;
  off_t first_record;
  off_t length_at;
  off_t uncounted_bytes;
};
constexpr Framing kFramings[] = {{kNanosecondPcap, sizeof(pcap_file_header),
                                  offsetof(PcapRecord, captured_bytes), sizeof(PcapRecord)},
                                 {kSectionBlock, 0, sizeof(BlockType), 0}};

template <typename T>
roce::Bytes BytesOf(const T& value) {
  return {reinterpret_cast<const uint8_t*>(&value), sizeof value};
}

void Append(std::string& buffer, roce::Bytes bytes) {
  buffer.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

std::string PathOf(const pmd::Descriptor& file) {
  return absl::StrCat("/proc/self/fd/", file.get());
}

std::optional<uint32_t> WordAt(int fd, off_t offset) {
  uint32_t word = 0;
  if (pread(fd, &word, sizeof word, offset) != sizeof word) return std::nullopt;
  return word;
}

off_t EndOfWholeRecords(int fd, off_t size, const Framing& framing) {
  off_t end = framing.first_record;
  while (const std::optional<uint32_t> length = WordAt(fd, end + framing.length_at)) {
    const off_t next = end + framing.uncounted_bytes + *length;
    if (*length == 0) return size;  // No Writer wrote this.
    if (next > size) break;
    end = next;
  }
  return end;
}

}  // namespace

Format FormatNamedBy(std::string_view path) {
  return path.ends_with(".pcapng") ? Format::kPcapng : Format::kPcap;
}

Writer::Writer(std::string path, Format format, pmd::Readers readers)
    : path_(std::move(path)),
      format_(format),
      readers_(readers),
      file_(path_ == kStandardOutput ? pmd::Descriptor(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0))
                                     : pmd::ReserveOutput(path_, readers)) {
  if (!file_.valid()) Fail("write", pmd::OutputErrorText(errno));
  if (format_ == Format::kPcapng) {
    AddBlock(kSectionBlock, {BytesOf(SectionHeader())});
    AddBlock(kInterfaceBlock, {BytesOf(InterfaceHeader())});
  } else {
    Append(unwritten_,
           BytesOf(pcap_file_header{kNanosecondPcap, PCAP_VERSION_MAJOR, PCAP_VERSION_MINOR, 0, 0,
                                    kSnapLength, DLT_EN10MB}));
  }
}

void Writer::AddPart(std::chrono::nanoseconds time, roce::Bytes frame, size_t wire_bytes,
                     std::string_view mark) {
  if (!status_.ok()) return;
  const uint64_t ns = time.count();
  const auto size = static_cast<uint32_t>(frame.size());
  const auto whole = static_cast<uint32_t>(wire_bytes);
  if (format_ == Format::kPcap) {
    Append(unwritten_,
           BytesOf(PcapRecord{static_cast<uint32_t>(ns / std::nano::den),
                              static_cast<uint32_t>(ns % std::nano::den), size, whole}));
    Append(unwritten_, frame);
  } else {
    const PacketHeader header{0, static_cast<uint32_t>(ns >> 32), static_cast<uint32_t>(ns), size,
                              whole};
    const OptionHeader comment{OptionHeader::kComment, static_cast<uint16_t>(mark.size())};
    const roce::Bytes text(reinterpret_cast<const uint8_t*>(mark.data()), mark.size());
    mark.empty() ? AddBlock(kPacketBlock, {BytesOf(header), frame})
                 : AddBlock(kPacketBlock, {BytesOf(header), frame, BytesOf(comment), text,
                                           BytesOf(OptionHeader())});
  }
  if (unwritten_.size() >= kFlushEveryBytes) Flush().IgnoreError();
}

// Each part is padded to four bytes.
void Writer::AddBlock(uint32_t type, std::initializer_list<roce::Bytes> parts) {
  const auto padding = [](roce::Bytes part) { return -part.size() % 4; };
  uint32_t length = 3 * sizeof length;
  for (const roce::Bytes part : parts) length += static_cast<uint32_t>(part.size() + padding(part));
  Append(unwritten_, BytesOf(std::array{type, length}));
  for (const roce::Bytes part : parts) {
    Append(unwritten_, part);
    unwritten_.append(padding(part), '\0');
  }
  Append(unwritten_, BytesOf(length));
}

absl::Status Writer::Flush() {
  if (!status_.ok()) return status_;
  // What precedes us on standard output is not ours to remove.
  const bool ours = path_ != kStandardOutput;
  const bool ready = written_bytes_ > 0 || !ours || pmd::EmptyOutput(file_, readers_);
  if (ready && pmd::WriteAll(file_, unwritten_)) {
    written_bytes_ += std::ssize(unwritten_);
  } else {
    Fail("write", pmd::ErrorText(errno));
    // This fails for a pipe or a device, which have no torn frame to cut off.
    [[maybe_unused]] const bool cut = ours && ftruncate(file_.get(), written_bytes_) == 0;
  }
  unwritten_.clear();
  return status_;
}

void Writer::ConvertToPcapng() {
  if (format_ == Format::kPcap && Flush().ok()) Replace(Format::kPcapng, &Writer::CopyFramesTo);
}

void Writer::KeepLatestPart() {
  if (Flush().ok() && latest_part_ != 0) Replace(format_, &Writer::CopyLatestPartTo);
  latest_part_ = written_bytes_;
}

void Writer::Replace(Format format, void (Writer::*fill)(Writer& other)) {
  std::string draft = path_ + ".XXXXXX";
  if (!pmd::Descriptor(mkostemp(draft.data(), O_CLOEXEC)).valid()) {
    return Fail("rewrite", pmd::ErrorText(errno));
  }
  Writer next(draft, format, readers_);
  next.path_ = path_;
  (this->*fill)(next);
  status_.Update(next.Flush());
  if (status_.ok() && std::rename(draft.c_str(), path_.c_str()) == 0) {
    *this = std::move(next);
  } else {
    Fail("replace", pmd::ErrorText(errno));
    unlink(draft.c_str());
  }
}

void Writer::CopyLatestPartTo(Writer& other) {
  // Our own descriptor is only for writing.
  const pmd::Descriptor file(open(PathOf(file_).c_str(), O_RDONLY | O_CLOEXEC));
  std::string block(kFlushEveryBytes, '\0');
  for (off_t at = latest_part_; at < written_bytes_ && other.status_.ok();) {
    const ssize_t size = pread(file.get(), block.data(), block.size(), at);
    if (size <= 0) return Fail("read back", size == 0 ? "it has shrunk" : pmd::ErrorText(errno));
    other.unwritten_.append(block, 0, size);
    other.Flush().IgnoreError();
    at += size;
  }
}

void Writer::CopyFramesTo(Writer& other) {
  char error[PCAP_ERRBUF_SIZE] = "";
  const std::unique_ptr<pcap_t, decltype(&pcap_close)> frames(
      pcap_open_offline_with_tstamp_precision(PathOf(file_).c_str(), PCAP_TSTAMP_PRECISION_NANO,
                                              error),
      pcap_close);
  if (frames == nullptr) return Fail("read back", error);
  pcap_pkthdr* header = nullptr;
  const uint8_t* data = nullptr;
  int result = 0;
  while ((result = pcap_next_ex(frames.get(), &header, &data)) == 1) {
    other.AddPart(
        std::chrono::seconds(header->ts.tv_sec) + std::chrono::nanoseconds(header->ts.tv_usec),
        {data, header->caplen}, header->len);
  }
  if (result != PCAP_ERROR_BREAK) Fail("read back", pcap_geterr(frames.get()));
}

void Writer::Fail(const char* action, const std::string& cause) {
  status_.Update(absl::UnavailableError(absl::StrCat("cannot ", action, " ", path_, ": ", cause)));
}

void CutTornFrame(const std::string& path) {
  struct stat status {};
  // Opening a pipe or a device could disturb it.
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  const pmd::Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 || fstat(file.get(), &status) != 0) return;
  for (const Framing& framing : kFramings) {
    if (WordAt(file.get(), 0) != framing.magic) continue;
    const off_t end = EndOfWholeRecords(file.get(), status.st_size, framing);
    // If this fails, readers still get as far as the torn frame.
    if (end < status.st_size && ftruncate(file.get(), end) != 0) return;
  }
}

}  // namespace uroce::capture_file
