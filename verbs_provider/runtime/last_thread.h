#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace uroce::verbs_provider {

// Whether the program's main thread has called pthread_exit, and all others but the caller have
// ended too. It opens no file, which would take a number that the program may count on.
inline bool IsLastThread() {
  // A main thread that has ended stays listed, without its program. A folder has two more links.
  constexpr nlink_t kLinksWithTwoThreads = 4;
  char program = 0;
  struct stat threads {};
  return readlink("/proc/self/exe", &program, 1) < 0 && errno == ENOENT &&
         stat("/proc/self/task", &threads) == 0 && threads.st_nlink == kLinksWithTwoThreads;
}

}  // namespace uroce::verbs_provider
