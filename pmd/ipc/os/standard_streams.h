#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

namespace uroce::pmd {

// A process that has closed a standard stream still prints to its number, so no socket of ours may
// have it. Takes `fd` and returns a descriptor of the same file, or -1 with errno set.
inline int AvoidStandardStreams(int fd) {
  if (fd < 0 || fd > STDERR_FILENO) return fd;
  const int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  const int error = errno;
  close(fd);
  errno = error;
  return moved;
}

}  // namespace uroce::pmd
