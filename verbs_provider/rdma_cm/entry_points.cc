// open() and write() of /dev/infiniband/rdma_cm. The engine runs the commands. This side does what
// takes the caller's memory or thread: following pointers, and waiting for events.

#include <fcntl.h>
#include <sys/socket.h>

#include <vector>

#include "verbs_provider/process/signals.h"
#include "verbs_provider/rdma_cm/engine_link.h"
#include "verbs_provider/rdma_cm/watched_commands.h"

namespace uroce::verbs_provider {
namespace {

int Fail(int error) {
  errno = error;
  return -1;
}

// Where the caller wants a command's response. Nothing for a command that has none.
std::optional<uint64_t> ResponseAddress(uint32_t command, std::string_view input) {
  switch (command) {
    case RDMA_USER_CM_CMD_CREATE_ID:
      return pmd::ParseCmCommand<rdma_ucm_create_id>(input).response;
    case RDMA_USER_CM_CMD_DESTROY_ID:
    case RDMA_USER_CM_CMD_QUERY_ROUTE:
    case RDMA_USER_CM_CMD_INIT_QP_ATTR:
    case RDMA_USER_CM_CMD_GET_EVENT:
    case RDMA_USER_CM_CMD_JOIN_IP_MCAST:
    case RDMA_USER_CM_CMD_LEAVE_MCAST:
    case RDMA_USER_CM_CMD_MIGRATE_ID:
      return pmd::ParseCmCommand<uint64_t>(input);
    default:
      return std::nullopt;
  }
}

int Run(int fd, const rdma_ucm_cmd_hdr& header, std::string_view input) {
  std::string text(input);
  std::vector<int> files = {fd};
  if (header.cmd == RDMA_USER_CM_CMD_SET_OPTION) {
    const auto option = pmd::ParseCmCommand<rdma_ucm_set_option>(input);
    if (option.optlen > pmd::kMaxCmOptionBytes) return EINVAL;
    if (option.optval == 0) return option.optlen == 0 ? EINVAL : EFAULT;
    text.append(reinterpret_cast<const char*>(option.optval), option.optlen);
  } else if (header.cmd == RDMA_USER_CM_CMD_MIGRATE_ID) {
    files.push_back(static_cast<int>(pmd::ParseCmCommand<rdma_ucm_migrate_id>(input).fd));
    if (fcntl(files.back(), F_GETFD) < 0) return ENOENT;
  }
  const std::optional<uint64_t> address = ResponseAddress(header.cmd, input);
  if (address == 0) return EFAULT;

  std::string response;
  const int error =
      EngineLink::Get().Run({header.cmd, header.in, header.out}, text, files, response);
  if (error == 0 && address) response.copy(reinterpret_cast<char*>(*address), response.size());
  if (error == 0) JournalCommand(header.cmd, input, response);
  return error;
}

// Waiting in recv() gives the kernel's behaviour for O_NONBLOCK, signals and cancellation.
int GetEvent(int fd, const rdma_ucm_cmd_hdr& header, std::string_view input) {
  // A system call keeps its file open. rping, for one, closes the channel under its waiting thread.
  const pmd::Descriptor file(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!file.valid()) return errno;
  while (true) {
    char byte = 0;
    // The end of the stream means that the engine has gone, and there are events for that too.
    if (recv(file.get(), &byte, 1, MSG_PEEK) < 0 && errno != ECONNRESET) return errno;
    // EAGAIN: another thread or process took the event.
    if (const int error = Run(file.get(), header, input); error != EAGAIN) return error;
  }
}

// Linux answers a request with a REJ if it cannot send the REP.
void RejectInstead(int fd, std::string_view input) {
  const rdma_ucm_reject reject{.id = pmd::ParseCmCommand<rdma_ucm_accept>(input).id};
  Run(fd, {RDMA_USER_CM_CMD_REJECT, sizeof reject},
      {reinterpret_cast<const char*>(&reject), sizeof reject});
}

int RunWatched(int fd, const rdma_ucm_cmd_hdr& header, std::string_view input) {
  const char* function = FunctionOf(header.cmd);
  if (function == nullptr) return Run(fd, header, input);
  EngineLink::Get().UpdateFaults();
  const WatchedCall call(function);
  if (const int error = InjectedCmFailure(call, function); error != 0) {
    if (header.cmd == RDMA_USER_CM_CMD_ACCEPT) RejectInstead(fd, input);
    return error;
  }
  return header.cmd == RDMA_USER_CM_CMD_GET_EVENT ? GetEvent(fd, header, input)
                                                  : Run(fd, header, input);
}

}  // namespace

// Returns a descriptor, or -1 with errno.
extern "C" [[gnu::visibility("default")]] int uroce_cm_open(int open_flags) {
  constexpr char kFunction[] = "rdma_create_event_channel";
  if (static const shim::Hooks* const shim = FindShim(); shim == nullptr) return Fail(ENODEV);
  EngineLink::Get().UpdateFaults();
  const WatchedCall call(kFunction);
  if (const int error = InjectedCmFailure(call, kFunction); error != 0) return Fail(error);
  pmd::Descriptor file;
  if (const int error = EngineLink::Get().OpenFile(file); error != 0) return Fail(error);
  if ((open_flags & O_CLOEXEC) == 0) fcntl(file.get(), F_SETFD, 0);
  if ((open_flags & O_NONBLOCK) != 0) fcntl(file.get(), F_SETFL, O_NONBLOCK);
  return file.Release();
}

// Returns `size`, or -1 with errno.
extern "C" [[gnu::visibility("default")]] ssize_t uroce_cm_write(int fd, const void* buffer,
                                                                 size_t size) {
  if (size < sizeof(rdma_ucm_cmd_hdr)) return Fail(EINVAL);
  if (buffer == nullptr) return Fail(EFAULT);
  const std::string_view bytes(static_cast<const char*>(buffer), size);
  const auto header = pmd::ParseCmCommand<rdma_ucm_cmd_hdr>(bytes);
  if (sizeof header + header.in > size || header.in > pmd::kMaxCmInputBytes) return Fail(EINVAL);
  const std::string_view input = bytes.substr(sizeof header, header.in);

  // Like the system call, a success leaves errno alone.
  const int errno_before = errno;
  if (const int error = RunWatched(fd, header, input); error != 0) return Fail(error);
  errno = errno_before;
  return static_cast<ssize_t>(size);
}

}  // namespace uroce::verbs_provider
