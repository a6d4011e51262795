#include "tools/capture/records.h"

#include <pcap/pcap.h>

#include <algorithm>
#include <string_view>

#include "capture_file/marks.h"

namespace uroce::capture {
namespace {

using roce::Bytes;
using roce::LoadRaw;

constexpr char kCutOff[] = "the last record is cut off";
constexpr int64_t kNsPerSecond = 1'000'000'000;

class PcapRecords final : public Records {
 public:
  explicit PcapRecords(pcap_t* pcap) : pcap_(pcap), link_type_(pcap_datalink(pcap)) {}
  ~PcapRecords() override { pcap_close(pcap_); }

  bool Next(Record& record) override {
    pcap_pkthdr* header = nullptr;
    const uint8_t* data = nullptr;
    const int result = pcap_next_ex(pcap_, &header, &data);
    if (result == PCAP_ERROR_BREAK) return false;
    if (result != 1) {
      if (std::feof(pcap_file(pcap_)) != 0) return Stop(kCutOff);
      return Stop(std::string("a record is damaged (") + pcap_geterr(pcap_) + ")");
    }
    record.bytes = {data, header->caplen};
    record.wire_bytes = header->len;
    record.time_ns = static_cast<uint32_t>(header->ts.tv_sec) * kNsPerSecond + header->ts.tv_usec;
    record.link_type = link_type_;
    return true;
  }

 private:
  pcap_t* pcap_;
  int link_type_;
};

// libpcap gives up on a pcapng file at the first interface whose link type or snap length differs,
// which a stream reveals too late to start again, and it doesn't say which interface saw a frame.
class PcapngRecords final : public Records {
 public:
  static constexpr uint32_t kSectionHeader = 0x0A0D0D0A;

  explicit PcapngRecords(Input& input) : input_(input) {}

  bool Next(Record& record) override {
    for (;;) {
      const Bytes start = input_.Peek(kFramingBytes);
      if (start.size() < kFramingBytes) return !start.empty() && Stop(kCutOff);
      const uint32_t type = Get32(start, 0);
      if (type == kSectionHeader && !StartSection(start)) return Stop("a section is damaged");
      const uint32_t length = Get32(start, 4);
      if (length < kFramingBytes || length % 4 != 0) return Stop("a block's length is damaged");
      if (type == kInterface || type == kOldPacket || type == kSimplePacket || type == kPacket) {
        if (length > Input::kMaxPeekBytes) return Stop("a block is longer than the limit of 1 MiB");
        const Bytes block = input_.Peek(length);
        if (block.size() < length) return Stop(kCutOff);
        if (Get32(block, length - 4) != length) return Stop("a block's two lengths differ");
        input_.Consume(length);
        const Bytes body = block.subspan(8, length - kFramingBytes);
        if (type != kInterface)
          return ReadPacket(type, body, record) || Stop("a record is damaged");
        if (!AddInterface(body)) return Stop("an interface is damaged, or there are over 65536");
      } else if (!input_.Skip(length)) {
        return Stop(kCutOff);
      } else if (type == kJournal || type == kCustom || type == kPrivateCustom) {
        record = {};
        return true;
      }
    }
  }

 private:
  enum BlockType : uint32_t {
    kInterface = 1,
    kOldPacket = 2,
    kSimplePacket = 3,
    kPacket = 6,
    kJournal = 9,
    kCustom = 0xBAD,
    kPrivateCustom = 0x40000BAD,
  };
  static constexpr uint32_t kFramingBytes = 12;  // The type, and the length at each end.
  static constexpr size_t kMaxInterfaces = 65536;

  struct Interface {
    int link_type = 0;
    uint32_t snap_bytes = 0;
    uint8_t resolution = 6;  // Ticks are 10^-n seconds, or 2^-n if the top bit is set.
    uint64_t offset_seconds = 0;

    int64_t Nanoseconds(uint64_t ticks) const {
      __uint128_t ns = ticks;
      if (resolution >= 0x80) {
        ns = (ns * kNsPerSecond) >> (resolution - 0x80);
      } else {
        for (int digits = resolution; digits < 9; ++digits) ns *= 10;
        for (int digits = resolution; digits > 9; --digits) ns /= 10;
      }
      // The mask keeps differences between damaged stamps from overflowing.
      return static_cast<int64_t>((ns + offset_seconds * kNsPerSecond) & (INT64_MAX >> 1));
    }
  };

  uint16_t Get16(Bytes bytes, size_t at) const {
    return big_endian_ ? roce::Load16(&bytes[at]) : LoadRaw<uint16_t>(&bytes[at]);
  }
  uint32_t Get32(Bytes bytes, size_t at) const {
    return big_endian_ ? roce::Load32(&bytes[at]) : LoadRaw<uint32_t>(&bytes[at]);
  }
  uint64_t Get64(Bytes bytes, size_t at) const {
    return big_endian_ ? roce::Load64(&bytes[at]) : LoadRaw<uint64_t>(&bytes[at]);
  }

  bool StartSection(Bytes start) {
    constexpr uint32_t kByteOrderMagic = 0x1A2B3C4D;
    interfaces_.clear();
    big_endian_ = roce::Load32(&start[8]) == kByteOrderMagic;
    return Get32(start, 8) == kByteOrderMagic;
  }

