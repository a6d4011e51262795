#pragma once

#include <unistd.h>

#include <cstdint>
#include <deque>
#include <optional>
#include <utility>

#include "verbs_provider/runtime/guarded_channel.h"

namespace uroce::verbs_provider {

// The events of a completion channel or of a context, which libibverbs reads from a socket.
//
// Only the oldest event is in the socket. So the socket never fills, and the events of an object
// that is destroyed can be taken back, as the kernel does.
class EventQueue {
 public:
  struct Event {
    uint64_t element;
    uint32_t type = 0;
    uint32_t reserved = 0;
  };

  // A completion event is only the element.
  EventQueue(int socket, size_t event_bytes) : socket_(socket), event_bytes_(event_bytes) {}

  // `delivered`, if any, counts the event once the program has read it.
  void Push(Event event, uint32_t* delivered);
  // Returns the element of the first event that `work` pushes, which then counts as read. The queue
  // must be empty.
  template <typename Work>
  std::optional<uint64_t> Intercept(Work work) {
    intercepting_ = true;
    work();
    intercepting_ = false;
    return std::exchange(intercepted_, std::nullopt);
  }
  bool empty() const { return entries_.empty(); }
  // Whether a read of the socket waits for an event.
  bool Blocks() const;
  // Called after libibverbs has read an event.
  void OnRead();
  // Takes back the unread events with that counter, which is then final.
  void Withdraw(uint32_t* delivered);
  // Once no event is left, a wait for one fails, as it does when Linux has removed a device.
  void End();

 private:
  static constexpr size_t kMaxEvents = 1 << 20;

  struct Entry {
    Event event;
    uint32_t* delivered;
  };

  // A forked child must leave the socket to its parent, and a program may have closed it.
  bool HasSocket() const {
    return getpid() == process_ && GuardedChannel::IdentityOf(socket_) == identity_;
  }
  void SendOldest();
  void ShutDown();

  int socket_;
  size_t event_bytes_;
  pid_t process_ = getpid();
  ino_t identity_ = GuardedChannel::IdentityOf(socket_);
  bool ending_ = false;
  bool shut_down_ = false;
  bool intercepting_ = false;
  std::optional<uint64_t> intercepted_;
  std::deque<Entry> entries_;
};

}  // namespace uroce::verbs_provider
