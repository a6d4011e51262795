#include "tests/fuzz/fake_engine.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "tests/fuzz/input.h"

namespace uroce::fuzz {

FakeNetwork::FakeNetwork() {
  pmd::DeviceState device{.mac = pmd::MadeUpMac(0), .link_up = true, .ethernet_mtu = 1500};
  device.gids[0].gid = roce::Gid::LinkLocalOf(device.mac);
  device.gids[1].gid = kOwnIpv4;
  device.gids[2].gid = kOwnIpv6;
  Publish({&device, 1});
}

bool FakeNetwork::Receive(pmd::FrameSink take) {
  const auto frames = std::exchange(arrivals_, {});
  for (const std::vector<uint8_t>& frame : frames) take({frame});
  return !frames.empty();
}

void FakeNetwork::ResolveRemote(const pmd::RouteQuery& query, RouteCallback done) {
  if (query.destination == kFarIpv4) return done(0, RouteFrom(0, 1, kFarIpv4));
  done(query.destination.IsIpv4() ? ETIMEDOUT : ENETUNREACH, {});
}

PrivateServer::PrivateServer() : control_(loop_, Listen()) {}

pmd::Descriptor PrivateServer::Listen() {
  pmd::Descriptor listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  Require(bind(listener.get(), generic, sizeof address.sun_family) == 0 &&
              listen(listener.get(), SOMAXCONN) == 0 &&
              getsockname(listener.get(), generic, &length) == 0,
          "a socket could not be made");
  address_.assign(reinterpret_cast<const char*>(&address), length);
  return listener;
}

pmd::Channel PrivateServer::Connect() const {
  pmd::Descriptor client(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  Require(connect(client.get(), reinterpret_cast<const sockaddr*>(address_.data()),
                  static_cast<socklen_t>(address_.size())) == 0,
          "the control server takes no connection");
  return pmd::Channel(std::move(client));
}

}  // namespace uroce::fuzz
