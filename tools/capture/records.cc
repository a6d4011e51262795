#include "tools/capture/records.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "absl/strings/ascii.h"
#include "capture_file/marks.h"

namespace uroce::capture {
namespace {

using roce::Bytes;
using roce::LoadRaw;

constexpr int64_t kNsPerSecond = 1'000'000'000;

// libpcap cannot tell a file that is cut off from one in which a damaged length hides the rest.
class PcapRecords final : public Records {
 public:
  static constexpr size_t kFileHeaderBytes = 24;

  static bool HasMagic(Bytes start) {
    return start.size() >= 4 &&
           (IsMagic(roce::Load32(start.data())) || IsMagic(LoadRaw<uint32_t>(start.data())));
  }

  PcapRecords(Input& input, Bytes header)
      : input_(input),
        big_endian_(IsMagic(roce::Load32(header.data()))),
        ns_per_tick_(Get32(header, 0) == kNanosecondMagic ? 1 : 1000),
        header_bytes_(Get32(header, 0) == kModifiedMagic ? 24 : 16),
        link_type_(static_cast<int>(Get32(header, 20) & 0xFFFF)) {
    input.Consume(kFileHeaderBytes);
  }

  bool Next(Record& record) override {
    // Some link types pad a record, but not by enough to hold another frame.
    constexpr uint64_t kMostPadding = 64;
    constexpr int64_t kLongestPauseNs = kNsPerSecond * 365 * 24 * 3600;
    const Bytes header = input_.Peek(header_bytes_);
    if (header.size() < header_bytes_) return !header.empty() && Stop(kCutOff);
    const uint32_t captured = Get32(header, 8);
    const uint32_t claimed = Get32(header, 12);  // Testbenches may leave it 0.
    const int64_t time_ns = Get32(header, 0) * kNsPerSecond + Get32(header, 4) * ns_per_tick_;
    if (captured == 0 && claimed == 0) return Stop("a record is damaged (it has no length)");
    if (claimed != 0 && captured > claimed + kMostPadding) {
      return Stop("a record is damaged (it is longer than its frame)");
    }
    if (captured > kMaxRecordBytes) {
      return Stop("a record is damaged (it is longer than the limit of 256 KiB)");
    }
    const Bytes whole = input_.Peek(header_bytes_ + captured);
    if (whole.size() < header_bytes_ + captured) {
      const bool sound =
          record.link_type == kNoLinkType || std::abs(time_ns - record.time_ns) < kLongestPauseNs;
      return Stop(sound ? kCutOff : "a record is damaged (its time and length are wrong)");
    }
    input_.Consume(whole.size());
    record.bytes = whole.subspan(header_bytes_);
    record.wire_bytes = claimed != 0 ? claimed : captured;
    record.time_ns = time_ns;
    record.link_type = link_type_;
    return true;
  }

 private:
  static constexpr uint32_t kMicrosecondMagic = 0xA1B2C3D4;
  static constexpr uint32_t kNanosecondMagic = 0xA1B23C4D;
  static constexpr uint32_t kModifiedMagic = 0xA1B2CD34;  // Its records have longer headers.
  static constexpr uint32_t kMaxRecordBytes = 262144;     // As in libpcap.

  static bool IsMagic(uint32_t word) {
    return word == kMicrosecondMagic || word == kNanosecondMagic || word == kModifiedMagic;
  }
  uint32_t Get32(Bytes bytes, size_t at) const {
    return big_endian_ ? roce::Load32(&bytes[at]) : LoadRaw<uint32_t>(&bytes[at]);
  }

