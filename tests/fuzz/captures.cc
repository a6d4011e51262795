// Capture files, through all that `uroce check` and `uroce replay` do with them.

#include "roce/cm/messages.h"
#include "roce/wire/frame_builder.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/frames.h"
#include "tests/fuzz/fuzzers.h"
#include "tools/capture/reader.h"
#include "tools/check/checker.h"
#include "tools/check/formats.h"
#include "tools/replay/print.h"
#include "tools/replay/roles.h"

namespace uroce::fuzz {
namespace {

// The bits of the first byte.
enum CaptureOption { kReplay = 1, kKeepChecksums = 2, kPrint = 4 };

// In PSNs. A replay plays every response that a read asks for, which for a long one takes a while.
constexpr int64_t kLongestStretch = 1024;

constexpr size_t kPcapHeaderBytes = 24;
constexpr size_t kPcapRecordBytes = 16;

// The frames of a little-endian pcap file, as far as they are whole.
std::vector<roce::MutableBytes> FramesIn(std::string& pcap) {
  const roce::MutableBytes bytes(reinterpret_cast<uint8_t*>(pcap.data()), pcap.size());
  std::vector<roce::MutableBytes> frames;
  for (size_t at = kPcapHeaderBytes + kPcapRecordBytes; at <= bytes.size();) {
    const size_t length = roce::LoadRaw<uint32_t>(&bytes[at - 8]);
    if (length > bytes.size() - at) break;
    frames.push_back(bytes.subspan(at, length));
    at += length + kPcapRecordBytes;
  }
  return frames;
}

bool CheckCapture(const std::string& path, bool print) {
  const absl::StatusOr<std::unique_ptr<capture::Reader>> opened = capture::Reader::Open(path);
  if (!opened.ok()) return false;
  capture::Reader& reader = **opened;
  reader.IncludeDropped();
  check::Checker checker({.illustrate = print});
  while (const capture::Frame* frame = reader.Next()) checker.Add(*frame);
  if (!reader.Verdict().ok()) return false;
  check::Result result = checker.Finish();
  result.warnings = reader.Warnings();
  if (!print) return true;
  return !(ToText(result) + ToJson(result) + ToJunit(result) + ToHtml(result)).empty();
}

bool ReplayCapture(const std::string& path, bool print) {
  constexpr size_t kPartBytes = 16384;  // So that the larger seeds have several parts.
  std::vector<replay::Result> results;
  const auto replay_part = [&results](std::span<const replay::Conversation> part) {
    for (const replay::Conversation& conversation : part) {
      results.push_back({conversation});
      for (const replay::Stretch& stretch : conversation.stretches) {
        if (stretch.end() - stretch.first() > kLongestStretch) continue;
        ReplayResponder(stretch, {}, results.back());
        ReplayRequester(stretch, results.back());
      }
    }
  };
  const absl::StatusOr<replay::Recording> recording =
      replay::ReadRecording(path, {}, replay_part, kPartBytes);
  if (!recording.ok()) return false;
  if (!print) return true;
  return !(AsText(*recording, results) + AsJson(*recording, results) + AsJunit(*recording, results))
              .empty();
}

std::string LittleWords(std::initializer_list<size_t> words) {
  std::string bytes;
  for (const size_t word : words) bytes.append(reinterpret_cast<const char*>(&word), 4);
  return bytes;
}

std::string PcapngBlock(size_t type, std::string body) {
  body.resize((body.size() + 3) / 4 * 4);
  return LittleWords({type, body.size() + 12}) + body + LittleWords({body.size() + 12});
}

std::string Pcapng(size_t link_type, const std::vector<std::string>& frames) {
  std::string file = PcapngBlock(0x0A0D0D0A, LittleWords({0x1A2B3C4D, 1, 0, 0})) +
                     PcapngBlock(1, LittleWords({link_type, 0, 0x10009, 9}));
  for (std::string frame : frames) {
    const std::string header = LittleWords({0, 0, file.size(), frame.size(), frame.size()});
    frame.resize((frame.size() + 3) / 4 * 4);
    file += PcapngBlock(6, header + frame + LittleWords({0x40001}) + "note");
  }
  return file;
}

// A frame in each wrapping that the reader takes off, and the messages that pair two QPs.
Seeds PcapngSeeds() {
  roce::Envelope envelope{roce::Gid::FromIpv4(0xC0000201), roce::Gid::FromIpv4(0xC0000202)};
  const std::string frame = AsString(BuildFrame(envelope, {.opcode = 4, .destination_qp = 18}, {}));
  const std::string ip = frame.substr(roce::kEthernetBytes);
  const auto tunnel = [&frame](int protocol, const std::string& header) {
    return Choices({0x45, 0, 0, 0, 0, 0, 0, 0, 64, protocol}) + std::string(10, 0) + header + frame;
  };
  const auto message = [&envelope](const roce::cm::Body& body) {
    const auto bytes =
        BuildFrame(envelope, roce::cm::ManagementHeaders({}), roce::cm::Encode({1, body}));
    std::swap(envelope.source, envelope.destination);
    return AsString(bytes);
  };
  roce::cm::Req req{{.qp = 17}, 1};
  req.mtu_code = 1;
  return {Pcapng(1, {message(req), message(roce::cm::Rep{{2, 1}, {.qp = 18}}), frame}),
          Pcapng(113, {std::string(14, 0) + Choices({8, 0}) + ip}),
          Pcapng(276, {Choices({8, 0}) + std::string(18, 0) + ip}),
          Pcapng(197, {std::string(8, 0) + Choices({2}) + std::string(9, 0) + frame}),
          Pcapng(101, {tunnel(47, Choices({0, 0, 0x88, 0xBE}))}),
          Pcapng(101, {tunnel(47, Choices({0, 0, 0x22, 0xEB}) + std::string(12, 0))}),
          Pcapng(101, {tunnel(17, Choices({0, 0, 0x12, 0xB5}) + std::string(12, 0))})};
}

}  // namespace

bool FuzzCaptures(Input input) {
  const uint8_t options = input.Byte();
  std::string bytes = input.Rest();
  if ((options & kKeepChecksums) == 0) {
    for (const roce::MutableBytes frame : FramesIn(bytes)) MendChecksums(frame);
  }
  const MemoryFile file(bytes);
  return ((options & kReplay) != 0 ? ReplayCapture : CheckCapture)(file.path(),
                                                                   (options & kPrint) != 0);
}

Seeds CaptureSeeds() {
  Seeds files = PcapngSeeds();
  for (const std::string& file : ReadSourceFiles("pcaps/{,*/}*.pcap")) files.push_back(file);
  Seeds seeds;
  for (const std::string& file : files) {
    for (const int command : {0, int{kReplay}}) seeds.push_back(Choices({kPrint | command}) + file);
  }
  return seeds;
}

}  // namespace uroce::fuzz
