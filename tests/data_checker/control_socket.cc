#include "tests/data_checker/control_socket.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <string>

#include "tests/data_checker/failure.h"

namespace uroce::tests {
namespace {

constexpr int kDialsPerSecond = 100;

template <typename T>
void SetOption(int fd, int level, int name, const T& value) {
  setsockopt(fd, level, name, &value, sizeof value);
}

void LimitWaits(int fd, const Options& options) {
  SetOption(fd, SOL_SOCKET, SO_RCVTIMEO, timeval{.tv_sec = options.patience_seconds});
}

// Returns the first socket that `use` accepts, or -1.
int OpenSocket(const char* host, int family, uint16_t port, bool (*use)(int, const addrinfo&)) {
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_family = family, .ai_socktype = SOCK_STREAM};
  addrinfo* addresses = nullptr;
  const int error = getaddrinfo(host, std::to_string(port).c_str(), &hints, &addresses);
  if (error != 0) Fail("cannot resolve '%s': %s", host ? host : "", gai_strerror(error));
  int fd = -1;
  for (const addrinfo* address = addresses; address && fd < 0; address = address->ai_next) {
    fd = socket(address->ai_family, SOCK_STREAM, 0);
    if (fd >= 0 && !use(fd, *address)) close(std::exchange(fd, -1));
  }
  freeaddrinfo(addresses);
  return fd;
}

bool Listen(int fd, const addrinfo& address) {
  SetOption(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  SetOption(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  return bind(fd, address.ai_addr, address.ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0;
}

bool Connect(int fd, const addrinfo& address) {
  return connect(fd, address.ai_addr, address.ai_addrlen) == 0;
}

}  // namespace

ControlSocket::ControlSocket(int fd, const Options& options) : fd_(fd) {
  SetOption(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  LimitWaits(fd, options);
}

ControlSocket::~ControlSocket() {
  if (fd_ >= 0) close(fd_);
}

std::pair<ControlSocket, ControlSocket> ControlSocket::Pair(const Options& options) {
  std::array<int, 2> fds{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, fds.data()) != 0) FailWithErrno("make a socket pair");
  return {ControlSocket(fds[0], options), ControlSocket(fds[1], options)};
}

void ControlSocket::CheckPeerIsAlive() const {
  char byte = 0;
  if (recv(fd_, &byte, 1, MSG_PEEK | MSG_DONTWAIT) == 0) Fail("the peer has gone");
}

void ControlSocket::SendBytes(const void* data, size_t size) const {
  if (send(fd_, data, size, MSG_NOSIGNAL) != static_cast<ssize_t>(size)) Fail("the peer has gone");
}

void ControlSocket::ReceiveBytes(void* data, size_t size) const {
  for (size_t done = 0; done < size;) {
    const ssize_t received = recv(fd_, static_cast<char*>(data) + done, size - done, 0);
    if (received > 0) {
      done += received;
    } else if (received < 0 && errno == EAGAIN) {
      Fail("the peer said nothing within --patience");
    } else if (received == 0 || errno != EINTR) {
      Fail("the peer has gone");
    }
  }
}

Rendezvous::Rendezvous(const Options& options) : options_(options) {
  if (!options.is_server()) return;
  listener_ = OpenSocket(nullptr, AF_INET6, options.tcp_port, Listen);
  if (listener_ < 0) listener_ = OpenSocket(nullptr, AF_INET, options.tcp_port, Listen);
  if (listener_ < 0) FailWithErrno("listen on --port");
  LimitWaits(listener_, options);
}

ControlSocket Rendezvous::Meet() const {
  if (!options_.is_server()) return Dial();
  const int fd = accept(listener_, nullptr, nullptr);
  if (fd < 0) Fail("no client came within --patience");
  return {fd, options_};
}

ControlSocket Rendezvous::Dial() const {
  for (uint32_t dial = 0; dial < options_.patience_seconds * kDialsPerSecond; ++dial) {
    const int fd = OpenSocket(options_.server.c_str(), AF_UNSPEC, options_.tcp_port, Connect);
    if (fd >= 0) return {fd, options_};
    usleep(1'000'000 / kDialsPerSecond);
  }
  Fail("no server answered at %s port %u", options_.server.c_str(), options_.tcp_port);
}

}  // namespace uroce::tests
