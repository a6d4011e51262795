#include "pmd/ipc/os/frame_listener.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>

#include "pmd/ipc/os/other_users.h"
#include "pmd/ipc/os/shortage.h"
#include "roce/text.h"

namespace uroce::pmd {

FrameListener::FrameListener(std::string path) : path_(std::move(path)) {
  const std::string problem = Listen();
  if (!problem.empty()) error_ = text::StrCat("cannot listen on the socket ", path_, ": ", problem);
}

FrameListener::~FrameListener() {
  if (error_.empty()) unlink(path_.c_str());
}

std::string FrameListener::Listen() {
  sockaddr_un name{.sun_family = AF_UNIX};
  if (path_.size() >= sizeof name.sun_path) {
    return text::StrCat("its path may have at most ", sizeof name.sun_path - 1, " bytes");
  }
  path_.copy(name.sun_path, path_.size());
  const auto* address = reinterpret_cast<const sockaddr*>(&name);
  if (struct stat old{}; lstat(path_.c_str(), &old) == 0) {
    if (!S_ISSOCK(old.st_mode)) return "a file of that name exists";
    if (IsPlanted(path_)) return "another user has made it";
    // A listener turns away a socket of another type with EPROTOTYPE, and does not notice.
    const Descriptor probe(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (connect(probe.get(), address, sizeof name) == 0 || errno != ECONNREFUSED) {
      return "another program listens there";
    }
    unlink(path_.c_str());
  }
  socket_ = Descriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  // The file gets the socket's mode.
  const bool listens = socket_.valid() && fchmod(fd(), S_IRUSR | S_IWUSR) == 0 &&
                       bind(fd(), address, sizeof name) == 0 && listen(fd(), 1) == 0;
  return listens ? "" : ErrorText(errno);
}

Descriptor FrameListener::Accept() const {
  Descriptor peer(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC));
  ucred who{};
  socklen_t size = sizeof who;
  const bool known = getsockopt(peer.get(), SOL_SOCKET, SO_PEERCRED, &who, &size) == 0;
  return known && who.uid == geteuid() ? std::move(peer) : Descriptor();
}

}  // namespace uroce::pmd
