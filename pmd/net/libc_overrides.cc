#include "pmd/net/libc_overrides.h"

#include <fcntl.h>
#include <rte_build_config.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <ctime>

namespace uroce::pmd {
namespace {

constexpr timespec kLongestSleep = {.tv_sec = 0, .tv_nsec = 500'000};

thread_local bool taking_shortcuts = false;
// DPDK's first look at its drivers' folder decides whether it loads them all.
thread_local bool hiding_drivers = false;

}  // namespace

EalShortcuts::EalShortcuts() { taking_shortcuts = hiding_drivers = true; }
EalShortcuts::~EalShortcuts() { taking_shortcuts = hiding_drivers = false; }

// The dynamic linker binds DPDK's calls to these in place of libc's.
extern "C" {

[[gnu::visibility("default")]] int stat64(const char* path, struct stat64* status) noexcept {
  if (hiding_drivers && std::strcmp(path, RTE_EAL_PMD_PATH) == 0) {
    hiding_drivers = false;
    errno = ENOENT;
    return -1;
  }
  return fstatat64(AT_FDCWD, path, status, 0);
}

[[gnu::visibility("default")]] int nanosleep(const timespec* duration, timespec* left) {
  if (taking_shortcuts && duration->tv_nsec > kLongestSleep.tv_nsec) duration = &kLongestSleep;
  const int error = clock_nanosleep(CLOCK_MONOTONIC, 0, duration, left);
  if (error == 0) return 0;
  errno = error;
  return -1;
}

}  // extern "C"

}  // namespace uroce::pmd
