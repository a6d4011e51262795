#include "tools/replay/result.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace uroce::replay {
namespace {

using absl::StrCat;

enum class Form : uint8_t { kDecimal, kHex, kOpcode, kSyndrome };

struct FieldInfo {
  std::string_view name;
  uint16_t header;  // The traits that bring it, or 0 for the BTH.
  Form form;
  uint64_t (*get)(const ReplayFrame&);
};

template <auto kMember>
uint64_t Get(const ReplayFrame& frame) {
  return frame.*kMember;
}

// The credit count of an ACK is the responder's own affair.
uint64_t SyndromeOf(const ReplayFrame& frame) {
  return roce::AckKindOf(frame.syndrome) == roce::AckKind::kAck ? 0 : frame.syndrome & 0x7F;
}

uint64_t PsnOf(const ReplayFrame& frame) { return frame.psn.value(); }

using enum Form;
constexpr FieldInfo kFields[] = {
    {"opcode", 0, kOpcode, Get<&ReplayFrame::opcode>},
    {"PSN", 0, kDecimal, PsnOf},
    {"destination QP", 0, kDecimal, Get<&ReplayFrame::destination_qp>},
    {"payload length", 0, kDecimal, Get<&ReplayFrame::payload_bytes>},
    {"padding", 0, kDecimal, Get<&ReplayFrame::pad>},
    {"Q_Key", roce::kDeth, kHex, Get<&ReplayFrame::queue_key>},
    {"source QP", roce::kDeth, kDecimal, Get<&ReplayFrame::source_qp>},
    {"XRC SRQ", roce::kXrcEth, kDecimal, Get<&ReplayFrame::xrc_srq>},
    {"flush type", roce::kFeth, kHex, Get<&ReplayFrame::flush>},
    {"address", roce::kReth | roce::kAtomicEth, kHex, Get<&ReplayFrame::address>},
    {"rkey", roce::kReth | roce::kAtomicEth, kHex, Get<&ReplayFrame::rkey>},
    {"DMA length", roce::kReth, kDecimal, Get<&ReplayFrame::length>},
    {"operand", roce::kAtomicEth, kHex, Get<&ReplayFrame::swap_or_add>},
    {"comparand", roce::kAtomicEth, kHex, Get<&ReplayFrame::compare>},
    {"syndrome", roce::kAeth, kSyndrome, SyndromeOf},
    {"MSN", roce::kAeth, kDecimal, Get<&ReplayFrame::msn>},
    {"atomic result", roce::kAtomicAckEth, kHex, Get<&ReplayFrame::original>},
    {"immediate", roce::kImmediate, kHex, Get<&ReplayFrame::immediate>},
    {"invalidated key", roce::kIeth, kHex, Get<&ReplayFrame::invalidate_key>},
};

bool Carries(const ReplayFrame* frame, const FieldInfo& field) {
  return frame != nullptr &&
         (field.header == 0 || (frame->has_headers && frame->info().Has(field.header)));
}

std::string SyndromeName(uint8_t syndrome) {
  constexpr const char* kNaks[] = {"sequence error", "invalid request", "remote access error",
                                   "remote operational error"};
  const size_t code = syndrome & 0x1F;
  const roce::AckKind kind = roce::AckKindOf(syndrome);
  if (kind == roce::AckKind::kAck) return "ACK";
  if (kind == roce::AckKind::kRnrNak) return StrCat("RNR NAK, timer ", code);
  if (kind == roce::AckKind::kNak && code < std::size(kNaks)) return StrCat("NAK, ", kNaks[code]);
  return StrCat("reserved 0x", absl::Hex(syndrome));
}

std::string Text(const ReplayFrame* frame, const FieldInfo& field) {
  if (!Carries(frame, field)) return "-";
  const uint64_t value = field.get(*frame);
  if (field.form == kOpcode) return roce::OpcodeName(frame->opcode);
  if (field.form == kSyndrome) return SyndromeName(frame->syndrome);
  return field.form == kHex ? StrCat("0x", absl::Hex(value)) : StrCat(value);
}

// The first offset at which both payloads hold a byte and differ.
std::optional<size_t> FirstOddByte(const ReplayFrame& one, const ReplayFrame& other) {
  const auto [here, there] = std::ranges::mismatch(one.payload, other.payload);
  if (here == one.payload.end() || there == other.payload.end()) return std::nullopt;
  return here - one.payload.begin();
}

}  // namespace

bool Agree(const ReplayFrame& recorded, const ReplayFrame& ours, bool same_payload,
           Result& result) {
  for (const FieldInfo& field : kFields) {
    if (!Carries(&recorded, field) || field.get == Get<&ReplayFrame::msn>) continue;
    result.compared.insert(field.name);
    if (field.get(recorded) != field.get(ours)) return false;
  }
  if (!same_payload || recorded.payload.empty()) return true;
  result.compared.insert("payload");
  return !FirstOddByte(recorded, ours);
}

Difference Contrast(const std::string& role, const ReplayFrame& recorded, const ReplayFrame* ours,
                    const std::string& summary) {
  Difference difference = {role, recorded.number, summary};
  const auto add = [&](const std::string& name, const std::string& left, const std::string& right) {
    const bool differs = ours != nullptr && left != right;
    difference.fields.push_back({name, left, right, differs});
    if (!differs || !difference.summary.empty()) return;
    difference.summary = StrCat("the ", name, " is ", left, ", and our ", role, " sends ", right);
  };
  for (const FieldInfo& field : kFields) {
    if (!Carries(&recorded, field) && !(recorded.has_headers && Carries(ours, field))) continue;
    add(std::string(field.name), Text(&recorded, field), Text(ours, field));
  }
  if (const auto at = ours != nullptr ? FirstOddByte(recorded, *ours) : std::nullopt) {
    add(StrCat("payload byte ", *at), StrCat("0x", absl::Hex(recorded.payload[*at])),
        StrCat("0x", absl::Hex(ours->payload[*at])));
  }
  return difference;
}

}  // namespace uroce::replay
