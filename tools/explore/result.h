#pragma once

#include <deque>

#include "tools/explore/judge.h"

// What a search has come to.
namespace uroce::explore {

struct Finding {
  // Such as "crash: SIGSEGV in conn_close (conn.c:88) after ibv_reg_mr failed at grow (pool.c:41)".
  std::string Headline() const { return symptom.kind + ": " + title; }

  Symptom symptom;
  std::string id;  // Such as "crash-1a2b3c4d".
  std::string title;
  Injections faults;
  std::vector<Exhibit> exhibits;  // Those of the faults, and then the symptom's.
  std::string command;
  std::string output;
  size_t repeats = 0;
  size_t tries = 0;  // 0 if it was not shrunk.
  size_t cases = 1;  // How many runs of the search have shown it.
  bool ignored = false;
  std::string folder;
  bool has_capture = false;
};

struct Attempt {
  std::string label;
  Injections faults;  // The last is the one that it is about.
  Outcome outcome = Outcome::kUntried;
  std::string signature;  // Of its first symptom.
};

// A call site, or a kind of packet.
struct Target {
  std::string process;
  std::string what;
  std::vector<std::string> places;  // The program's frames, innermost first.
  std::string after;                // The story of the fault that leads there, if it needs one.
  std::deque<Attempt> attempts;
};

struct Result {
  size_t Count(Outcome outcome) const;
  size_t CountUnignored() const;

  std::string command;
  uint64_t seed = 0;
  size_t runs = 0;    // Of the search itself.
  size_t reruns = 0;  // With no fault, and to shrink and measure findings.
  size_t unrepeated = 0;
  std::map<Outcome, size_t> outcomes;
  roce::Duration elapsed{};
  roce::Duration clean_duration{};
  bool interrupted = false;
  std::deque<Finding> findings;
  std::deque<Target> targets;
  std::vector<std::string> never_called;  // Functions that the program links to.
};

inline size_t Result::Count(Outcome outcome) const {
  size_t count = 0;
  for (const Target& target : targets) {
    count += std::ranges::count(target.attempts, outcome, &Attempt::outcome);
  }
  return count;
}

inline size_t Result::CountUnignored() const {
  return std::ranges::count(findings, false, &Finding::ignored);
}

}  // namespace uroce::explore
