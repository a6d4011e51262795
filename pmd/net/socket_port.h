#pragma once

#include <functional>
#include <optional>

#include "pmd/ipc/os/frame_listener.h"
#include "pmd/ipc/os/frame_stream.h"
#include "pmd/ipc/rings/wire_clock.h"
#include "pmd/net/dpdk.h"
#include "pmd/net/network.h"
#include "pmd/server/event_loop.h"
#include "roce/counters.h"

namespace uroce::pmd {

// --socket: a cable to the one VM or simulated device that has connected. Its link is up meanwhile.
class SocketPort {
 public:
  // From here on processes wait. Only what the engine itself sends can go on to the limit.
  static constexpr size_t kBacklogBytes = 256 * 1024;
  static constexpr size_t kMaxUnsentBytes = 16 << 20;

  // `why_down` is a sentence for the user, and empty when the link comes up.
  using LinkListener = std::function<void(const std::string& why_down)>;

  SocketPort(std::string path, EventLoop& loop, roce::Counters& counters);

  // Empty if it listens.
  const std::string& error() const { return listener_.error(); }
  bool link_up() const { return peer_.has_value(); }
  void OnLinkChanged(LinkListener listener) { on_link_ = std::move(listener); }

  const WireClock& clock() const { return clock_; }
  void ShareClockIn(WireClock& copy) { shared_clock_ = &copy; }

  // Returns whether anything had come.
  bool Receive(FrameSink take);
  // Takes all the frames.
  size_t Transmit(std::span<rte_mbuf*> frames);
  bool Backlogged() const { return peer_ && peer_->stream.unsent_bytes() >= kBacklogBytes; }

 private:
  struct Peer {
    Peer(Descriptor socket, EventLoop& loop, EventLoop::Callback on_ready)
        : stream(std::move(socket)), watch(loop, stream.fd(), std::move(on_ready)) {}

    FrameStream stream;
    EventLoop::Watch watch;
    bool awaits_room = false;
    // If it drives the clock: what it said last, and the real time that this may have taken.
    std::optional<roce::Duration> time;
    roce::Time earliest{};
    std::optional<roce::Duration> ahead;  // What it has said since, while it waits for an answer.
  };

  void Accept();
  void Flush();
  void Drop(const std::string& what_it_did);
  void OnText(std::string_view line);
  void Advance();

  EventLoop& loop_;
  roce::Counters& counters_;
  FrameListener listener_;
  EventLoop::Watch listener_watch_;
  std::optional<Peer> peer_;
  LinkListener on_link_ = [](const std::string&) {};
  WireClock clock_;
  WireClock* shared_clock_ = &clock_;
  EventLoop::Timer pace_timer_;
};

}  // namespace uroce::pmd
