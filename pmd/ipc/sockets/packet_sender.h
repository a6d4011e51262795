#pragma once

#include <memory>

#include "pmd/ipc/sockets/frame_sender.h"

namespace uroce::pmd {

// Sends whole frames on an interface. They go through its queue, so shaping and captures apply.
class PacketSender final : public FrameSender {
 public:
  // Null, with errno set, for a process that lacks CAP_NET_RAW or a descriptor.
  static std::unique_ptr<PacketSender> Open(uint32_t interface);
  PacketSender(Descriptor socket, uint32_t interface)
      : socket_(Keep(std::move(socket))), interface_(interface) {}
  ~PacketSender() override { Close(socket_); }

 private:
  int SendBatch(const Outgoing& batch) override;

  const int socket_;
  const uint32_t interface_;
};

}  // namespace uroce::pmd
