#include "pmd/net/socket_port.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace uroce::pmd {
namespace {

// How far a simulator runs before it looks for our frames again.
constexpr roce::Duration kSimulatorStep = std::chrono::microseconds(10);

}  // namespace

SocketPort::SocketPort(std::string path, EventLoop& loop, roce::Counters& counters)
    : loop_(loop),
      counters_(counters),
      listener_(std::move(path)),
      listener_watch_(loop, listener_.fd(), [this] { Accept(); }),
      pace_timer_(loop, [this] { Advance(); }) {}

// The next peer waits until this one has gone.
void SocketPort::Accept() {
  Descriptor socket = listener_.Accept();
  if (!socket.valid()) return;
  listener_watch_.SetEvents(0);
  peer_.emplace(std::move(socket), loop_, [this] { Flush(); });
  on_link_("");
}

void SocketPort::Drop(const std::string& what_it_did) {
  const std::string why = absl::StrCat("the port is down: the peer on ", listener_.path(), " ",
                                       what_it_did, ". It may connect again");
  peer_.reset();
  pace_timer_.Set(roce::kNever);
  const roce::Time now = Now();
  for (WireClock* clock : {&clock_, shared_clock_}) clock->Release(now);
  listener_watch_.SetEvents(EPOLLIN);
  on_link_(why);
}

void SocketPort::Flush() {
  peer_->stream.Flush();
  const bool awaits_room = peer_->stream.unsent_bytes() > 0;
  if (std::exchange(peer_->awaits_room, awaits_room) == awaits_room) return;
  peer_->watch.SetEvents(awaits_room ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

bool SocketPort::Receive(FrameSink take) {
  size_t count = 0;
  for (; peer_ && count < kMaxBurst; ++count) {
    const std::optional<FrameStream::Message> message = peer_->stream.Take();
    if (!message) {
      if (!peer_->stream.problem().empty()) Drop(peer_->stream.problem());
      break;
    }
    const std::string_view bytes = message->bytes;
    if (message->is_text) {
      OnText(bytes);
    } else if (bytes.size() > kFrameRoom) {
      counters_.Add(roce::Counter::kDropOversize);
    } else {
      take({{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()}});
    }
  }
  return count > 0;
}

size_t SocketPort::Transmit(std::span<rte_mbuf*> frames) {
  for (rte_mbuf* frame : frames) {
    const roce::Bytes bytes = BytesOf(frame);
    if (peer_ && peer_->stream.unsent_bytes() < kMaxUnsentBytes) {
      peer_->stream.AddFrame(bytes.data(), bytes.size());
    } else {
      counters_.Add(roce::Counter::kDropQueueFull);
    }
  }
  FreeFrames(frames);
  if (peer_) Flush();
  return frames.size();
}

void SocketPort::OnText(std::string_view line) {
  constexpr size_t kQuotedBytes = 40;
  const std::optional<roce::Duration> time = ParseTimeLine(line);
  if (!time) {
    return Drop(absl::StrCat("said '", absl::CHexEscape(std::string(line.substr(0, kQuotedBytes))),
                             "' instead of `time NANOSECONDS`"));
  }
  if (peer_->ahead) return Drop("said the time again before it had `until`");
  if (peer_->stream.unsent_bytes() >= kMaxUnsentBytes)
    return Drop("says the time, but does not read");
  if (*time < peer_->time.value_or(*time)) return Drop("let its time go back");
  // A simulator that is faster than life would outrun our programs, and time them out.
  peer_->ahead = time;
  pace_timer_.Set(peer_->earliest + (*time - peer_->time.value_or(*time)));
}

void SocketPort::Advance() {
  const roce::Duration time = *std::exchange(peer_->ahead, std::nullopt);
  const roce::Time now = clock_.Now() + (time - peer_->time.value_or(time));
  for (WireClock* clock : {&clock_, shared_clock_}) clock->Set(now);
  peer_->time = time;
  peer_->earliest = Now();
  peer_->stream.AddText(UntilLine(time + kSimulatorStep));
  Flush();
}

}  // namespace uroce::pmd
