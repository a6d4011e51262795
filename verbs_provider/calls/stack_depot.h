#pragma once

#include <cstdint>
#include <set>
#include <unordered_map>
#include <vector>

namespace uroce::verbs_provider {

// Return addresses, innermost first.
using Stack = std::vector<uintptr_t>;

// Keeps each distinct call stack once, so that equal stacks are equal pointers.
class StackDepot {
 public:
  // The calling thread's. It lasts as long as the depot.
  const Stack* Capture();
  const Stack* Keep(Stack stack);

 private:
  // Unwinding takes microseconds. But a stack is one seen before if it starts at the same place and
  // each return address still lies where it did.
  struct KnownStack {
    const Stack* stack = nullptr;
    std::vector<const uintptr_t*> places;

    bool Recurs() const;
  };

  std::set<Stack> stacks_{Stack()};
  std::unordered_map<const void*, std::vector<KnownStack>> known_stacks_;  // By innermost frame.
};

}  // namespace uroce::verbs_provider
