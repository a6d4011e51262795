#include "roce/wire/opcode.h"

#include "roce/text.h"

namespace uroce::roce {
namespace {

struct Row {
  Operation operation;
  std::string_view name;
  Message message;
  uint16_t traits;
};

using enum Operation;

// InfiniBand Architecture Specification, volume 1, 9.2.1.
constexpr Row kRows[] = {
    {kSendFirst, "SEND_FIRST", Message::kSend, kFirst | kPayload},
    {kSendMiddle, "SEND_MIDDLE", Message::kSend, kPayload},
    {kSendLast, "SEND_LAST", Message::kSend, kLast | kPayload},
    {kSendLastImmediate, "SEND_LAST_IMM", Message::kSend, kLast | kImmediate | kPayload},
    {kSendOnly, "SEND_ONLY", Message::kSend, kOnly | kPayload},
    {kSendOnlyImmediate, "SEND_ONLY_IMM", Message::kSend, kOnly | kImmediate | kPayload},
    {kWriteFirst, "WRITE_FIRST", Message::kWrite, kFirst | kReth | kPayload},
    {kWriteMiddle, "WRITE_MIDDLE", Message::kWrite, kPayload},
    {kWriteLast, "WRITE_LAST", Message::kWrite, kLast | kPayload},
    {kWriteLastImmediate, "WRITE_LAST_IMM", Message::kWrite, kLast | kImmediate | kPayload},
    {kWriteOnly, "WRITE_ONLY", Message::kWrite, kOnly | kReth | kPayload},
    {kWriteOnlyImmediate, "WRITE_ONLY_IMM", Message::kWrite, kOnly | kReth | kImmediate | kPayload},
    {kReadRequest, "READ_REQUEST", Message::kRead, kOnly | kReth},
    {kReadResponseFirst, "READ_RESPONSE_FIRST", Message::kReadResponse,
     kResponse | kFirst | kAeth | kPayload},
    {kReadResponseMiddle, "READ_RESPONSE_MIDDLE", Message::kReadResponse, kResponse | kPayload},
    {kReadResponseLast, "READ_RESPONSE_LAST", Message::kReadResponse,
     kResponse | kLast | kAeth | kPayload},
    {kReadResponseOnly, "READ_RESPONSE_ONLY", Message::kReadResponse,
     kResponse | kOnly | kAeth | kPayload},
    {kAcknowledge, "ACKNOWLEDGE", Message::kAcknowledge, kResponse | kOnly | kAeth},
    {kAtomicAcknowledge, "ATOMIC_ACKNOWLEDGE", Message::kAtomicAcknowledge,
     kResponse | kOnly | kAeth | kAtomicAckEth},
    {kCompareSwap, "COMPARE_SWAP", Message::kCompareSwap, kOnly | kAtomicEth},
    {kFetchAdd, "FETCH_ADD", Message::kFetchAdd, kOnly | kAtomicEth},
    {kSendLastInvalidate, "SEND_LAST_INV", Message::kSend, kLast | kIeth | kPayload},
    {kSendOnlyInvalidate, "SEND_ONLY_INV", Message::kSend, kOnly | kIeth | kPayload},
    {kFlush, "FLUSH", Message::kFlush, kOnly | kFeth | kReth},
    {kAtomicWrite, "ATOMIC_WRITE", Message::kAtomicWrite, kOnly | kReth | kPayload},
};

constexpr OpcodeInfo InfoOf(const Row& row, uint16_t service_header) {
  constexpr std::pair<OpcodeTrait, uint8_t> kHeaderSizes[] = {
      {kDeth, 8}, {kXrcEth, 4},       {kFeth, 4},      {kReth, 16}, {kAtomicEth, 28},
      {kAeth, 4}, {kAtomicAckEth, 8}, {kImmediate, 4}, {kIeth, 4}};
  OpcodeInfo info{row.name, row.message, static_cast<uint16_t>(row.traits | service_header)};
  for (const auto& [header, size] : kHeaderSizes) {
    if (info.Has(header)) info.header_bytes = static_cast<uint8_t>(info.header_bytes + size);
  }
  return info;
}

constexpr std::array<OpcodeInfo, 256> BuildTable() {
  std::array<OpcodeInfo, 256> table;
  for (const Row& row : kRows) {
    const bool response = (row.traits & kResponse) != 0;
    table[MakeOpcode(Service::kRc, row.operation)] = InfoOf(row, 0);
    table[MakeOpcode(Service::kXrc, row.operation)] = InfoOf(row, response ? 0 : kXrcEth);
    if (row.operation <= kWriteOnlyImmediate) {
      table[MakeOpcode(Service::kUc, row.operation)] = InfoOf(row, 0);
    }
    if (row.operation == kSendOnly || row.operation == kSendOnlyImmediate) {
      table[MakeOpcode(Service::kUd, row.operation)] = InfoOf(row, kDeth);
    }
  }
  // A CNP's 16 reserved bytes are treated as its payload.
  table[kCnpOpcode] = {"CNP", Message::kCongestion, kOnly | kPayload};
  return table;
}

}  // namespace

constexpr std::array<OpcodeInfo, 256> kOpcodes = BuildTable();
static_assert(kOpcodes[MakeOpcode(Service::kXrc, kWriteOnlyImmediate)].header_bytes == 36);

[[gnu::cold, gnu::noinline]] std::string OpcodeName(uint8_t opcode) {
  const OpcodeInfo& info = kOpcodes[opcode];
  if (info.message == Message::kUnknown) return text::StrCat("opcode 0x", text::Hex(opcode));
  constexpr std::string_view kPrefixes[] = {"RC_", "UC_", "", "UD_", "", "XRC_", "", ""};
  return std::string(kPrefixes[opcode >> 5]).append(info.name);
}

}  // namespace uroce::roce
