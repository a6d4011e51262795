#include "pmd/ipc/control/rendezvous.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdlib>

#include "pmd/ipc/os/standard_streams.h"

namespace uroce::pmd {
namespace {

using SocketCall = int (*)(int, const sockaddr*, socklen_t);

int OpenSocket(std::string_view name, SocketCall bind_or_connect, Descriptor& opened) {
  if (name.size() > kMaxEngineNameBytes) return ENAMETOOLONG;
  const std::string path = EngineSocketName(name);
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path + 1, path.size());
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + path.size());

  Descriptor fd(AvoidStandardStreams(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)));
  if (!fd.valid()) return errno;
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  if (TEMP_FAILURE_RETRY(bind_or_connect(fd.get(), generic, length)) != 0) return errno;
  opened = std::move(fd);
  return 0;
}

}  // namespace

std::string EngineSocketName(std::string_view name) {
  return "uroce/" + std::to_string(geteuid()) + "/" + std::string(name);
}

std::string EngineNameFromEnvironment() {
  const char* name = std::getenv(kEngineNameVariable);
  return name != nullptr && *name != '\0' ? name : kDefaultEngineName;
}

int ListenAsEngine(std::string_view name, Descriptor& listener) {
  if (const int error = OpenSocket(name, bind, listener); error != 0) return error;
  return listen(listener.get(), SOMAXCONN) == 0 ? 0 : errno;
}

int ConnectToEngine(std::string_view name, Channel& channel) {
  Descriptor fd;
  if (const int error = OpenSocket(name, connect, fd); error != 0) return error;
  if (PeerOfSameUser(fd.get()) < 0) return EACCES;
  channel = Channel(std::move(fd));
  return 0;
}

pid_t PeerOfSameUser(int socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0) return -1;
  return peer.uid == geteuid() ? peer.pid : -1;
}

}  // namespace uroce::pmd
