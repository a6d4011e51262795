#pragma once

#include <array>
#include <functional>

#include "pmd/ipc/sockets/frame_sender.h"

namespace uroce::pmd {

// Whether routes do not say which interface such a frame leaves by.
inline bool NeedsScope(const roce::Envelope& envelope) {
  return envelope.destination.IsMulticast() || envelope.destination.IsLinkLocal() ||
         envelope.source.IsLinkLocal();
}

// Sends frames as datagrams, so that the kernel writes the very headers that their ICRC covers.
class UdpSender final : public FrameSender {
 public:
  // A socket has one source port. Flows whose ports are equal modulo this number share one.
  static constexpr size_t kSocketsPerFamily = 64;

  // `interface_of` gives the interface that has a source address. Only frames that NeedsScope()
  // call for it.
  explicit UdpSender(std::function<uint32_t(const roce::Gid&)> interface_of = nullptr)
      : interface_of_(std::move(interface_of)) {}
  ~UdpSender() override;

 private:
  struct alignas(8) Source {
    int socket;
    uint32_t port;  // 0 while there is no socket.
  };

  int SendBatch(const Outgoing& batch) override;
  Source SourceFor(const roce::Envelope& envelope);

  std::function<uint32_t(const roce::Gid&)> interface_of_;
  std::array<std::atomic<Source>, 2 * kSocketsPerFamily> sources_{};
};

}  // namespace uroce::pmd
