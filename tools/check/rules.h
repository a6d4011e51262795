#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <string_view>

namespace uroce::check {

enum class Class : uint8_t {
  kViolation,   // No legal endpoint sends this, whatever the network and the capture did.
  kEvent,       // The network or an application did something that costs time.
  kGap,         // The capture lacks something.
  kNotChecked,  // Some rules could not be applied.
};

// In the order of kRules.
enum class Rule : uint8_t {
  kIcrc,
  kPacketLength,
  kPadding,
  kTransportVersion,
  kOpcodeUnknown,
  kOpcodeSequence,
  kPathMtu,
  kWriteLength,
  kPsnOverlap,
  kRetransmissionDiffers,
  kGoBackN,
  kRnrWait,
  kAckSyndrome,
  kAckAfterFatalNak,
  kAckUnsent,
  kMsnProgress,
  kResponseType,
  kReadResponseOrder,
  kReadResponseLength,
  kAtomicAlignment,
  kAtomicReplay,

  kLoss,
  kReordering,
  kRetransmission,
  kRnr,
  kRemoteError,
  kEcn,
  kCnp,
  kPfcPause,
  kMtuMismatch,
  kMtuBlackHole,
  kStall,

  kRequestMissing,
  kResponseMissing,
  kDirectionMissing,
  kCmMissing,
  kPsnRestart,

  kPairingAmbiguous,
  kSnapLength,
  kIcrcAbsent,
  kFrameUnreadable,
  kFlowLimit,
};

inline constexpr size_t kRuleCount = static_cast<size_t>(Rule::kFlowLimit) + 1;
using RuleSet = std::bitset<kRuleCount>;

struct RuleInfo {
  Rule rule;
  std::string_view name;  // Stable: users pass it to --allow and match it in JSON.
  Class kind;
  std::string_view meaning;
};

extern const std::array<RuleInfo, kRuleCount> kRules;

constexpr size_t IndexOf(Rule rule) { return static_cast<size_t>(rule); }
inline const RuleInfo& InfoOf(Rule rule) { return kRules[IndexOf(rule)]; }
std::optional<Rule> FindRule(std::string_view name);

// "violation", "event", "gap" or "not-checked".
std::string_view NameOf(Class kind);

}  // namespace uroce::check
