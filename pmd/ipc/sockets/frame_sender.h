#pragma once

#include <sys/socket.h>

#include <atomic>
#include <span>

#include "pmd/ipc/os/descriptor.h"
#include "roce/counters.h"
#include "roce/wire/batch.h"

namespace uroce::pmd {

// Hands sealed frames to the kernel. Frames in a row that differ only behind their UDP header go
// as one batch, which the kernel or the NIC cuts up. Any number of threads may share a sender.
class FrameSender {
 public:
  virtual ~FrameSender() = default;

  // Returns how many frames it has sent, or counted as dropped. The rest must wait. It may change
  // a frame's IPv4 id and source port, and its ICRC with them.
  size_t Send(std::span<const roce::MutableBytes> frames, roce::Counters& counters);

 protected:
  struct Outgoing {
    std::span<const roce::MutableBytes> frames;
    // Of the first frame, or null for a lone frame that is not RoCE.
    const roce::Envelope* envelope = nullptr;
    size_t ip_offset = 0;
    size_t bth_offset = 0;

    size_t packet_bytes() const { return frames.front().size() - bth_offset; }
    // Fills in a vector for each frame from its BTH on, and returns their total size.
    size_t GatherPackets(iovec* vectors) const;
  };

  // Returns 0 or an errno. With EAGAIN the frames wait.
  virtual int SendBatch(const Outgoing& batch) = 0;
  void SendNoBatches() { batches_ = false; }

  // A program may close any descriptor and use its number again, so ours are marked.
  static int Keep(Descriptor socket);
  static void Close(int socket);
  // Returns 0 or an errno.
  static int SendMessage(int socket, const msghdr& message);

 private:
  int SendNumbered(const Outgoing& batch);

  std::atomic<bool> batches_ = true;
};

}  // namespace uroce::pmd
