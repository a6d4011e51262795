#pragma once

#include "roce/wire/packet.h"
#include "tools/conform/fields.h"
#include "tools/conform/protocol.h"

// Between frames and a script's packets, whose PSNs and addresses are relative.
namespace uroce::conform {

// The memory that the runner pretends to have.
inline constexpr uint64_t kPeerAddress = 0x7000'0000'0000;
inline constexpr uint32_t kPeerKey = 0x1234;
inline constexpr uint32_t kPeerSrq = 0x56;
inline constexpr uint32_t kReceiveWork = 128;  // The value of work=RECV.

struct Connection {
  QpSetup setup;
  Opened opened;
  roce::Envelope envelope;  // Towards the device.
  // What the device has said in the CM's exchange.
  uint32_t listening_port = 0;
  uint32_t remote_id = 0;
  uint64_t transaction = 0;
};

// The opcode of such as SEND_ONLY or NAK on that kind of QP, if it has one.
std::optional<uint8_t> OpcodeNamed(const std::string& name, uint32_t qp_kind);

// The fields that a script may give that packet, separated by spaces.
std::string PacketFields(const std::string& name, uint8_t opcode, bool injected);

std::vector<uint8_t> FrameFor(const Pattern& packet, const Connection& connection);

// An error if the frame breaks a rule that holds for every packet. A message of the CM may settle
// more of the connection, and has no name if it belongs to another.
absl::StatusOr<Observation> Observe(roce::Bytes frame, Connection& connection);

}  // namespace uroce::conform
