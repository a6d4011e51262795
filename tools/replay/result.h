#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tools/replay/conversation.h"

namespace uroce::replay {

// One field of two frames that are shown side by side.
struct Field {
  std::string name;
  std::string recorded;
  std::string ours;
  bool differs = false;
};

struct Difference {
  std::string role;    // "requester" or "responder": the part that our engine played.
  uint64_t frame = 0;  // In the capture.
  std::string summary;
  std::vector<Field> fields;
};

struct SentFrame {
  uint64_t number = 0;  // Of the recorded frame that it stands for or follows.
  int64_t time_ns = 0;
  std::vector<uint8_t> bytes;
};

// What came of replaying one conversation.
struct Result {
  const Conversation& conversation;
  std::vector<SentFrame>* sent = nullptr;  // Where our frames go, if they are wanted.

  uint64_t requests_compared = 0;
  uint64_t responses_compared = 0;
  std::set<std::string_view> compared{};  // The names of fields and behaviours.
  std::set<std::string_view> assumed{};
  std::optional<Difference> difference{};  // The first in the capture's order.

  void Report(Difference found) {
    if (!difference || found.frame < difference->frame) difference = std::move(found);
  }
};

// Compares two frames in all that the protocol prescribes, but for the MSN, whose bounds
// the caller knows. `same_payload` is false where memory may have changed in between.
bool Agree(const ReplayFrame& recorded, const ReplayFrame& ours, bool same_payload, Result& result);

// Two frames side by side. `ours` is null if we sent none. An empty `summary` names the first field
// that differs.
Difference Contrast(const std::string& role, const ReplayFrame& recorded, const ReplayFrame* ours,
                    const std::string& summary);

}  // namespace uroce::replay
