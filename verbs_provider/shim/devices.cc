#include "verbs_provider/shim/devices.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "verbs_provider/shim/event_socket.h"
#include "verbs_provider/shim/hooks.h"
#include "verbs_provider/shim/paths.h"

namespace uroce::shim {
namespace {

// A device is marked by its open file's F_SETSIG value, not by its descriptor's number, so the
// mark follows dup and ends with any kind of close. These signals are ignored by default, and no
// program chooses them for signal-driven I/O.
constexpr int kVerbsMark = SIGCHLD;
constexpr int kConnectionManagerMark = SIGWINCH;

constexpr char kConnectionManagerLibrary[] = "liburoce-cm.so";

using OpenFunction = int(int open_flags);
using WriteFunction = ssize_t(int fd, const void* buffer, size_t size);

constinit std::atomic<bool> opened_a_device = false;
constinit std::atomic<WriteFunction*> connection_manager_write = nullptr;

int Fail(int error) {
  errno = error;
  return -1;
}

// fcntl is called directly because rsockets' preload library wraps it.
int Mark(int fd, int mark) {
  if (syscall(SYS_fcntl, fd, F_SETSIG, mark) != 0) {
    const int error = errno;
    close(fd);
    return Fail(error);
  }
  opened_a_device.store(true, std::memory_order_release);
  return fd;
}

void* LoadConnectionManager() {
  Dl_info shim{};
  dladdr(kConnectionManagerLibrary, &shim);
  const char* slash = std::strrchr(shim.dli_fname, '/');
  const int folder_length = slash == nullptr ? 0 : static_cast<int>(slash + 1 - shim.dli_fname);
  char path[PATH_MAX];
  std::snprintf(path, sizeof path, "%.*s%s", folder_length, shim.dli_fname,
                kConnectionManagerLibrary);
  return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

int OpenConnectionManager(int open_flags) {
  void* library = LoadConnectionManager();
  void* open_symbol = library == nullptr ? nullptr : dlsym(library, "uroce_cm_open");
  void* write_symbol = open_symbol == nullptr ? nullptr : dlsym(library, "uroce_cm_write");
  if (write_symbol == nullptr) {
    std::fprintf(stderr, "uroce: rdma_cm is unavailable (%s); build or install uroce again\n",
                 dlerror());
    return Fail(ENODEV);
  }
  connection_manager_write.store(reinterpret_cast<WriteFunction*>(write_symbol));
  const int fd = reinterpret_cast<OpenFunction*>(open_symbol)(open_flags);
  return fd < 0 ? -1 : Mark(fd, kConnectionManagerMark);
}

// libibverbs leaves every command but this one to the provider.
ssize_t RunVerbsCommand(const void* buffer, size_t size) {
  ib_uverbs_cmd_hdr header;
  ib_uverbs_create_comp_channel request;
  ib_uverbs_create_comp_channel_resp response;
  if (size < sizeof header) return Fail(EINVAL);
  if (buffer == nullptr) return Fail(EFAULT);
  std::memcpy(&header, buffer, sizeof header);
  if (header.command != IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL) return Fail(EOPNOTSUPP);
  if (header.in_words * size_t{4} != size) return Fail(EINVAL);
  if (size < sizeof header + sizeof request || header.out_words * size_t{4} < sizeof response) {
    return Fail(ENOSPC);
  }
  std::memcpy(&request, static_cast<const char*>(buffer) + sizeof header, sizeof request);
  if (request.response == 0) return Fail(EFAULT);

  if (auto* hook = uroce_shim_hooks.create_channel.load()) {
    if (const int error = hook(); error != 0) return Fail(error);
  }
  const int channel = verbs_provider::OpenEventSocket();
  if (channel < 0) return -1;
  response.fd = channel;
  std::memcpy(reinterpret_cast<void*>(request.response), &response, sizeof response);
  return static_cast<ssize_t>(size);
}

}  // namespace

DeviceKind KindOfPath(const char* path) {
  if (AfterPrefix(path, "/dev/infiniband/uverbs") != nullptr) return DeviceKind::kVerbs;
  if (AfterPrefix(path, "/dev/infiniband/rdma_cm") != nullptr) {
    return DeviceKind::kConnectionManager;
  }
  return DeviceKind::kNone;
}

DeviceKind KindOfDescriptor(int fd) {
  if (!opened_a_device.load(std::memory_order_acquire)) return DeviceKind::kNone;
  const int saved_errno = errno;
  const long mark = syscall(SYS_fcntl, fd, F_GETSIG, 0);
  errno = saved_errno;
  if (mark == kVerbsMark) return DeviceKind::kVerbs;
  return mark == kConnectionManagerMark ? DeviceKind::kConnectionManager : DeviceKind::kNone;
}

int OpenDevice(DeviceKind kind, int node, int open_flags) {
  if (kind == DeviceKind::kVerbs) return Mark(node, kVerbsMark);
  close(node);
  return OpenConnectionManager(open_flags);
}

ssize_t WriteToDevice(DeviceKind kind, int fd, const void* buffer, size_t size) {
  if (kind == DeviceKind::kVerbs) return RunVerbsCommand(buffer, size);
  // A channel inherited across exec has lost its state.
  WriteFunction* write_command = connection_manager_write.load();
  return write_command == nullptr ? Fail(EACCES) : write_command(fd, buffer, size);
}

}  // namespace uroce::shim
