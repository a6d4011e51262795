#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "pmd/ipc/rings/pause_records.h"
#include "pmd/ipc/rings/ring.h"
#include "roce/counters.h"
#include "roce/time.h"

namespace uroce::pmd {

// Processes that have a device open, with the engine as the first.
inline constexpr uint32_t kMaxProcesses = 1024;
inline constexpr uint32_t kEngineSlot = 0;

// What a process wants to be woken for.
enum class Attention : uint32_t {
  kNothing,   // It is awake, or will look soon.
  kOneSided,  // Its program polls, but may have stopped to watch its memory.
  kAnything,
};

// Memory that the engine and all its applications share, with a slot for each.
struct Board {
  struct Slot {
    alignas(2 * kCacheLine) std::atomic<Attention> attention;
    std::atomic<uint32_t> napping;  // A futex, set while the program naps in a poll.
    alignas(2 * kCacheLine) roce::Counters counters;
  };
  std::array<Slot, kMaxProcesses> slots;
  PauseRecords pauses;
};

// Wakes a process, at the cost of a system call only if it has asked for that. If a program has
// closed the descriptor, whichever file has its number now is left alone.
class Doorbell {
 public:
  Doorbell() = default;
  Doorbell(Board::Slot& slot, Descriptor eventfd) : slot_(&slot), eventfd_(std::move(eventfd)) {}
  Doorbell(Doorbell&&) = default;
  Doorbell& operator=(Doorbell&& other) noexcept {
    std::swap(slot_, other.slot_);
    const Doorbell old(std::exchange(eventfd_, std::move(other.eventfd_)));
    return *this;
  }
  ~Doorbell() {
    if (!IsIntact()) eventfd_.Release();
  }

  static Descriptor CreateFile();
  int fd() const { return eventfd_.get(); }
  bool IsIntact() const;

  // Call it after publishing. `needed` is the least attention that the news deserves.
  void Ring(Attention needed = Attention::kAnything) const {
    FullFence();
    if (slot_->napping.load(std::memory_order_relaxed) != 0) EndNap();
    if (slot_->attention.load(std::memory_order_relaxed) >= needed &&
        slot_->attention.exchange(Attention::kNothing) != Attention::kNothing) {
      Kick();
    }
  }
  void Kick() const;

  // For the owner, who must look at its rings once more after arming and before sleeping.
  void Arm(Attention attention) const {
    slot_->attention.store(attention);
    FullFence();
  }
  // The same for a program that polls: any ring after ArmNap() ends the Nap() that follows.
  void ArmNap() const {
    slot_->napping.store(1);
    FullFence();
  }
  void Nap(roce::Duration longest) const;
  // Returns whether it had been rung.
  bool Clear() const;

 private:
  explicit Doorbell(Descriptor eventfd) : eventfd_(std::move(eventfd)) {}
  void EndNap() const;

  Board::Slot* slot_ = nullptr;
  Descriptor eventfd_;
};

// Lets the calling thread, which works in short bursts, preempt programs that spin.
void PreferPromptWakeUps();

}  // namespace uroce::pmd
