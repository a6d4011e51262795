#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "pmd/ipc/settings/strict_rules.h"
#include "roce/nearest_word.h"

namespace uroce::verbs_provider::strict {

enum class Rule : uint8_t {
  kSendBufferChanged,
  kReceiveBufferWritten,
  kFreedWhileOutstanding,
  kStaleRegistration,
  kSendQueueStuck,
  kCqOverrun,
  kLkeyAsRkey,
  kRkeyAsLkey,
  kPostedReceiveFreed,
  kCompletionNotAwaited,
  kSendQueueUnsignalled,
  kCqTooSmall,
  kNoReceivePosted,
  kWriteOvertaken,
  kLeakedObject,
  kUnacknowledgedEvent,
  kLateReads,
  kGrhNoise,
  kCompletionNoise,
  kDistinctKeys,
  kReorderedWrites,
  kNoClosedQpAcks,
};

// A hardware behaviour is something that hardware may do. It is never reported, but can be
// suppressed too.
enum class Severity : uint8_t { kError, kWarning, kHardwareBehaviour };

struct RuleInfo {
  std::string_view name;  // Stable: people write it in configuration files.
  Severity severity;
};

inline constexpr auto kRules = std::to_array<RuleInfo>({
    {"send-buffer-changed", Severity::kError},
    {"receive-buffer-written", Severity::kError},
    {"freed-while-outstanding", Severity::kError},
    {"stale-registration", Severity::kError},
    {"send-queue-stuck", Severity::kError},
    {"cq-overrun", Severity::kError},
    {"lkey-as-rkey", Severity::kError},
    {"rkey-as-lkey", Severity::kError},
    {"posted-receive-freed", Severity::kWarning},
    {"completion-not-awaited", Severity::kWarning},
    {"send-queue-unsignalled", Severity::kWarning},
    {"cq-too-small", Severity::kWarning},
    {"no-receive-posted", Severity::kWarning},
    {"write-overtaken", Severity::kWarning},
    {"leaked-object", Severity::kWarning},
    {"unacknowledged-event", Severity::kWarning},
    {"late-reads", Severity::kHardwareBehaviour},
    {"grh-noise", Severity::kHardwareBehaviour},
    {"completion-noise", Severity::kHardwareBehaviour},
    {"distinct-keys", Severity::kHardwareBehaviour},
    {"reordered-writes", Severity::kHardwareBehaviour},
    {"no-closed-qp-acks", Severity::kHardwareBehaviour},
});
static_assert(kRules.size() == static_cast<size_t>(Rule::kNoClosedQpAcks) + 1);
static_assert(kRules[static_cast<size_t>(Rule::kNoClosedQpAcks)].name == pmd::kNoClosedQpAcksRule);

// Returns what is wrong with a value of --suppress, or nothing.
inline std::string CheckRuleName(const std::string& name) {
  std::vector<std::string_view> names;
  for (const RuleInfo& rule : kRules) {
    if (rule.name == name) return "";
    names.push_back(rule.name);
  }
  return "no rule is named '" + name + "': did you mean '" + roce::NearestWord(name, names) + "'?";
}

// A process appends the name of each error that it reports, as a line, to the file that this
// variable names. Without the variable it takes the file below in the engine's folder.
inline constexpr char kTallyVariable[] = "UROCE_STRICT_TALLY";
inline constexpr char kEngineTallyFile[] = "strict-errors";

}  // namespace uroce::verbs_provider::strict
