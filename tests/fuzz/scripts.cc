// The scripts of `uroce conform`, parsed and then run against the transport in virtual time.

#include "tests/fuzz/files.h"
#include "tests/fuzz/fuzzers.h"
#include "tools/conform/runner.h"

namespace uroce::fuzz {

bool FuzzScripts(Input input) {
  const absl::StatusOr<std::vector<conform::Case>> cases = conform::ParseScript("f", input.Rest());
  if (!cases.ok()) {
    Require(std::string(cases.status().message()).starts_with("f:"), "an error names no line");
    return false;
  }
  const std::unique_ptr<conform::Target> target = conform::MakeLocalTarget();
  bool passed = false;
  for (const conform::Case& entry : *cases) {
    passed |= RunCase(entry, *target, {.patience = std::chrono::milliseconds(300)}).result ==
              conform::Outcome::Result::kPassed;
  }
  return passed;
}

// One for each built-in case.
Seeds ScriptSeeds() {
  Seeds seeds;
  for (const std::string& script : ReadSourceFiles("tools/conform/cases/*.conform")) {
    for (size_t at = script.find("\ncase "); at != std::string::npos;) {
      const size_t next = script.find("\ncase ", at + 1);
      seeds.push_back(script.substr(at, next - at));
      at = next;
    }
  }
  return seeds;
}

}  // namespace uroce::fuzz
