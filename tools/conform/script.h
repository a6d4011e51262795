#pragma once

#include "tools/conform/fields.h"
#include "tools/conform/protocol.h"

namespace uroce::conform {

enum class Action : uint8_t {
  kPost,
  kModify,
  kFill,
  kArm,
  kManage,
  kInject,
  kAnswer,
  kWait,
  kAllow,
  kAllowRetransmissions,
  kExpectPacket,
  kExpectSilence,
  kExpectCompletion,
  kExpectNoCompletion,
  kExpectEvent,
  kExpectState,
  kExpectMemory,
};

struct Step {
  Action action;
  int line = 0;
  std::string text;
  std::vector<Pattern> patterns;  // More than one only after `or`.
};

struct Case {
  std::string name;
  std::string rule;
  std::string file;
  int line = 0;
  QpSetup setup;
  bool sets_attributes = false;  // Its `qp` line gives more than a type and an MTU.
  bool sets_mtu = false;
  std::vector<Step> steps;
};

// An error reads FILE:LINE: CAUSE.
absl::StatusOr<std::vector<Case>> ParseScript(const std::string& file, std::string text);

// Each path is a script, or a folder of *.conform files.
absl::StatusOr<std::vector<Case>> LoadScripts(const std::vector<std::string>& paths);

}  // namespace uroce::conform
