#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace uroce::explore {

// One fault of a search.
struct Injection {
  // Such as "fail=reg_mr,errno=EPERM,process=server,site=5f3a90c3,call=1".
  std::string Spec() const;

  std::string effect;  // The spec up to what follows.
  std::string process;
  std::string site;
  uint64_t call = 0;  // Of the site, if there is one. 0 for a fault of packets.

  std::string verb;
  std::string story;    // Such as "ibv_reg_mr failed with EPERM".
  bool hidden = false;  // A correct program gives the same result with it as without.
};

using Injections = std::vector<Injection>;

inline bool AreHidden(const Injections& faults) {
  return std::ranges::all_of(faults, &Injection::hidden);
}

// What one run is to be like.
struct Trial {
  Injections faults;
  bool strict = true;
  bool capture = false;
  bool settles = false;  // See WatchOptions.
  bool patient = false;  // It gets all its time, even if it stalls where others have never gone on.
};

inline std::string Injection::Spec() const {
  std::string spec = effect;
  if (!process.empty()) spec += ",process=" + process;
  if (!site.empty()) spec += ",site=" + site;
  if (call != 0) spec += ",call=" + std::to_string(call);
  return spec;
}

}  // namespace uroce::explore
