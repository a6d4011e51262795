#pragma once

#include <set>

#include "tools/explore/pool.h"

namespace uroce::explore {

// What the command does when no fault strikes it.
struct Baseline {
  void Add(const Run& run);

  // How many objects a process of that name has left at most, of a kind or from a site.
  size_t LeftOver(const std::string& name, const std::string& kind_or_site) const;
  bool IsDaemon(const Process& process) const { return daemons.contains(process.Label()); }

  std::multiset<roce::Duration> durations;
  roce::Duration duration{};         // Their median.
  std::set<std::string> daemons;     // The labels of processes that do not end by themselves.
  std::set<Stack> idle_stacks;       // Where their threads wait when there is no work.
  std::set<std::string> failing;     // The names of those that end with an error.
  std::set<std::string> lines;       // Of the output, as GistOf() gives them.
  std::set<std::string> signatures;  // Of the symptoms that need no fault.
  std::map<std::pair<std::string, std::string>, size_t> left_over;
};

// A line without the words that have digits, which differ from run to run.
std::string GistOf(std::string_view line);

// The live objects of a process, counted by kind and by site.
std::map<std::string, size_t> CountObjects(const Process& process);

}  // namespace uroce::explore