  Input& input_;
  bool big_endian_;
  int64_t ns_per_tick_;
  size_t header_bytes_;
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
      const bool holds_frame = type == kOldPacket || type == kSimplePacket || type == kPacket;
      if (length > Input::kMaxPeekBytes) {
        if (holds_frame || type == kInterface)
          return Stop("a block is longer than the limit of 1 MiB");
        if (!SkipLongBlock(length)) return Stop("a block's length is damaged");
      } else {
        const Bytes block = input_.Peek(length);
        if (block.size() < length) {
          return Stop(EndsWithin(type, block) ? "a block's two lengths differ" : kCutOff);
        }
        if (Get32(block, length - 4) != length) return Stop("a block's two lengths differ");
        input_.Consume(length);
        const Bytes body = block.subspan(8, length - kFramingBytes);
        if (holds_frame) return ReadPacket(type, body, record) || Stop("a record is damaged");
        if (type == kInterface && !AddInterface(body)) {
          return Stop("an interface is damaged, or there are over 65536");
        }
      }
      if (type == kJournal || type == kCustom || type == kPrivateCustom) {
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

  bool SkipLongBlock(uint32_t length) {
    if (!input_.Skip(length - 4)) return false;
    const Bytes end = input_.Peek(4);
    return end.size() == 4 && Get32(end, 0) == length && input_.Skip(4);
  }

  // Whether the rest of the file, which is shorter than its first block claims to be, holds the
  // length that ends that block.
  bool EndsWithin(uint32_t type, Bytes rest) const {
    constexpr size_t kPacketFramingBytes = 32;
    size_t length = kFramingBytes;
    if (type == kPacket) {
      if (rest.size() < kPacketFramingBytes) return false;
      length = kPacketFramingBytes + Padded(Get32(rest, 20));
    }
    for (; length <= rest.size(); length += 4) {
      if (Get32(rest, length - 4) == length) return true;
    }
    return false;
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

// Text that is mostly hexadecimal digits, with whatever offsets and remarks beside them.
bool IsHexDump(std::string_view start) {
  const auto is_text = [](char c) { return absl::ascii_isprint(c) || absl::ascii_isspace(c); };
  const auto digits = std::ranges::count_if(start, absl::ascii_isxdigit);
  return std::ranges::all_of(start, is_text) &&
         3 * digits > 2 * std::ranges::count_if(start, absl::ascii_isalnum);
}

// What to do about a file that starts like this, and is no capture.
std::string Advice(std::string_view start) {
  constexpr std::pair<std::string_view, std::string_view> kArchives[] = {
      {"\x28\xB5\x2F\xFD", "zstd"}, {"\xFD\x37\x7A\x58", "xz"},
      {"\x04\x22\x4D\x18", "lz4"},  {"BZh", "bzip2"},
      {"PK\x03\x04", "zip"},
  };
  for (const auto& [prefix, name] : kArchives) {
    if (start.starts_with(prefix)) return "unpack this " + std::string(name) + " file first";
  }
  if (IsHexDump(start)) return "it looks like a hex dump, which `text2pcap` turns into a capture";
  return "`editcap -F pcapng` converts other capture formats";
}

}  // namespace

absl::StatusOr<std::unique_ptr<Records>> Records::Open(Input& input) {
  constexpr size_t kTellingBytes = 512;
  const Bytes start = input.Peek(PcapRecords::kFileHeaderBytes);
  if (!input.problem().empty()) return absl::DataLossError("cannot be read: " + input.problem());
  if (start.empty()) return absl::InvalidArgumentError("is empty: capture some traffic first");
  if (start.size() >= 4 && LoadRaw<uint32_t>(start.data()) == PcapngRecords::kSectionHeader) {
    return std::make_unique<PcapngRecords>(input);
  }
  if (PcapRecords::HasMagic(start)) {
    if (start.size() == PcapRecords::kFileHeaderBytes) {
      return std::make_unique<PcapRecords>(input, start);
    }
    return absl::InvalidArgumentError("starts as a pcap file, but its header is cut off");
  }
  const Bytes more = input.Peek(kTellingBytes);
  return absl::InvalidArgumentError("is not a pcap or pcapng capture: " +
                                    Advice(std::string(more.begin(), more.end())));
}

}  // namespace uroce::capture
