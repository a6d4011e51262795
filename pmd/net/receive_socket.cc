#include "pmd/net/receive_socket.h"

#include <linux/sock_diag.h>

namespace uroce::pmd {
namespace {

std::array<uint32_t, SK_MEMINFO_VARS> MemoryOf(int socket) {
  std::array<uint32_t, SK_MEMINFO_VARS> memory{};
  socklen_t size = sizeof memory;
  getsockopt(socket, SOL_SOCKET, SO_MEMINFO, memory.data(), &size);
  return memory;
}

}  // namespace

ReceiveSocket::ReceiveSocket(Descriptor socket, EventLoop& loop, roce::Counters& counters)
    : socket_(std::move(socket)),
      counters_(counters),
      watch_(loop, socket_.get(), [this] { ready_ = true; }) {
  EnlargeBuffers(socket_.get());
  const auto memory = MemoryOf(socket_.get());
  buffer_bytes_ = std::min(memory[SK_MEMINFO_RCVBUF], memory[SK_MEMINFO_SNDBUF]);
}

bool ReceiveSocket::Receive(FrameSink take) {
  if (!ready_) return false;
  std::array<mmsghdr, kMessages> messages;
  for (size_t i = 0; i < kMessages; ++i) {
    Slot& slot = slots_[i];
    slot.data = {&slot.bytes[kHeadroom], kRoom};
    messages[i].msg_hdr = {.msg_name = &slot.source,
                           .msg_namelen = sizeof slot.source,
                           .msg_iov = &slot.data,
                           .msg_iovlen = 1,
                           .msg_control = slot.control,
                           .msg_controllen = sizeof slot.control};
  }
  const int count = recvmmsg(socket_.get(), messages.data(), kMessages, 0, nullptr);
  ready_ = count == kMessages;
  // Only a socket that was full can have overflowed.
  if (std::exchange(was_full_, ready_)) CountOverflow();
  for (int i = 0; i < count; ++i) {
    OnMessage(messages[i].msg_hdr, {&slots_[i].bytes[kHeadroom], messages[i].msg_len}, take);
  }
  return count > 0;
}

void ReceiveSocket::Split(roce::Batch& batch, FrameSink take) {
  while (!batch.empty()) {
    const roce::Batch::Frame frame = batch.Take();
    take({frame.bytes, frame.icrc_is_right});
  }
}

// The kernel counts a batch as one.
void ReceiveSocket::CountOverflow() {
  const uint32_t drops = MemoryOf(socket_.get())[SK_MEMINFO_DROPS];
  counters_.Add(roce::Counter::kDropQueueFull, drops - std::exchange(drops_counted_, drops));
}

}  // namespace uroce::pmd
