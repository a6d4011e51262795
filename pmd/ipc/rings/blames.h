#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace uroce::pmd {

// For each requester, the fault that has struck its connection since it last made progress. The
// engine writes it, and a process reads it to explain a failure without waiting for the engine.
class Blames {
 public:
  // `deed` is what the fault did to a frame, such as "dropped".
  void Note(uint32_t qp, std::string_view spec, std::string_view deed);
  void Forget(uint32_t qp);
  void ForgetAll() { ++era_; }

  // Empty if no fault is to blame.
  std::string Describe(uint32_t qp) const;

 private:
  struct Entry {
    uint32_t qp;
    uint32_t era;
    uint64_t frames;
    std::array<char, 256> spec;
    std::array<char, 48> deed;
  };

  bool Holds(const Entry& entry, uint32_t qp) const { return entry.qp == qp && entry.era == era_; }

  // Only the pages in use take memory. Of two QPs with one place, the last one struck has it.
  std::array<Entry, 16384> entries_;
  uint32_t era_;
};

}  // namespace uroce::pmd
