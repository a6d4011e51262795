#pragma once

#include "pmd/net/receive_socket.h"

namespace uroce::pmd {

// Port 4791 of one address family. It rebuilds the frames that its datagrams came in, but for
// their source MAC.
class UdpReceiver final : public ReceiveSocket {
 public:
  // Returns an invalid descriptor, with errno set, if the port cannot be had.
  static Descriptor Listen(int family);
  UdpReceiver(Descriptor socket, const DeviceState& device, EventLoop& loop,
              roce::Counters& counters)
      : ReceiveSocket(std::move(socket), loop, counters), device_(device) {}

 private:
  void OnMessage(msghdr& message, roce::MutableBytes data, FrameSink take) override;

  const DeviceState& device_;
};

}  // namespace uroce::pmd
