#include "pmd/net/sockets.h"

namespace uroce::pmd {
namespace {

// Ports are opened when the engine starts, and descriptors are given out lowest first.
constexpr int kDescriptorsSearched = 256;

}  // namespace

std::vector<int> FindDescriptors(const std::function<bool(int)>& matches) {
  std::vector<int> found;
  for (int fd = 0; fd < kDescriptorsSearched; ++fd) {
    if (matches(fd)) found.push_back(fd);
  }
  return found;
}

int DomainOf(int fd) {
  int domain = -1;
  socklen_t size = sizeof domain;
  getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size);
  return domain;
}

}  // namespace uroce::pmd
