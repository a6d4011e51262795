#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "tests/data_checker/options.h"

namespace uroce::tests {

// A stream socket that carries the set-up between two processes. Any failure ends the process.
class ControlSocket {
 public:
  ControlSocket(int fd, const Options& options);
  ControlSocket(ControlSocket&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ~ControlSocket();

  // The two ends of a socket to a process that is yet to be forked.
  static std::pair<ControlSocket, ControlSocket> Pair(const Options& options);

  template <typename T>
  void Send(const T& value) const {
    static_assert(std::is_trivially_copyable_v<T>);
    SendBytes(&value, sizeof value);
  }
  template <typename T>
  T Receive() const {
    T value{};
    ReceiveBytes(&value, sizeof value);
    return value;
  }
  template <typename T>
  T Exchange(const T& mine) const {
    Send(mine);
    return Receive<T>();
  }
  // Returns once the peer has come to the same point.
  void Barrier() const { Exchange('.'); }
  void CheckPeerIsAlive() const;

 private:
  void SendBytes(const void* data, size_t size) const;
  void ReceiveBytes(void* data, size_t size) const;

  int fd_;
};

// Makes control sockets between the server and the client, also in their children.
class Rendezvous {
 public:
  explicit Rendezvous(const Options& options);

  ControlSocket Meet() const;

 private:
  ControlSocket Dial() const;

  const Options& options_;
  int listener_ = -1;
};

}  // namespace uroce::tests
