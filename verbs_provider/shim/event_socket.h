#pragma once

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>

#include "pmd/ipc/os/standard_streams.h"

namespace uroce::verbs_provider {

// Returns a descriptor from which a program reads, one at a time, the events sent to that same
// descriptor, or -1 with errno set. Being its own peer, it takes datagrams from nobody else and
// has no second end to clean up when libibverbs closes it.
inline int OpenEventSocket() {
  const int fd = pmd::AvoidStandardStreams(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (fd < 0) return -1;
  sockaddr_un address = {.sun_family = AF_UNIX};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  // Binding to the bare family makes the kernel choose an abstract name.
  if (bind(fd, generic, sizeof address.sun_family) == 0 && getsockname(fd, generic, &size) == 0 &&
      connect(fd, generic, size) == 0) {
    return fd;
  }
  const int error = errno;
  close(fd);
  errno = error;
  return -1;
}

}  // namespace uroce::verbs_provider
