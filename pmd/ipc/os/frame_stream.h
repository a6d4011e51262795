#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "pmd/ipc/os/descriptor.h"

// Header only, so that the conformance agent builds by itself.
namespace uroce::pmd {

// A stream socket on which each Ethernet frame follows its length in four big-endian bytes, as in
// QEMU's stream back end. A length with its top bit set is followed by a line of text instead.
class FrameStream {
 public:
  static constexpr uint32_t kTextBit = 1U << 31;
  static constexpr uint32_t kLeastFrameBytes = 14;
  static constexpr uint32_t kMostFrameBytes = 65535 + 18;
  static constexpr uint32_t kMostTextBytes = 256 * 1024;

  struct Message {
    bool is_text;
    std::string_view bytes;  // They last until the next message is taken.
  };

  explicit FrameStream(Descriptor socket) : socket_(std::move(socket)) {}

  int fd() const { return socket_.get(); }
  // Why no more messages will come, as what the peer did. Empty until then.
  const std::string& problem() const { return problem_; }
  // Whether that was an orderly end.
  bool hung_up() const { return problem_ == kHungUp; }
  size_t unsent_bytes() const { return unsent_.size(); }

  void AddFrame(const uint8_t* frame, size_t size) {
    Add(0, {reinterpret_cast<const char*>(frame), size});
  }
  void AddText(std::string_view text) { Add(kTextBit, text); }

  // Sends what the socket has room for. The loss of the peer shows when it is read.
  void Flush() {
    if (unsent_.empty()) return;
    const ssize_t sent = send(fd(), unsent_.data(), unsent_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent >= 0 || (errno != EAGAIN && errno != EINTR)) unsent_.erase(0, sent);
  }

  // The next message, if all of it has come.
  std::optional<Message> Take() {
    while (problem_.empty()) {
      const std::string_view rest = std::string_view(received_).substr(taken_);
      if (rest.size() >= kLengthBytes) {
        uint32_t word = 0;
        for (const char byte : rest.substr(0, kLengthBytes)) {
          word = word << 8 | static_cast<uint8_t>(byte);
        }
        const uint32_t size = word & ~kTextBit;
        const bool is_text = size != word;
        if (is_text ? size > kMostTextBytes : size < kLeastFrameBytes || size > kMostFrameBytes) {
          problem_ = "sent the length " + std::to_string(word) + ", but a frame has 14 to " +
                     std::to_string(kMostFrameBytes) +
                     " bytes, after a length of 4 big-endian bytes";
          break;
        }
        if (rest.size() >= kLengthBytes + size) {
          taken_ += kLengthBytes + size;
          return Message{is_text, rest.substr(kLengthBytes, size)};
        }
      }
      if (!Read()) break;
    }
    return std::nullopt;
  }

  // Sends and waits until there is a message, a problem, or the deadline.
  std::optional<Message> Await(std::chrono::steady_clock::time_point deadline) {
    using std::chrono::milliseconds, std::chrono::steady_clock;
    while (true) {
      // The time comes first, so that being descheduled here cannot hide a message.
      const auto left = std::chrono::ceil<milliseconds>(deadline - steady_clock::now());
      Flush();
      const std::optional<Message> message = Take();
      if (message || !problem_.empty() || left.count() <= 0) return message;
      pollfd waiter{fd(), static_cast<int16_t>(POLLIN | (unsent_.empty() ? 0 : POLLOUT))};
      poll(&waiter, 1, static_cast<int>(left.count()));
    }
  }

 private:
  static constexpr size_t kLengthBytes = 4;
  static constexpr char kHungUp[] = "hung up";

  void Add(uint32_t flag, std::string_view bytes) {
    const uint32_t word = flag | static_cast<uint32_t>(bytes.size());
    for (const int shift : {24, 16, 8, 0}) unsent_.push_back(static_cast<char>(word >> shift));
    unsent_.append(bytes);
  }

  bool Read() {
    received_.erase(0, std::exchange(taken_, 0));
    std::array<char, 65536> chunk;  // NOLINT(*-member-init): recv() fills it.
    const ssize_t got = recv(fd(), chunk.data(), chunk.size(), MSG_DONTWAIT);
    if (got > 0) {
      received_.append(chunk.data(), got);
    } else if (got == 0 || errno == ECONNRESET) {
      problem_ = received_.empty() ? kHungUp : "hung up in the middle of a message";
    } else if (errno != EAGAIN && errno != EINTR) {
      problem_ = std::string("was lost: ") + std::strerror(errno);
    }
    return got > 0;
  }

  Descriptor socket_;
  std::string received_;
  size_t taken_ = 0;
  std::string unsent_;
  std::string problem_;
};

// A simulator that drives the clock says `time NS` for how far it has come, and then waits for
// `until NS`, which is how far it may go on.
inline std::optional<std::chrono::nanoseconds> ParseTimeLine(std::string_view line) {
  constexpr std::string_view kWord = "time ";
  constexpr int64_t kLatestNs = int64_t{1} << 60;
  if (!line.starts_with(kWord)) return std::nullopt;
  int64_t ns = 0;
  const auto [end, error] =
      std::from_chars(line.data() + kWord.size(), line.data() + line.size(), ns);
  if (error != std::errc() || end != line.data() + line.size() || ns < 0 || ns > kLatestNs) {
    return std::nullopt;
  }
  return std::chrono::nanoseconds(ns);
}

inline std::string UntilLine(std::chrono::nanoseconds time) {
  return "until " + std::to_string(time.count());
}

}  // namespace uroce::pmd