  // Calls `take(code, value)` for each option from `at` on. Returns false if one is cut off.
  template <typename Take>
  bool ReadOptions(Bytes body, size_t at, Take take) const {
    while (at + 4 <= body.size()) {
      const size_t length = Get16(body, at + 2);
      if (length > body.size() - at - 4) return false;
      take(Get16(body, at), body.subspan(at + 4, length));
      at += 4 + Padded(length);
    }
    return true;
  }
  static size_t Padded(size_t bytes) { return (bytes + 3) & ~size_t{3}; }

  Mark MarkAmong(Bytes body, size_t options_at) const {
    constexpr uint16_t kCommentOption = 1;
    Mark mark = Mark::kNone;
    ReadOptions(body, options_at, [&mark](uint16_t code, Bytes value) {
      if (code != kCommentOption) return;
      const std::string_view text(reinterpret_cast<const char*>(value.data()), value.size());
      if (text.starts_with(capture_file::kDuplicatedMark)) mark = Mark::kCopied;
      if (text.starts_with(capture_file::kReorderedMark)) mark = Mark::kHeldBack;
      if (text.starts_with(capture_file::kDroppedMark) ||
          text.starts_with(capture_file::kCorruptedMark)) {
        mark = Mark::kDropped;
      }
    });
    return mark;
  }

  bool AddInterface(Bytes body) {
    constexpr uint16_t kResolutionOption = 9;
    constexpr uint16_t kOffsetOption = 14;
    if (body.size() < 8 || interfaces_.size() == kMaxInterfaces) return false;
    Interface interface = {.link_type = Get16(body, 0), .snap_bytes = Get32(body, 4)};
    const bool sound = ReadOptions(body, 8, [&](uint16_t code, Bytes value) {
      if (code == kResolutionOption && value.size() == 1) interface.resolution = value[0];
      if (code == kOffsetOption && value.size() == 8) interface.offset_seconds = Get64(value, 0);
    });
    if (!sound) return false;
    interfaces_.push_back(interface);
    return true;
  }

  // A simple packet has no stamp, and keeps that of the record before it.
  bool ReadPacket(uint32_t type, Bytes body, Record& record) const {
    const bool simple = type == kSimplePacket;
    const size_t header_bytes = simple ? 4 : 20;
    if (body.size() < header_bytes) return false;
    record.interface = simple ? 0 : type == kOldPacket ? Get16(body, 0) : Get32(body, 0);
    if (record.interface >= interfaces_.size()) return false;
    const Interface& interface = interfaces_[record.interface];
    record.link_type = interface.link_type;
    record.wire_bytes = Get32(body, header_bytes - 4);
    uint32_t captured = simple ? record.wire_bytes : Get32(body, 12);
    if (!simple) {
      record.time_ns = interface.Nanoseconds(uint64_t{Get32(body, 4)} << 32 | Get32(body, 8));
    } else if (interface.snap_bytes != 0) {
      captured = std::min(captured, interface.snap_bytes);
    }
    if (captured > body.size() - header_bytes) return false;
    record.bytes = body.subspan(header_bytes, captured);
    record.mark = simple ? Mark::kNone : MarkAmong(body, header_bytes + Padded(captured));
    return true;
  }

  Input& input_;
  bool big_endian_ = false;
  std::vector<Interface> interfaces_;
};

// What to do about a file that starts with `magic` and that libpcap refuses.
std::string Advice(std::string_view magic) {
  constexpr std::pair<std::string_view, std::string_view> kArchives[] = {
      {"\x28\xB5\x2F\xFD", "zstd"}, {"\xFD\x37\x7A\x58", "xz"},
      {"\x04\x22\x4D\x18", "lz4"},  {"BZh", "bzip2"},
      {"PK\x03\x04", "zip"},
  };
  for (const std::string_view pcap :
       {"\xD4\xC3\xB2\xA1", "\x4D\x3C\xB2\xA1", "\xA1\xB2\xC3\xD4", "\xA1\xB2\x3C\x4D"}) {
    if (magic == pcap) return "it starts as a pcap file, but its header is cut off or damaged";
  }
  for (const auto& [prefix, name] : kArchives) {
    if (magic.starts_with(prefix)) return "unpack this " + std::string(name) + " file first";
  }
  return "`editcap -F pcapng` converts other capture formats";
}

}  // namespace

absl::StatusOr<std::unique_ptr<Records>> Records::Open(Input& input) {
  const Bytes start = input.Peek(4);
  if (!input.problem().empty()) return absl::DataLossError("cannot be read: " + input.problem());
  if (start.empty()) return absl::InvalidArgumentError("is empty: capture some traffic first");
  if (start.size() == 4 && LoadRaw<uint32_t>(start.data()) == PcapngRecords::kSectionHeader) {
    return std::make_unique<PcapngRecords>(input);
  }
  const std::string magic(start.begin(), start.end());
  FILE* stream = input.OpenStream();
  if (stream == nullptr) return absl::ResourceExhaustedError("cannot be read: no memory");
  char error[PCAP_ERRBUF_SIZE] = "";
  pcap_t* pcap =
      pcap_fopen_offline_with_tstamp_precision(stream, PCAP_TSTAMP_PRECISION_NANO, error);
  if (pcap != nullptr) return std::make_unique<PcapRecords>(pcap);
  std::fclose(stream);
  return absl::InvalidArgumentError(std::string("is not a pcap or pcapng capture (") + error +
                                    "): " + Advice(magic));
}

}  // namespace uroce::capture
