// Libc's free() calls munmap(), madvise() and sbrk() directly. This changes those calls, and not
// the functions themselves, which UCX, libfabric and Open MPI patch for their registration caches.

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "verbs_provider/shim/loaded_object.h"
#include "verbs_provider/shim/memory_calls.h"

namespace uroce::shim {
namespace {

// Where a direct call or jump keeps its 32 bits, and what they mean.
#if defined(__x86_64__)
constexpr size_t kInstructionStep = 1;
constexpr size_t kOpcodeBytes = 1;
constexpr intptr_t kReach = intptr_t{1} << 31;
constexpr uintptr_t kCountsFrom = 5;

// Other bytes pass for such a call only if they give the very address: about once in 2^39.
bool IsCall(const uint8_t* instruction, uint32_t /*word*/) { return (*instruction | 1) == 0xE9; }
intptr_t DistanceOf(uint32_t word) { return static_cast<int32_t>(word); }
uint32_t WithDistance(uint32_t /*word*/, intptr_t to) { return static_cast<uint32_t>(to); }
#else
constexpr size_t kInstructionStep = 4;
constexpr size_t kOpcodeBytes = 0;
constexpr intptr_t kReach = intptr_t{1} << 27;
constexpr uintptr_t kCountsFrom = 0;

bool IsCall(const uint8_t* /*instruction*/, uint32_t word) { return (word >> 26 & 0x1F) == 5; }
intptr_t DistanceOf(uint32_t word) { return static_cast<int32_t>(word << 6) >> 4; }
uint32_t WithDistance(uint32_t word, intptr_t to) {
  return (word & 0xFC000000) | (static_cast<uint32_t>(to >> 2) & 0x03FFFFFF);
}
#endif

// Calls `visit(start, end of the file's part, end)` for each segment with that permission, of the
// object that holds `address`.
template <typename Visit>
void ForEachSegment(uintptr_t address, uint32_t permission, Visit visit) {
  const std::optional<LoadedObject> object = LoadedObject::At(address);
  if (!object) return;
  for (const Elf64_Phdr& segment : object->segments()) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & permission) == 0) continue;
    const uintptr_t start = object->base() + segment.p_vaddr;
    visit(start, start + segment.p_filesz, start + segment.p_memsz);
  }
}

// Other threads may be running this code, so it stays executable.
bool StoreInCode(uintptr_t address, uint32_t word) {
  const uintptr_t page = address & -static_cast<uintptr_t>(getpagesize());
  const size_t size = address + sizeof word - page;
  auto* place = reinterpret_cast<char*>(address);
  if (mprotect(reinterpret_cast<void*>(page), size, PROT_READ | PROT_WRITE | PROT_EXEC) != 0) {
    return false;
  }
  std::memcpy(place, &word, sizeof word);
  __builtin___clear_cache(place, place + sizeof word);
  mprotect(reinterpret_cast<void*>(page), size, PROT_READ | PROT_EXEC);
  return true;
}

}  // namespace

bool RedirectCallsInLibc(std::span<const Detour> detours) {
  size_t found = 0;
  size_t changed = 0;
  ForEachSegment(detours.front().from, PF_X, [&](uintptr_t at, uintptr_t end, uintptr_t) {
    for (; at + kOpcodeBytes + sizeof(uint32_t) <= end; at += kInstructionStep) {
      const auto* instruction = reinterpret_cast<const uint8_t*>(at);
      uint32_t word = 0;
      std::memcpy(&word, instruction + kOpcodeBytes, sizeof word);
      if (!IsCall(instruction, word)) continue;
      for (const Detour& detour : detours) {
        if (at + kCountsFrom + DistanceOf(word) != detour.from) continue;
        ++found;
        const auto distance = static_cast<intptr_t>(detour.to - at - kCountsFrom);
        changed += distance >= -kReach && distance < kReach &&
                   StoreInCode(at + kOpcodeBytes, WithDistance(word, distance));
      }
    }
  });
  return found > 0 && changed == found;
}

// What a library has looked up with dlsym() lies among its variables that start as zero.
void RedirectPointersIn(const void* object, std::span<const Detour> detours) {
  const auto redirect = [detours](uintptr_t /*start*/, uintptr_t zeroed, uintptr_t end) {
    constexpr uintptr_t kStep = sizeof(uintptr_t);
    for (uintptr_t at = (zeroed + kStep - 1) & -kStep; at + kStep <= end; at += kStep) {
      uintptr_t& pointer = *reinterpret_cast<uintptr_t*>(at);
      for (const Detour& detour : detours) {
        if (pointer == detour.from) pointer = detour.to;
      }
    }
  };
  ForEachSegment(reinterpret_cast<uintptr_t>(object), PF_W, redirect);
}

}  // namespace uroce::shim
