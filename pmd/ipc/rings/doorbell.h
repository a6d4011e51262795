#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "pmd/ipc/os/cache.h"
#include "pmd/ipc/os/descriptor.h"
#include "roce/time.h"

namespace uroce::pmd {

// A lane is a share of a process's QPs, with a lock, rings and a doorbell of its own.
inline constexpr uint32_t kMaxLanes = 16;

// What the reader of some rings wants to be woken for.
enum class Attention : uint32_t {
  kNothing,   // It is awake, or will look soon.
  kOneSided,  // Its program polls, but may have stopped to watch its memory.
  kAnything,
};

// Wakes a reader, at the cost of a system call only if it has asked for that. A lane's thread
// sleeps on a futex. The engine also waits for sockets, so its doorbell has an eventfd.
class Doorbell {
 public:
  // The shared memory of one process's doorbells.
  struct States {
    struct alignas(2 * kCacheLine) Lane {
      std::atomic<Attention> attention;
      std::atomic<uint32_t> thread;  // The first lane of the thread that serves this one.
      std::atomic<uint32_t> rung;    // That thread's futex, with a bit for each lane.
    };
    std::array<Lane, kMaxLanes> lanes;
    // The futex of threads that nap in a poll, with a bit for each lane that they wait for.
    alignas(2 * kCacheLine) std::atomic<uint32_t> napping;
  };

  Doorbell(States& states, uint32_t lane, int eventfd = -1)
      : states_(&states), state_(&states.lanes[lane]), eventfd_(eventfd) {}

  static Descriptor CreateEventFile();
  // False if a program has closed the file, and its number may be another's.
  static bool IsEventFile(int fd);

  // Follows RingWriter::Publish() or RingReader::Release(). `needed` is the least attention that
  // the news deserves. Returns whether the reader had to be woken.
  bool Ring(Attention needed = Attention::kAnything) const {
    if (states_->napping != 0) EndNap();
    const bool asleep = state_->attention >= needed &&
                        state_->attention.exchange(Attention::kNothing) != Attention::kNothing;
    if (asleep) Kick();
    return asleep;
  }
  // Wakes the reader, whatever it has asked for.
  void Kick() const;

  // For the reader, who must look at its rings once more after arming and before sleeping.
  void Arm(Attention attention) const {
    state_->attention = attention;
    FullFence();
  }
  void ShareThreadOf(uint32_t lane) const { state_->thread = lane; }
  // These two are for a thread's first lane. The second gives a bit for each lane that has been
  // kicked since the last call.
  void Sleep(roce::Time until) const;
  uint32_t TakeRung() const { return state_->rung != 0 ? state_->rung.exchange(0) : 0; }
  // The same for a program that polls: a ring on one of `lanes` ends the Nap() that follows.
  void ArmNap(uint32_t lanes) const {
    states_->napping |= lanes;
    FullFence();
  }
  void Nap(uint32_t lanes, roce::Time until) const;

 private:
  uint32_t bit() const { return 1U << (state_ - states_->lanes.data()); }
  void EndNap() const;

  States* states_;
  States::Lane* state_;
  int eventfd_;
};

// Lets the calling thread, which works in short bursts, preempt programs that spin.
void PreferPromptWakeUps();

}  // namespace uroce::pmd
