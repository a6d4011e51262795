#pragma once

#include <linux/filter.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <span>

#include "pmd/ipc/os/descriptor.h"
#include "roce/wire/address.h"

// Applications call these too. So they go past libc, where rsockets may stand in for the kernel and
// a thread could be cancelled.
namespace uroce::pmd {

inline uint8_t FamilyOf(const roce::Gid& address) { return address.IsIpv4() ? AF_INET : AF_INET6; }

// An address and a port, as the socket calls take them.
class SocketAddress {
 public:
  SocketAddress() = default;
  // `interface` counts only for IPv6 addresses that need a scope.
  SocketAddress(const roce::Gid& address, uint16_t port, uint32_t interface = 0);
  static SocketAddress Any(int family, uint16_t port);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  static constexpr socklen_t size() { return sizeof storage_; }
  int family() const { return storage_.sin6_family; }
  uint16_t port() const { return ntohs(storage_.sin6_port); }
  roce::Gid address() const;

 private:
  sockaddr_in6 storage_{};  // Or a sockaddr_in, which starts with the same family and port.
};

// Non-blocking.
Descriptor OpenSocket(int family, int type);
// The same, and for its own family alone.
Descriptor OpenUdpSocket(int family);

// These return 0 or an errno.
int SetOption(int socket, int level, int option, int value);
int Bind(int socket, const SocketAddress& address);

void AttachFilter(int socket, std::span<const sock_filter> program);
// Has the kernel free whatever arrives, without queueing it.
void DiscardInput(int socket);
// Asks for large buffers. Without CAP_NET_ADMIN, net.core.rmem_max and wmem_max cap them.
void EnlargeBuffers(int socket);

}  // namespace uroce::pmd
