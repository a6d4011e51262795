#include "tools/check/rules.h"

#include <algorithm>

namespace uroce::check {

using enum Rule;
using enum Class;

constexpr std::array<RuleInfo, kRuleCount> kRules = {{
    {kIcrc, "icrc", kViolation, "The ICRC does not match the packet"},
    {kPacketLength, "packet-length", kViolation, "The length does not suit the headers or opcode"},
    {kPadding, "padding", kViolation, "Padding is missing, or is where none belongs"},
    {kTransportVersion, "transport-version", kViolation, "The BTH's version is not 0"},
    {kOpcodeUnknown, "opcode-unknown", kViolation, "The opcode is reserved or a vendor's own"},
    {kOpcodeSequence, "opcode-sequence", kViolation, "A request is out of place in its message"},
    {kPathMtu, "path-mtu", kViolation, "A payload does not keep to its sender's path MTU"},
    {kWriteLength, "write-length", kViolation, "A write carries more or less than it announced"},
    {kPsnOverlap, "psn-overlap", kViolation, "A request reuses the PSN of a read's response"},
    {kRetransmissionDiffers, "retransmission-differs", kViolation,
     "One PSN is used for two different requests"},
    {kGoBackN, "go-back-n", kViolation, "After a NAK, only the missing packet is sent again"},
    {kRnrWait, "rnr-wait", kViolation, "A request is repeated before the RNR timer has run out"},
    {kAckSyndrome, "ack-syndrome", kViolation, "An AETH's syndrome is reserved or out of place"},
    {kAckAfterFatalNak, "ack-after-fatal-nak", kViolation,
     "A responder carries on after a NAK that ends the connection"},
    {kAckUnsent, "ack-unsent", kViolation, "A response names a PSN that was never sent"},
    {kMsnProgress, "msn-progress", kViolation, "The MSN does not count the messages"},
    {kResponseType, "response-type", kViolation, "A response is of the wrong kind for its request"},
    {kReadResponseOrder, "read-response-order", kViolation,
     "A read response's opcode does not suit its place"},
    {kReadResponseLength, "read-response-length", kViolation,
     "A read returns more or less than was asked for"},
    {kAtomicAlignment, "atomic-alignment", kViolation, "A misaligned atomic is carried out"},
    {kAtomicReplay, "atomic-replay", kViolation, "A repeated atomic gets a different result"},

    {kLoss, "loss", kEvent, "A packet did not arrive in its turn, and was asked for or sent again"},
    {kReordering, "reordering", kEvent, "A packet came after a later one"},
    {kRetransmission, "retransmission", kEvent, "A requester went back to an earlier PSN"},
    {kRnr, "rnr", kEvent, "A responder was not ready"},
    {kRemoteError, "remote-error", kEvent, "A responder refused a request, ending the connection"},
    {kEcn, "ecn", kEvent, "A packet is marked Congestion Experienced"},
    {kCnp, "cnp", kEvent, "A receiver asked a sender to slow down"},
    {kPfcPause, "pfc-pause", kEvent, "A port was paused"},
    {kMtuMismatch, "mtu-mismatch", kEvent, "The two ends use different path MTUs"},
    {kMtuBlackHole, "mtu-black-hole", kEvent, "A large packet is never answered"},
    {kStall, "stall", kEvent, "A connection makes no progress until the capture ends"},

    {kRequestMissing, "request-missing", kGap, "The capture lacks requests"},
    {kResponseMissing, "response-missing", kGap, "The capture lacks responses"},
    {kDirectionMissing, "direction-missing", kGap, "The capture has one direction only"},
    {kCmMissing, "cm-missing", kGap, "The capture lacks a CM message"},
    {kPsnRestart, "psn-restart", kGap, "The PSNs start afresh, as after a QP's reset"},

    {kPairingAmbiguous, "pairing-ambiguous", kNotChecked,
     "Responses cannot be matched with their requests for certain"},
    {kSnapLength, "snap-length", kNotChecked, "The capture holds only the start of a frame"},
    {kIcrcAbsent, "icrc-absent", kNotChecked, "A flow's ICRCs are all zero"},
    {kFrameUnreadable, "frame-unreadable", kNotChecked,
     "A datagram is fragmented or cut, or has IP options"},
    {kFlowLimit, "flow-limit", kNotChecked, "The capture has too many flows to follow"},
}};

static_assert([] {
  for (size_t i = 0; i < kRuleCount; ++i) {
    if (IndexOf(kRules[i].rule) != i) return false;
  }
  return true;
}());

std::optional<Rule> FindRule(std::string_view name) {
  const auto* found = std::ranges::find(kRules, name, &RuleInfo::name);
  return found == kRules.end() ? std::nullopt : std::optional(found->rule);
}

std::string_view NameOf(Class kind) {
  constexpr std::string_view kNames[] = {"violation", "event", "gap", "not-checked"};
  return kNames[static_cast<size_t>(kind)];
}

}  // namespace uroce::check
