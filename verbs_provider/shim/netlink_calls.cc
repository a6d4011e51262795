// A NETLINK_RDMA socket is a Unix socket to the engine. That ignores the address of what is sent,
// so only the calls that take or give the socket's own addresses have to be told apart.

#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "pmd/ipc/control/tree_sockets.h"
#include "verbs_provider/shim/interpose.h"
#include "verbs_provider/shim/loaded_object.h"
#include "verbs_provider/shim/paths.h"
#include "verbs_provider/shim/tree_sockets.h"

namespace uroce::shim {
namespace {

// Keeps errno.
bool IsRdmaNetlink(int fd) {
  sockaddr_un peer{};
  socklen_t size = sizeof peer - 1;
  const int saved_errno = errno;
  syscall(SYS_getpeername, fd, &peer, &size);
  errno = saved_errno;
  return peer.sun_family == AF_UNIX &&
         AfterPrefix(peer.sun_path, pmd::kDescriptorFolder) != nullptr &&
         std::strcmp(std::strrchr(peer.sun_path, '/') + 1, pmd::kNetlinkSocket) == 0;
}

// Makes a call of bind() or connect(), which succeeds if it refuses a netlink address for its
// family.
template <typename Call>
int AcceptNetlinkAddress(Call& call, int fd, const sockaddr* address, socklen_t size) {
  const int saved_errno = errno;
  const int result = call(fd, address, size);
  const bool accepted = result != 0 && errno == EINVAL && IsRdmaNetlink(fd) &&
                        size >= sizeof(sockaddr_nl) && address->sa_family == AF_NETLINK;
  if (accepted) errno = saved_errno;
  return accepted ? 0 : result;
}

// Makes a call that fills in an address. The port id is `own`'s, or else the kernel's.
template <typename Call>
auto GiveNetlinkAddress(int fd, void* address, socklen_t* size, bool own, Call call) {
  const socklen_t room = address != nullptr && size != nullptr ? *size : 0;
  const auto result = call();
  if (result < 0 || room < sizeof(sa_family_t) || *size < sizeof(sa_family_t) ||
      static_cast<sockaddr*>(address)->sa_family != AF_UNIX || !IsRdmaNetlink(fd)) {
    return result;
  }
  const sockaddr_nl shown{.nl_family = AF_NETLINK,
                          .nl_pid = own ? static_cast<uint32_t>(getpid()) : 0};
  std::memcpy(address, &shown, room < sizeof shown ? room : sizeof shown);
  *size = sizeof shown;
  return result;
}

// Only libibverbs and librdmacm ask for a character device. If no library is libibverbs, then that
// was linked statically, and is about to find no device.
void ExplainStaticLibibverbs(int fd, const msghdr& reply, ssize_t size) {
  static constinit std::atomic_flag looked;
  constexpr size_t kHeader = sizeof(nlmsghdr);
  if (size < static_cast<ssize_t>(kHeader) || reply.msg_namelen != sizeof(sockaddr_nl) ||
      reply.msg_iovlen == 0 || reply.msg_iov->iov_len < kHeader) {
    return;
  }
  nlmsghdr header;
  std::memcpy(&header, reply.msg_iov->iov_base, kHeader);
  if (header.nlmsg_type != RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET_CHARDEV) ||
      !IsRdmaNetlink(fd) || looked.test_and_set() ||
      LoadedObject::Any([](const LoadedObject& object) { return object.IsLibibverbs(); })) {
    return;
  }
  std::fprintf(
      stderr,
      "uroce: %s has libibverbs linked in statically, which loads no provider and so finds "
      "no device: link it with libibverbs.so\n",
      program_invocation_short_name);
}

}  // namespace

// Without an engine it is as if the kernel had no RDMA, so the machine's own devices stay hidden.
UROCE_INTERPOSE(int, socket, (int domain, int type, int protocol)) {
  if (domain != AF_NETLINK || protocol != NETLINK_RDMA || TreeRoot() == nullptr) {
    return next_socket(domain, type, protocol);
  }
  const int flags = type & (SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (type - flags != SOCK_RAW && type - flags != SOCK_DGRAM) {
    errno = ESOCKTNOSUPPORT;
    return -1;
  }
  const int fd = ConnectInTree(pmd::kNetlinkSocket, SOCK_SEQPACKET | flags);
  // An engine that is stopped still seems to accept. Commands wait as long for it.
  constexpr timeval kLongestWait{.tv_sec = 30};
  if (fd >= 0) setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &kLongestWait, sizeof kLongestWait);
  if (fd < 0 && errno != EMFILE && errno != ENFILE) errno = EPROTONOSUPPORT;
  return fd;
}

UROCE_INTERPOSE(int, bind, (int fd, const sockaddr* address, socklen_t size)) {
  return AcceptNetlinkAddress(next_bind, fd, address, size);
}

UROCE_INTERPOSE(int, connect, (int fd, const sockaddr* address, socklen_t size)) {
  return AcceptNetlinkAddress(next_connect, fd, address, size);
}

UROCE_INTERPOSE(int, getsockname, (int fd, sockaddr* address, socklen_t* size)) {
  return GiveNetlinkAddress(fd, address, size, true,
                            [&] { return next_getsockname(fd, address, size); });
}

UROCE_INTERPOSE(ssize_t, recvfrom,
                (int fd, void* buffer, size_t room, int flags, sockaddr* from, socklen_t* size)) {
  return GiveNetlinkAddress(fd, from, size, false,
                            [&] { return next_recvfrom(fd, buffer, room, flags, from, size); });
}

UROCE_INTERPOSE(ssize_t, recvmsg, (int fd, msghdr* message, int flags)) {
  if (message == nullptr) return next_recvmsg(fd, message, flags);
  const ssize_t size = GiveNetlinkAddress(fd, message->msg_name, &message->msg_namelen, false,
                                          [&] { return next_recvmsg(fd, message, flags); });
  ExplainStaticLibibverbs(fd, *message, size);
  return size;
}

// These two only choose how much an error message holds.
UROCE_INTERPOSE(int, setsockopt, (int fd, int level, int name, const void* value, socklen_t size)) {
  const bool harmless =
      level == SOL_NETLINK && (name == NETLINK_CAP_ACK || name == NETLINK_EXT_ACK);
  return harmless && IsRdmaNetlink(fd) ? 0 : next_setsockopt(fd, level, name, value, size);
}

}  // namespace uroce::shim
