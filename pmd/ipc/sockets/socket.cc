#include "pmd/ipc/sockets/socket.h"

#include <sys/syscall.h>

#include <cerrno>

#include "roce/wire/bytes.h"

namespace uroce::pmd {
namespace {

constexpr int kSocketBufferBytes = 16 << 20;

}  // namespace

SocketAddress::SocketAddress(const roce::Gid& address, uint16_t port, uint32_t interface) {
  if (address.IsIpv4()) {
    const sockaddr_in ipv4{
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(address.ipv4())}};
    std::memcpy(&storage_, &ipv4, sizeof ipv4);
  } else {
    storage_ = {.sin6_family = AF_INET6,
                .sin6_port = htons(port),
                .sin6_addr = roce::LoadRaw<in6_addr>(address.bytes.data()),
                .sin6_scope_id = interface};
  }
}

SocketAddress SocketAddress::Any(int family, uint16_t port) {
  return {family == AF_INET ? roce::Gid::FromIpv4(INADDR_ANY) : roce::Gid{}, port};
}

roce::Gid SocketAddress::address() const {
  if (family() == AF_INET6) return roce::Gid::FromBytes(storage_.sin6_addr.s6_addr);
  const auto ipv4 = roce::LoadRaw<sockaddr_in>(reinterpret_cast<const uint8_t*>(&storage_));
  return roce::Gid::FromIpv4(ntohl(ipv4.sin_addr.s_addr));
}

Descriptor OpenSocket(int family, int type) {
  return Descriptor(
      static_cast<int>(syscall(SYS_socket, family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)));
}

Descriptor OpenUdpSocket(int family) {
  Descriptor udp = OpenSocket(family, SOCK_DGRAM);
  if (udp.valid() && family == AF_INET6) SetOption(udp.get(), IPPROTO_IPV6, IPV6_V6ONLY, 1);
  return udp;
}

int SetOption(int socket, int level, int option, int value) {
  return syscall(SYS_setsockopt, socket, level, option, &value, sizeof value) == 0 ? 0 : errno;
}

int Bind(int socket, const SocketAddress& address) {
  return syscall(SYS_bind, socket, address.get(), SocketAddress::size()) == 0 ? 0 : errno;
}

void AttachFilter(int socket, std::span<const sock_filter> program) {
  const sock_fprog filter{.len = static_cast<uint16_t>(program.size()),
                          .filter = const_cast<sock_filter*>(program.data())};
  syscall(SYS_setsockopt, socket, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);
}

void DiscardInput(int socket) {
  constexpr sock_filter kDiscard[] = {BPF_STMT(BPF_RET | BPF_K, 0)};
  AttachFilter(socket, kDiscard);
}

void EnlargeBuffers(int socket) {
  if (SetOption(socket, SOL_SOCKET, SO_RCVBUFFORCE, kSocketBufferBytes) != 0) {
    SetOption(socket, SOL_SOCKET, SO_RCVBUF, kSocketBufferBytes);
  }
  if (SetOption(socket, SOL_SOCKET, SO_SNDBUFFORCE, kSocketBufferBytes) != 0) {
    SetOption(socket, SOL_SOCKET, SO_SNDBUF, kSocketBufferBytes);
  }
}

}  // namespace uroce::pmd
