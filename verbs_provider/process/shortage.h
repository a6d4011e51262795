#pragma once

#include <cerrno>
#include <cstring>

namespace uroce::verbs_provider {

// Words the errno of a call that was to give this process a descriptor, memory or a thread.
inline const char* DescribeShortage(int error) {
  switch (error) {
    case EMFILE:
      return "the process has no file descriptor left (ulimit -n)";
    case ENOMEM:
      return "the process has no memory for it (ulimit -v)";
    case EAGAIN:
      return "the process cannot start another thread (ulimit -u, or ulimit -v for its stack)";
    default:
      return std::strerror(error);
  }
}

}  // namespace uroce::verbs_provider
