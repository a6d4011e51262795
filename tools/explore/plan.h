#pragma once

#include "tools/explore/catalogue.h"
#include "tools/explore/result.h"

namespace uroce::explore {

struct Shard {
  uint64_t index = 0;  // From 0.
  uint64_t count = 1;
};

// The same on every machine.
uint64_t HashOf(std::string_view text);

// Chooses the faults of each run: first a sweep of each site, and then seeded combinations.
class Plan {
 public:
  struct Case {
    Injections faults;
    Attempt* attempt = nullptr;  // Null for a saved case or a combination.
  };

  Plan(std::deque<Target>& targets, Symbols& symbols, uint64_t seed, Shard shard)
      : targets_(targets),
        symbols_(symbols),
        seed_(seed),
        shard_(shard),
        draws_(seed + shard.index) {}

  void AddSaved(const Injections& faults);
  void Learn(const std::vector<RunPointer>& clean_runs);
  // Plans for the calls that only this run's faults have led to.
  void LearnFrom(const Run& run, Outcome outcome);

  size_t sweep_left() const { return sweep_.size(); }
  std::optional<Case> NextOfSweep();
  // Nothing if no new one can be found.
  std::optional<Case> NextCombination();
  // The functions that the program's files link to, could fail, and have never been called.
  std::vector<std::string> NeverCalled() const;

 private:
  std::string SelectorOf(const Trace& trace, const Process& process, const std::string& site) const;
  // Returns how many of them are new.
  size_t AddCalls(const Run& run);
  void AddPackets(const std::vector<RunPointer>& clean_runs);
  void Add(Target& target, const Candidate& candidate, Injections faults);
  bool IsNew(const Injections& faults);
  uint64_t Draw(size_t bound);

  std::deque<Target>& targets_;
  Symbols& symbols_;
  const uint64_t seed_;
  const Shard shard_;
  uint64_t draws_;
  bool has_peers_ = false;
  std::multimap<std::pair<Rank, uint64_t>, Case> sweep_;
  std::set<std::tuple<std::string, std::string, uint64_t>> calls_;  // Process, site and number.
  std::map<std::pair<std::string, std::string>, Target*> sites_;
  std::set<std::string> functions_;
  std::set<std::string> files_;
  std::set<std::set<std::string>> tried_;
  Injections singles_;
  Injections survived_;              // Errors after which the command has passed all the same.
  std::vector<Injections> parents_;  // What combinations build on, the better ones several times.
};

}  // namespace uroce::explore
