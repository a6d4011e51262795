#pragma once

// A device's end of uroce's frame socket, for a test bench in C++. It needs nothing of uroce's, so
// you can copy it. docs/simulated-devices.md describes the protocol.

#include <arpa/inet.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <functional>
#include <optional>
#include <string>

class Link {
 public:
  using Agent = std::function<std::string(const std::string& request)>;

  // Waits up to a minute for uroce to listen.
  Link(const std::string& path, Agent agent) : agent_(std::move(agent)) {
    sockaddr_un address{.sun_family = AF_UNIX};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    const int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    for (int tries = 0; connect(fd, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0;
         ++tries) {
      if (tries == 6000) {
        perror(path.c_str());
        exit(1);
      }
      usleep(10'000);
    }
    in_ = fdopen(fd, "r");
    out_ = fdopen(dup(fd), "w");
  }

  void Send(const std::string& frame) { Write(0, frame); }

  // Tells the time, and returns the time to run until, or nothing if uroce has hung up.
  // Meanwhile frames join `arrived`, and the agent answers requests.
  std::optional<uint64_t> Turn(uint64_t nanoseconds) {
    Write(kText, "time " + std::to_string(nanoseconds));
    for (uint32_t length = 0; fread(&length, sizeof length, 1, in_) == 1;) {
      length = ntohl(length);
      std::string message(length & ~kText, 0);
      if (fread(message.data(), message.size(), 1, in_) != 1) break;
      if ((length & kText) == 0) {
        arrived.push_back(message);
      } else if (message.starts_with("until ")) {
        return std::stoull(message.substr(6));
      } else {
        Write(kText, agent_(message));
      }
    }
    return std::nullopt;
  }

  std::deque<std::string> arrived;

 private:
  static constexpr uint32_t kText = 1U << 31;

  void Write(uint32_t kind, const std::string& message) {
    const uint32_t length = htonl(kind | static_cast<uint32_t>(message.size()));
    fwrite(&length, sizeof length, 1, out_);
    fwrite(message.data(), message.size(), 1, out_);
    if (kind == kText) fflush(out_);
  }

  Agent agent_;
  FILE* in_;
  FILE* out_;
};

// The text after ` NAME=` in a request.
inline const char* FieldOf(const std::string& request, const std::string& name) {
  const size_t at = request.find(" " + name + "=");
  return at == std::string::npos ? "" : &request[at + name.size() + 2];
}

inline uint64_t NumberOf(const std::string& request, const std::string& name) {
  return strtoull(FieldOf(request, name), nullptr, 10);
}

inline std::string HexOf(const uint8_t* bytes, size_t size) {
  std::string text;
  for (size_t i = 0; i < size; ++i)
    text += {"0123456789abcdef"[bytes[i] >> 4], "0123456789abcdef"[bytes[i] & 15]};
  return text;
}
