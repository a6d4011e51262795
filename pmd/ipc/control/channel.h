#pragma once

#include <cerrno>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "pmd/ipc/os/descriptor.h"
#include "roce/wire/bytes.h"

namespace uroce::pmd {

// Both ends must come from builds with the same messages and shared-memory layouts.
inline constexpr uint16_t kProtocolVersion = 1;

inline constexpr size_t kMaxMessageBytes = 32 * 1024;
inline constexpr size_t kMaxMessageDescriptors = 8;

// A message's body is a trivially copyable struct with a `kType`. A request also names its
// `Reply`. Each family of messages numbers its types from one of these bases.
inline constexpr uint16_t kSessionMessages = 0x100;
inline constexpr uint16_t kVerbsMessages = 0x200;
inline constexpr uint16_t kXrcMessages = 0x300;
inline constexpr uint16_t kCmMessages = 0x400;
inline constexpr uint16_t kReplyType = 0;

struct Empty {};

// One datagram of the control protocol.
struct Message {
  uint16_t type = kReplyType;
  int error = 0;  // An errno. A reply that has one has no body.
  std::string body;
  std::string text;  // Whatever has no fixed size.
  std::vector<Descriptor> descriptors;

  template <typename Body>
  static Message Of(uint16_t type, const Body& body, std::string text = {}) {
    static_assert(std::is_trivially_copyable_v<Body>);
    // Padding would leak memory's old contents, and make valgrind blame the program.
    Body sent = body;
#if __has_builtin(__builtin_clear_padding)
    // After a long array of structs, GCC 12 clears the wrong bytes. Only the engine's large
    // replies have one.
    if constexpr (sizeof(Body) <= 256) __builtin_clear_padding(&sent);
#endif
    return {.type = type,
            .body = std::string(reinterpret_cast<const char*>(&sent), sizeof sent),
            .text = std::move(text)};
  }

  template <typename Body>
  std::optional<Body> As() const {
    if (body.size() != sizeof(Body)) return std::nullopt;
    return roce::LoadRaw<Body>(reinterpret_cast<const uint8_t*>(body.data()));
  }

  // Adds a duplicate of each descriptor. Returns false if the process has run out of them.
  bool Attach(std::span<const int> fds);
};

// What a request came to: an errno, or the reply.
template <typename Reply>
struct Answer {
  int error = 0;
  Reply reply{};
  std::string text;
  std::vector<Descriptor> descriptors;
};

// One end of a sequenced-packet Unix socket. Its calls return 0 or an errno, and go on after EINTR.
// ECONNRESET means that the other end has gone, and EPROTO that it has another version.
class Channel {
 public:
  Channel() = default;
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  // Returns both ends, which are invalid on failure.
  static std::pair<Channel, Channel> Pair();

  int fd() const { return socket_.get(); }
  bool valid() const { return socket_.valid(); }

  enum class Wait : bool { kNo, kYes };
  int Send(const Message& message, Wait wait = Wait::kYes) const;
  int Receive(Message& message, Wait wait = Wait::kYes) const;

  // Sends a request and waits for its reply. Callers on several threads must take turns.
  template <typename Request>
  Answer<typename Request::Reply> Call(const Request& request, std::string text = {},
                                       std::span<const int> fds = {}) const {
    Message message = Message::Of(Request::kType, request, std::move(text));
    if (!message.Attach(fds)) return {.error = EMFILE};
    if (const int error = Send(message); error != 0) return {.error = error};
    // Its descriptors are closed first, since the reply's may need their numbers.
    message = {};
    return AwaitReply<Request>();
  }
  template <typename Request>
  Answer<typename Request::Reply> AwaitReply() const {
    Message message;
    int error = Receive(message);
    if (error == 0) error = message.type == kReplyType ? message.error : EPROTO;
    if (error != 0) return {.error = error, .text = std::move(message.text)};
    const auto reply = message.As<typename Request::Reply>();
    if (!reply) return {.error = EPROTO};
    return {0, *reply, std::move(message.text), std::move(message.descriptors)};
  }

 private:
  Descriptor socket_;
};

}  // namespace uroce::pmd
