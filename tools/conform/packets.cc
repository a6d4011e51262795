#include "tools/conform/packets.h"

#include "absl/strings/str_cat.h"
#include "roce/wire/frame_builder.h"
#include "roce/wire/icrc.h"
#include "tools/capture/decode.h"
#include "tools/conform/management.h"

namespace uroce::conform {
namespace {

using absl::StrCat;
using enum roce::OpcodeTrait;
using roce::Message;

constexpr uint8_t kSyndromeValue = 0x1F;
constexpr uint8_t kBecn = 0x40;  // In the fifth byte of the BTH.

roce::Service ServiceFor(uint32_t qp_kind) {
  if (qp_kind == kRcQp) return roce::Service::kRc;
  if (IsReliableQp(qp_kind)) return roce::Service::kXrc;
  return qp_kind == kUcQp ? roce::Service::kUc : roce::Service::kUd;
}

// The three kinds of ACKNOWLEDGE go by names of their own.
struct Acknowledgement {
  std::string_view name;
  roce::AckKind kind;
  const char* field;  // For the rest of the syndrome.
  uint8_t usual;
};
constexpr Acknowledgement kAcknowledgements[] = {
    {"ACK", roce::AckKind::kAck, "credits", roce::kAckWithoutCredits},
    {"RNR_NAK", roce::AckKind::kRnrNak, "timer", 1},
    {"NAK", roce::AckKind::kNak, "code", 0}};

// Any other packet with an AETH is a kind of ACK.
const Acknowledgement& AcknowledgementOf(const std::string& name) {
  for (const Acknowledgement& entry : kAcknowledgements) {
    if (entry.name == name) return entry;
  }
  return kAcknowledgements[0];
}

// The fields of a packet from the device.
std::vector<std::pair<std::string, uint64_t>> FieldsOf(const std::string& name,
                                                       const roce::Packet& packet,
                                                       const Connection& connection) {
  const roce::OpcodeInfo& info = packet.info();
  if (packet.opcode == roce::kCnpOpcode) {
    const size_t bth =
        (packet.envelope.source.IsIpv4() ? roce::kIpv4Bytes : roce::kIpv6Bytes) + roce::kUdpBytes;
    return {{"psn", packet.psn.value()},
            {"becn", !packet.datagram.empty() && (packet.datagram[bth + 4] & kBecn) != 0}};
  }
  const bool response = info.Has(kResponse);
  const roce::Psn first(response ? connection.setup.receive_psn : connection.setup.send_psn);
  std::vector<std::pair<std::string, uint64_t>> fields = {{"psn", packet.psn.Since(first)}};
  const auto add = [&fields](bool present, const char* field, uint64_t value) {
    if (present) fields.emplace_back(field, value);
  };
  add(info.Has(kDeth), "qkey", packet.queue_key);
  add(info.Has(kXrcEth), "srq", packet.xrc_srq);
  add(info.Has(kFeth), "placement", packet.flush & 0x0F);
  add(info.Has(kFeth), "selectivity", packet.flush >> 4 & 3);
  add(info.Has(kReth | kAtomicEth), "address", packet.address - kPeerAddress);
  add(info.Has(kReth | kAtomicEth), "rkey", packet.rkey);
  add(info.Has(kReth), "length", packet.length);
  add(info.message == Message::kFetchAdd, "add", packet.swap_or_add);
  add(info.message == Message::kCompareSwap, "compare", packet.compare);
  add(info.message == Message::kCompareSwap, "swap", packet.swap_or_add);
  add(info.Has(kAeth), AcknowledgementOf(name).field, packet.syndrome & kSyndromeValue);
  add(info.Has(kAeth), "msn", (packet.msn - connection.opened.msn) & roce::kLow24Bits);
  add(info.Has(kAtomicAckEth), "original", packet.original);
  add(info.Has(kImmediate), "imm", packet.immediate);
  add(info.Has(kIeth), "invalidate", packet.invalidate_key);
  add(!response, "ackreq", packet.ack_request);
  add(!response && info.Has(kPayload), "solicited", packet.solicited);
  add(info.Has(kPayload), "pad", packet.pad);
  return fields;
}

roce::Headers HeadersFor(const Pattern& packet, const Connection& connection, size_t bytes) {
  const QpSetup& setup = connection.setup;
  const uint8_t opcode = *OpcodeNamed(packet.name, setup.kind);
  const roce::OpcodeInfo& info = roce::kOpcodes[opcode];
  if (opcode == roce::kCnpOpcode) {
    return {.opcode = opcode,
            .destination_qp = connection.opened.qp,
            .psn = roce::Psn(packet.Get("psn"))};
  }
  const uint32_t key = connection.opened.rkeys[packet.Get("region", kAll)];
  const bool response = info.Has(kResponse);
  const Acknowledgement& ack = AcknowledgementOf(packet.name);
  return {.opcode = opcode,
          .solicited = packet.Get("solicited") != 0,
          .ack_request =
              packet.Get("ackreq", IsReliableQp(setup.kind) && !response && info.Has(kLast)) != 0,
          .syndrome = static_cast<uint8_t>(static_cast<uint8_t>(ack.kind) |
                                           packet.Get(ack.field, ack.usual)),
          .partition_key = static_cast<uint16_t>(packet.Get("pkey", roce::kDefaultPartitionKey)),
          .destination_qp = connection.opened.qp,
          .psn = roce::Psn(response ? setup.send_psn : setup.receive_psn) + packet.Get("psn"),
          .msn = packet.Get32("msn"),
          .queue_key = packet.Get32("qkey", setup.queue_key),
          .source_qp = setup.peer_qp,
          .xrc_srq = (connection.opened.srq + packet.Get32("srq")) & roce::kLow24Bits,
          .flush = packet.Get32("selectivity") << 4 | packet.Get32("placement", 1),
          .address = connection.opened.address + packet.Get("address"),
          .rkey = key,
          .length = packet.Get32("length", static_cast<uint32_t>(bytes)),
          .swap_or_add = packet.Get("add", packet.Get("swap")),
          .compare = packet.Get("compare"),
          .original = packet.Get("original"),
          .immediate = packet.Get32("imm"),
          .invalidate_key = packet.Get32("invalidate", packet.fields.contains("region") ? key : 0)};
}

// Returns what is wrong with a packet whatever the script expects, or nothing.
std::string CheckAlways(const roce::Packet& packet, const Connection& connection) {
  const roce::OpcodeInfo& info = packet.info();
  if (!HasValidIcrc(packet)) return "a wrong ICRC";
  if (packet.envelope.source != connection.envelope.destination ||
      packet.envelope.destination != connection.envelope.source) {
    return "a wrong IP address";
  }
  if (packet.destination_qp == roce::kManagementQp) return "";
  if (packet.destination_qp != connection.setup.peer_qp) return "a wrong destination QP";
  if (packet.opcode == roce::kCnpOpcode) return "";
  if (info.Has(kDeth) && packet.source_qp != connection.opened.qp) return "a wrong source QP";
  if ((packet.partition_key | 0x8000) != roce::kDefaultPartitionKey) return "a wrong P_Key";
  if (info.message == Message::kUnknown ||
      roce::ServiceOf(packet.opcode) != ServiceFor(connection.setup.kind)) {
    return "an opcode that its QP does not have";
  }
  if (!info.Has(kPayload) && !packet.payload.empty()) return "a payload that it must not have";
  const roce::AckKind kind = roce::AckKindOf(packet.syndrome);
  const bool sound = info.message == Message::kAcknowledge ? kind != roce::AckKind::kReserved
                                                           : kind == roce::AckKind::kAck;
  return info.Has(kAeth) && !sound ? "a syndrome that it must not have" : "";
}

std::string WhyMalformed(roce::Bytes bytes) {
  constexpr int kEthernet = 1;
  capture::Frame frame;
  Decode({.bytes = bytes, .link_type = kEthernet}, frame);
  if (frame.flaw != capture::Flaw::kNone) return std::string(Describe(frame.flaw));
  return frame.bad_ip_checksum ? "the IP checksum is wrong" : "its headers cannot be read";
}

}  // namespace

std::optional<uint8_t> OpcodeNamed(const std::string& name, uint32_t qp_kind) {
  if (name == "CNP") return roce::kCnpOpcode;
  if (name == "ACKNOWLEDGE") return std::nullopt;
  const std::string wanted = AcknowledgementOf(name).name == name ? "ACKNOWLEDGE" : name;
  for (uint8_t low = 0; low <= static_cast<uint8_t>(roce::Operation::kAtomicWrite); ++low) {
    const uint8_t opcode = MakeOpcode(ServiceFor(qp_kind), static_cast<roce::Operation>(low));
    if (roce::kOpcodes[opcode].name == wanted) return opcode;
  }
  return std::nullopt;
}

std::string PacketFields(const std::string& name, uint8_t opcode, bool injected) {
  roce::Packet sample;
  sample.opcode = opcode;
  std::string fields;
  for (const auto& [field, value] : FieldsOf(name, sample, {})) {
    if (injected && field == "pad") continue;
    absl::StrAppend(&fields, injected && field == "rkey" ? "region" : field, " ");
  }
  if (injected) {
    if (sample.info().Has(kIeth)) fields += "region ";
    return fields + "data pkey migreq version opcode_byte reserved_byte ecn source_port icrc";
  }
  return fields + (sample.info().Has(kPayload) ? "data" : "");
}

std::vector<uint8_t> FrameFor(const Pattern& packet, const Connection& connection) {
  if (IsManagementName(packet.name)) return ManagementFrameFor(packet, connection);
  const bool notifies = packet.name == "CNP";
  const Data payload = packet.data.value_or(Data(notifies ? roce::kCnpReservedBytes : 0));
  roce::Envelope envelope = connection.envelope;
  envelope.traffic_class = static_cast<uint8_t>(packet.Get("ecn"));
  envelope.source_port = static_cast<uint16_t>(packet.Get("source_port", envelope.source_port));
  std::vector<uint8_t> frame =
      BuildFrame(envelope, HeadersFor(packet, connection, payload.size()), payload);

  const roce::MutableBytes datagram = roce::MutableBytes(frame).subspan(roce::kEthernetBytes);
  const size_t ip_bytes = envelope.source.IsIpv4() ? roce::kIpv4Bytes : roce::kIpv6Bytes;
  uint8_t* bth = &datagram[ip_bytes + roce::kUdpBytes];
  bth[0] = static_cast<uint8_t>(packet.Get("opcode_byte", bth[0]));
  bth[1] = static_cast<uint8_t>((bth[1] & 0xB0) | packet.Get("migreq", !notifies) << 6 |
                                packet.Get("version"));
  bth[4] = static_cast<uint8_t>(packet.Get("reserved_byte") | packet.Get("becn", notifies) * kBecn);
  roce::StoreRaw(datagram.last(roce::kIcrcBytes).data(),
                 roce::ComputeIcrc(datagram) ^ packet.Get32("icrc"));
  return frame;
}

absl::StatusOr<Observation> Observe(roce::Bytes frame, Connection& connection) {
  roce::Packet packet;
  if (ParseFrame(frame, packet) != roce::ParseResult::kOk) {
    return absl::AbortedError(
        StrCat("a malformed frame of ", frame.size(), " bytes: ", WhyMalformed(frame)));
  }
  if (const std::string fault = CheckAlways(packet, connection); !fault.empty()) {
    return absl::AbortedError(StrCat("a packet with ", fault, ": ", Describe(packet)));
  }
  if (packet.destination_qp == roce::kManagementQp) return ObserveManagement(packet, connection);
  Observation seen{.name = std::string(packet.info().name),
                   .data = {packet.payload.begin(), packet.payload.end()}};
  for (const Acknowledgement& ack : kAcknowledgements) {
    if (packet.info().message == Message::kAcknowledge &&
        ack.kind == roce::AckKindOf(packet.syndrome)) {
      seen.name = ack.name;
    }
  }
  seen.fields = FieldsOf(seen.name, packet, connection);
  return seen;
}

}  // namespace uroce::conform
