#include "pmd/ipc/os/output_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <thread>

#include "pmd/ipc/os/clock.h"
#include "pmd/ipc/os/other_users.h"
#include "pmd/ipc/os/shortage.h"

namespace uroce::pmd {
namespace {

constexpr mode_t kOwnerMode = S_IRUSR | S_IWUSR;
constexpr int kOutputFlags = O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY;

// A killed engine holds its lock for a moment yet, and so does the run that mends its capture.
constexpr std::chrono::seconds kLockPatience(1);
constexpr std::chrono::milliseconds kLockRetryPause(10);

bool IsRegular(const Descriptor& file) {
  struct stat status {};
  return fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode);
}

int OpenPrivate(const std::string& path) {
  // A new file first, so that nobody can plant one between the check and the open.
  const int fd = open(path.c_str(), kOutputFlags | O_EXCL, kOwnerMode);
  if (fd >= 0 || errno != EEXIST) return fd;
  if (!IsPlanted(path)) return open(path.c_str(), kOutputFlags, kOwnerMode);
  errno = EACCES;
  return -1;
}

// Devices and pipes can be shared, and some file systems have no locks. Each attempt opens the path
// anew, because the other writer may have put a new file there.
template <typename Open>
Descriptor OpenAndLock(int kind, const Open& open_file) {
  const roce::Time deadline = Now() + kLockPatience;
  while (Now() < deadline) {
    Descriptor file(open_file());
    if (!file.valid() || !IsRegular(file) || flock(file.get(), kind | LOCK_NB) == 0 ||
        errno != EWOULDBLOCK) {
      return file;
    }
    std::this_thread::sleep_for(kLockRetryPause);
  }
  errno = EBUSY;
  return {};
}

}  // namespace

Descriptor ReserveOutput(const std::string& path, Readers readers) {
  return OpenAndLock(LOCK_EX, [&] {
    return readers == Readers::kOnlyOwner ? OpenPrivate(path)
                                          : open(path.c_str(), kOutputFlags, DEFFILEMODE);
  });
}

Descriptor ReserveLog(const std::string& path) {
  return OpenAndLock(LOCK_SH, [&] {
    return open(path.c_str(), kOutputFlags | O_APPEND | O_NONBLOCK, DEFFILEMODE);
  });
}

bool EmptyOutput(const Descriptor& file, Readers readers) {
  if (!IsRegular(file)) return true;
  // This fails for another user's file, whose mode is for that user to choose.
  if (readers == Readers::kOnlyOwner) fchmod(file.get(), kOwnerMode);
  return ftruncate(file.get(), 0) == 0;
}

bool WriteAll(const Descriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(file.get(), bytes.data(), bytes.size()));
    if (written < 0) return false;
    bytes.remove_prefix(written);
  }
  return true;
}

std::string OutputErrorText(int error) {
  if (error != EBUSY) return ErrorText(error);
  return "it is in use as the capture, log or report of another command: name another file";
}

}  // namespace uroce::pmd
