#include "verbs_provider/shim/paths.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "pmd/ipc/control/counter_files.h"
#include "pmd/ipc/settings/variables.h"

namespace uroce::shim {
namespace {

bool IsWithin(const char* path, const char* folder) {
  const char* rest = AfterPrefix(path, folder);
  return rest != nullptr && (*rest == '\0' || *rest == '/');
}

bool HasCounterName(const char* path) {
#define UROCE_NAME(folder, file, value) #file,
  static constexpr const char* kNames[] = {UROCE_COUNTER_FILES(UROCE_NAME)};
  const char* slash = std::strrchr(path, '/');
  const char* name = slash != nullptr ? slash + 1 : path;
  for (const char* known : kNames) {
    if (*known == *name && std::strcmp(known, name) == 0) return true;
  }
  return false;
}

// The bare system call counts `left` down, so signals neither end the wait nor make it longer.
void AwaitClose(int fd, timespec left) {
  pollfd closing{.fd = fd, .events = POLLIN};
  while (syscall(SYS_ppoll, &closing, 1, &left, nullptr, 0) < 0 && errno == EINTR) continue;
}

// An engine that is stopped leaves the files as they are.
__attribute__((noinline)) void AwaitRefresh(const char* root) {
  constexpr timeval kPatience{.tv_sec = 2};
  // The folder's own path may be too long for a socket's address.
  const int folder = open(root, O_PATH | O_CLOEXEC);
  if (folder < 0) return;
  sockaddr_un address{.sun_family = AF_UNIX};
  std::snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d%s", folder,
                pmd::kRefreshSocket);
  if (const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); fd >= 0) {
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &kPatience, sizeof kPatience);
    if (connect(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) {
      AwaitClose(fd, {.tv_sec = kPatience.tv_sec});
    }
    close(fd);
  }
  close(folder);
}

}  // namespace

void RefreshIfCounterFile(const char* path) {
  const char* root = path != nullptr && HasCounterName(path) ? TreeRoot() : nullptr;
  if (root == nullptr) return;
  const int saved_errno = errno;
  AwaitRefresh(root);
  errno = saved_errno;
}

const char* TreeRoot() {
  const char* root = std::getenv(pmd::kRootVariable);
  return root != nullptr && *root != '\0' ? root : nullptr;
}

const char* AfterPrefix(const char* path, const char* prefix) {
  for (; *prefix != '\0'; ++prefix, ++path) {
    if (*path != *prefix) return nullptr;
    while (path[0] == '/' && path[1] == '/') ++path;
  }
  return path;
}

bool IsRedirected(const char* path) {
  if (path == nullptr) return false;
  // The first prefix also takes in infiniband_verbs, infiniband_mad and their like.
  const bool is_rdma = AfterPrefix(path, "/sys/class/infiniband") != nullptr ||
                       IsWithin(path, "/sys/class/misc/rdma_cm") ||
                       IsWithin(path, "/dev/infiniband");
  return is_rdma && TreeRoot() != nullptr;
}

bool PlaceInTree(const char* path, char (&buffer)[PATH_MAX]) {
  const char* root = TreeRoot();
  if (root == nullptr || std::strlen(root) + std::strlen(path) >= sizeof buffer) return false;
  stpcpy(stpcpy(buffer, root), path);
  return true;
}

}  // namespace uroce::shim
