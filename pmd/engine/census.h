#pragma once

#include <map>
#include <string>

#include "faults/injector.h"

namespace uroce::pmd {

// Which kinds of packet each process sends, for `uroce explore` to aim its faults at.
class Census {
 public:
  void Count(const faults::Route& route, const roce::Packet& packet);
  // As records of the journal, and as many as fit in a message.
  std::string Records() const;

 private:
  struct Tally {
    std::string sender;  // Its fields of the record.
    bool reliable = false;
    uint64_t packets = 0;
  };

  std::map<std::pair<uint64_t, size_t>, Tally> tallies_;  // By flow and class.
};

}  // namespace uroce::pmd
