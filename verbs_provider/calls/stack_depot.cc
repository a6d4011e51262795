#include "verbs_provider/calls/stack_depot.h"

#include <unwind.h>

namespace uroce::verbs_provider {
namespace {

constexpr size_t kMaxFrames = 32;
constexpr size_t kMaxStacks = 1 << 16;
constexpr size_t kMaxStartingPlaces = 1 << 12;
constexpr size_t kMaxStacksOfAPlace = 64;

struct Unwinding {
  Stack stack;
  std::vector<const uintptr_t*> places;
  const void* above;  // Frames below this are the depot's own.
  bool places_known = true;
};

// Where a call leaves its return address, given the caller's stack pointer. Null if that varies.
const uintptr_t* PlaceOfReturnAddress([[maybe_unused]] const uintptr_t* stack_pointer) {
#ifdef __x86_64__
  return stack_pointer - 1;
#else
  return nullptr;
#endif
}

_Unwind_Reason_Code AddFrame(_Unwind_Context* frame, void* argument) {
  Unwinding& unwinding = *static_cast<Unwinding*>(argument);
  int in_signal_frame = 0;
  const uintptr_t address = _Unwind_GetIPInfo(frame, &in_signal_frame);
  const auto* stack_pointer = reinterpret_cast<const uintptr_t*>(_Unwind_GetCFA(frame));
  if (address == 0) return _URC_END_OF_STACK;
  if (unwinding.stack.empty() && stack_pointer <= unwinding.above) return _URC_NO_REASON;
  const uintptr_t* place = PlaceOfReturnAddress(stack_pointer);
  if (place == nullptr || in_signal_frame != 0 || *place != address) unwinding.places_known = false;
  unwinding.stack.push_back(address);
  unwinding.places.push_back(place);
  return unwinding.stack.size() < kMaxFrames ? _URC_NO_REASON : _URC_END_OF_STACK;
}

}  // namespace

bool StackDepot::KnownStack::Recurs() const {
  // In this order no place is read unless all frames below it are the same, so it is on this stack.
  for (size_t i = 0; i < places.size(); ++i) {
    if (*places[i] != (*stack)[i]) return false;
  }
  return true;
}

const Stack* StackDepot::Keep(Stack stack) {
  if (stacks_.size() == kMaxStacks && !stacks_.contains(stack)) return &*stacks_.begin();
  return &*stacks_.insert(std::move(stack)).first;
}

[[gnu::noinline]] const Stack* StackDepot::Capture() {
  const void* frame = __builtin_frame_address(0);
  if (known_stacks_.size() == kMaxStartingPlaces) known_stacks_.clear();
  std::vector<KnownStack>& known_stacks = known_stacks_[frame];
  for (const KnownStack& known : known_stacks) {
    if (known.Recurs()) return known.stack;
  }
  Unwinding unwinding{.above = frame};
  _Unwind_Backtrace(AddFrame, &unwinding);
  const Stack* stack = Keep(std::move(unwinding.stack));
  if (unwinding.places_known && !stack->empty()) {
    if (known_stacks.size() == kMaxStacksOfAPlace) known_stacks.clear();
    known_stacks.push_back({stack, std::move(unwinding.places)});
  }
  return stack;
}

}  // namespace uroce::verbs_provider
