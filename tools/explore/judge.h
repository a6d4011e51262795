#pragma once

#include "tools/explore/baseline.h"
#include "tools/explore/symbols.h"

namespace uroce::explore {

// A stack or a report, under a heading.
struct Exhibit {
  std::string heading;
  std::vector<std::string> lines;
};

// Something that a correct program would not have done.
struct Symptom {
  std::string kind;       // crash, sanitizer, strict, hang, leak, failure or verify.
  std::string signature;  // The same for runs that have gone wrong for one cause.
  std::string title;      // Such as "SIGSEGV in conn_close (conn.c:88)".
  std::string process;
  std::vector<Exhibit> exhibits;
};

enum class Outcome : uint8_t {
  kUntried,
  kMissed,     // The fault did not strike.
  kBroken,     // uroce could not carry the run out.
  kPassed,     // The command succeeded.
  kErrorExit,  // It failed, as it may after such a fault.
  kStranded,   // It was left waiting for a peer that had given up before they met.
  kFinding,
};

struct Verdict {
  Outcome outcome = Outcome::kUntried;
  std::vector<Symptom> symptoms;
};

// Tells the runs that show a bug from those that only show a fault.
class Judge {
 public:
  Judge(const Baseline& baseline, Symbols& symbols) : baseline_(baseline), symbols_(symbols) {}

  Verdict Of(const Run& run);
  // The same for runs that have stalled in the same way.
  std::string StallOf(const Run& run);

 private:
  bool IsOld(const Symptom& symptom) const;
  std::vector<Symptom> Mishaps(const Run& run);
  std::optional<Symptom> Hang(const Run& run);
  std::optional<Symptom> Leak(const Run& run, const Process& process);
  std::optional<Symptom> Failure(const Run& run) const;
  bool IsHung(const Run& run, const Process& process);
  bool IsIn(const Stack& stack, std::initializer_list<std::string_view> functions);
  std::string PlacesOf(const Stall& stall);
  std::string FirstNewLine(const std::string& output) const;

  const Baseline& baseline_;
  Symbols& symbols_;
};

// Such as "exited with 1" or "was killed by SIGPIPE".
std::string DescribeEnd(int wait_status);

// The call that a fault has struck in a run, if it has.
const Call* StruckCall(const Process& process, const Injection& fault);

}  // namespace uroce::explore
