#pragma once

#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

#include "verbs_provider/process/guarded_channel.h"

namespace uroce::verbs_provider {

// The events of a completion channel or of a context, which libibverbs reads from a socket.
//
// Only the oldest event is in the socket. So the socket never fills, and the events of an object
// that is destroyed can be taken back, as the kernel does.
//
// Any thread may call it. In a forked child it leaves the socket to the parent, and does nothing.
class EventQueue {
 public:
  struct Event {
    uint64_t element;
    uint32_t type = 0;
    uint32_t reserved = 0;
  };

  using Count = std::atomic<uint32_t>;

  // A completion event is only the element.
  EventQueue(int socket, size_t event_bytes) : socket_(socket), event_bytes_(event_bytes) {}

  // `delivered`, if any, counts the event once the program has read it.
  void Push(Event event, Count* delivered);
  // The next event goes to the caller instead of the socket, and counts as read. Returns false if
  // there are events already, or another thread waits so.
  bool BeginIntercepting();
  bool intercepting() const { return intercepting_; }
  // Returns that event's element, if it has come.
  std::optional<uint64_t> EndIntercepting();

  // The lanes that its events come from, as bits.
  uint32_t lanes() const { return lanes_; }
  void AddLanes(uint32_t bits) { lanes_ |= bits; }

  // Whether a read of the socket waits for an event.
  bool Blocks() const;
  // Called after libibverbs has read an event.
  void OnRead();
  // Takes back the unread events with that counter, which is then final.
  void Withdraw(Count* delivered);
  // Once no event is left, a wait for one fails, as it does when Linux has removed a device.
  void End();

 private:
  static constexpr size_t kMaxEvents = 1 << 20;

  struct Entry {
    Event event;
    Count* delivered;
  };

  // It holds nothing in a forked child, where the mutex may never come free.
  std::unique_lock<std::mutex> Lock() {
    return getpid() == process_ ? std::unique_lock(mutex_) : std::unique_lock<std::mutex>();
  }
  // A program may have closed it.
  bool HasSocket() const { return GuardedChannel::IdentityOf(socket_) == identity_; }
  void PopOldest();
  void SendOldest();
  void ShutDown();

  int socket_;
  size_t event_bytes_;
  pid_t process_ = getpid();
  ino_t identity_ = GuardedChannel::IdentityOf(socket_);
  std::atomic<uint32_t> lanes_ = 0;
  std::mutex mutex_;
  bool ending_ = false;
  bool shut_down_ = false;
  std::atomic<bool> intercepting_ = false;
  std::optional<uint64_t> intercepted_;
  std::deque<Entry> entries_;
};

}  // namespace uroce::verbs_provider
