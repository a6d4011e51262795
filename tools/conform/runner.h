#pragma once

#include <set>

#include "tools/conform/packets.h"
#include "tools/conform/script.h"
#include "tools/conform/target.h"

namespace uroce::conform {

struct Timing {
  roce::Duration patience = std::chrono::seconds(5);     // For what must happen.
  roce::Duration quiet = std::chrono::milliseconds(20);  // For what must not.
  bool demands_cnps = false;  // Otherwise a device that sends none skips the cases that expect one.
};

// A frame or a request, as it passed during a case.
struct Exchanged {
  int line = 0;
  roce::Duration time{};  // Since the case began.
  bool from_device = false;
  std::vector<uint8_t> frame;
  std::string request;  // Only those that do something, and no polls.
};

struct Outcome {
  // kError: the target was lost, which says nothing about the rule.
  enum class Result : uint8_t { kPassed, kFailed, kSkipped, kError };

  Result result = Result::kPassed;
  int line = 0;          // Where it stopped.
  std::string step;      // What that line says.
  std::string observed;  // What happened instead.
  std::vector<std::string> trace;
  std::set<std::string> unchecked;  // What the device could not show: "memory" or "state".
  Connection connection;
  std::vector<Exchanged> exchange;
};

Outcome RunCase(const Case& script, Target& target, const Timing& timing);

}  // namespace uroce::conform
