#include "pmd/sysfs/counter_files.h"

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/control/counter_files.h"
#include "pmd/sysfs/tree_writer.h"

namespace uroce::pmd {
namespace {

#define UROCE_PATH(folder, file, value) #folder "/" #file,
constexpr const char* kPaths[] = {UROCE_COUNTER_FILES(UROCE_PATH)};

struct Reader {
  const DeviceStats& device;

  uint64_t operator()(roce::Counter counter) const { return device.counters[counter]; }
  uint64_t operator()(roce::Detail detail) const { return device.details[detail]; }
};

// In the order of kPaths.
std::array<uint64_t, std::size(kPaths)> ValuesOf(const DeviceStats& device) {
  using enum roce::Counter;
  using enum roce::Detail;
  const Reader of{device};
#define UROCE_VALUE(folder, file, value) (value),
  return {UROCE_COUNTER_FILES(UROCE_VALUE)};
}

// In place, for a reader that keeps the file open. A count never gets shorter.
bool Write(const std::string& path, uint64_t value) {
  const std::string text = absl::StrCat(value, "\n");
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
  return file.valid() && write(file.get(), text.data(), text.size()) == std::ssize(text);
}

}  // namespace

CounterFiles::CounterFiles(EventLoop& loop, const std::string& root, Source source)
    : source_(std::move(source)), reads_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {
  TreeWriter tree(root);
  const size_t devices = source_().size();
  for (size_t device = 0; device < devices; ++device) {
    const std::string port = absl::StrCat("sys/class/infiniband/uroce", device, "/ports/1/");
    for (const char* folder : {"counters", "hw_counters"}) {
      tree.MakeFolder(port + folder);
      inotify_add_watch(reads_.get(), absl::StrCat(root, "/", port, folder).c_str(), IN_ACCESS);
    }
    for (const char* path : kPaths) files_.push_back({absl::StrCat(root, "/", port, path)});
  }
  Refresh();
  if (reads_.valid()) reads_watch_.emplace(loop, reads_.get(), [this] { OnRead(); });
  Listen(loop, root);
}

void CounterFiles::Listen(EventLoop& loop, const std::string& root) {
  // The folder's own path may be too long for a socket's address.
  const Descriptor folder(open(root.c_str(), O_PATH | O_CLOEXEC));
  sockaddr_un address{.sun_family = AF_UNIX};
  absl::StrCat("/proc/self/fd/", folder.get(), kRefreshSocket)
      .copy(address.sun_path, sizeof address.sun_path - 1);
  listener_ = Descriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
      listen(listener_.get(), SOMAXCONN) == 0) {
    listener_watch_.emplace(loop, listener_.get(), [this] { OnAsked(); });
  }
}

void CounterFiles::OnAsked() {
  const Descriptor asker(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (asker.valid()) return Refresh();
  // Out of descriptors, the engine would spin on a socket that stays ready.
  if (errno == EMFILE || errno == ENFILE) {
    listener_watch_.reset();
    listener_ = {};
  }
}

void CounterFiles::OnRead() {
  char events[4096];
  if (read(reads_.get(), events, sizeof events) > 0) Refresh();
}

void CounterFiles::Refresh() {
  auto file = files_.begin();
  for (const DeviceStats& device : source_()) {
    for (const uint64_t value : ValuesOf(device)) {
      if (file->written != value && Write(file->path, value)) file->written = value;
      ++file;
    }
  }
}

}  // namespace uroce::pmd
