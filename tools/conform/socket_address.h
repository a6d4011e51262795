#pragma once

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>

namespace uroce::conform {

// An IPv4 or IPv6 address and a port, for both ends of the control connection.
struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  // Takes only numeric addresses, since one must name exactly one GID.
  static std::optional<SocketAddress> Parse(const std::string& host, uint16_t port) {
    const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) return {};
    SocketAddress address{.size = found->ai_addrlen};
    std::memcpy(&address.storage, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return address;
  }

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  int family() const { return storage.ss_family; }
  // Both families keep the port in the same place.
  void SetPort(uint16_t port) { reinterpret_cast<sockaddr_in*>(&storage)->sin_port = htons(port); }
};

// Bounds each connect() and accept() on a socket.
inline void LimitWaits(int socket, int seconds) {
  const timeval limit{.tv_sec = seconds};
  setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
}

using GidBytes = std::array<uint8_t, 16>;

// All zero for an address of another family.
inline GidBytes GidOf(const sockaddr* address) {
  GidBytes gid{};
  if (address->sa_family == AF_INET6) {
    std::memcpy(gid.data(), &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr, 16);
  } else if (address->sa_family == AF_INET) {
    gid[10] = gid[11] = 0xFF;
    std::memcpy(&gid[12], &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, 4);
  }
  return gid;
}

}  // namespace uroce::conform
