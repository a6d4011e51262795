#pragma once

#include <atomic>
#include <cstdint>

#include "pmd/ipc/os/cache.h"
#include "pmd/ipc/os/descriptor.h"
#include "roce/time.h"

namespace uroce::pmd {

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
  // It lies in shared memory.
  struct alignas(2 * kCacheLine) State {
    std::atomic<Attention> attention;
    std::atomic<uint32_t> rung;  // The futex of the lane's thread.
  };
  // The futex of a program that naps in a poll. It may be polling any of its lanes.
  struct alignas(2 * kCacheLine) Napping : std::atomic<uint32_t> {};

  Doorbell(State& state, Napping& napping, int eventfd = -1)
      : state_(&state), napping_(&napping), eventfd_(eventfd) {}

  static Descriptor CreateEventFile();
  // False if a program has closed the file, and its number may be another's.
  static bool IsEventFile(int fd);

  // Follows RingWriter::Publish() or RingReader::Release(). `needed` is the least attention that
  // the news deserves.
  void Ring(Attention needed = Attention::kAnything) const {
    if (*napping_ != 0) EndNap();
    if (state_->attention >= needed &&
        state_->attention.exchange(Attention::kNothing) != Attention::kNothing) {
      Kick();
    }
  }
  // Wakes the reader, whatever it has asked for.
  void Kick() const;

  // For the reader, who must look at its rings once more after arming and before sleeping.
  void Arm(Attention attention) const {
    state_->attention = attention;
    FullFence();
  }
  // Returns whether the bell has rung since the last call.
  bool Sleep(roce::Time until) const;
  // The same for a program that polls: any ring after ArmNap() ends the Nap() that follows.
  void ArmNap() const {
    *napping_ = 1;
    FullFence();
  }
  void Nap(roce::Duration longest) const;

 private:
  void EndNap() const;

  State* state_;
  std::atomic<uint32_t>* napping_;
  int eventfd_;
};

// Lets the calling thread, which works in short bursts, preempt programs that spin.
void PreferPromptWakeUps();

}  // namespace uroce::pmd
