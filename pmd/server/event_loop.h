#pragma once

#include <sys/epoll.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "pmd/ipc/os/descriptor.h"
#include "roce/time.h"

namespace uroce::pmd {

// The engine's one thread waits here. A callback may destroy any Watch or Timer, its own included.
class EventLoop {
 public:
  using Callback = std::function<void()>;

  // Calls back for as long as a descriptor is ready. Destroy it before closing the descriptor.
  class Watch {
   public:
    Watch(EventLoop& loop, int fd, Callback on_ready, uint32_t events = EPOLLIN);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    void SetEvents(uint32_t events);

   private:
    EventLoop& loop_;
    int fd_;
    uint64_t id_;
  };

  class Timer {
   public:
    Timer(EventLoop& loop, Callback on_expiry) : loop_(loop), on_expiry_(std::move(on_expiry)) {}
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer() { Set(roce::kNever); }

    // Replaces the deadline. kNever stops the timer.
    void Set(roce::Time deadline);

   private:
    friend EventLoop;
    EventLoop& loop_;
    Callback on_expiry_;
    roce::Time deadline_ = roce::kNever;
    uint64_t id_ = loop_.next_id_++;
  };

  EventLoop();

  // Runs what is ready, waiting for something until `deadline` at the latest.
  void RunOnce(roce::Time deadline);
  // Within the callback of a Watch: what its descriptor is ready for.
  uint32_t ready_events() const { return ready_events_; }

 private:
  void FireTimers();

  Descriptor epoll_;
  uint64_t next_id_ = 0;
  uint32_t ready_events_ = 0;
  std::map<uint64_t, std::shared_ptr<Callback>> watches_;
  std::map<std::pair<roce::Time, uint64_t>, Timer*> timers_;
};

}  // namespace uroce::pmd
