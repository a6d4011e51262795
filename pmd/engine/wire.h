#pragma once

#include <array>

#include "pmd/net/dpdk.h"
#include "pmd/net/network.h"
#include "roce/wire/packet.h"

namespace uroce::pmd {

// The switch's side of the network's port. Frames cross it as mbufs, in bursts.
class Wire {
 public:
  Wire(const Settings& settings, Network& network, FramePool& pool, roce::Counters& counters);

  bool exists() const { return exists_; }

  // Adds a sealed frame to the burst that Flush() sends.
  void Send(roce::Bytes frame);
  // The same for a frame that stays in place until then, which may spare a copy.
  void SendInPlace(roce::Bytes frame);
  void Flush();

  // Calls `take` with each frame of one burst. Returns whether there were any.
  template <typename Take>
  bool Receive(Take take) {
    std::array<rte_mbuf*, kMaxBurst> frames{};
    const size_t count = exists_ ? network_.Receive(frames) : 0;
    counters_.Add(roce::Counter::kWireRxFrames, count);
    for (rte_mbuf* frame : std::span(frames).first(count)) take(BytesOf(frame));
    FreeFrames({frames.data(), count});
    return count > 0;
  }
  // Checks a received frame's size and ICRC, and counts one that fails.
  bool IsSound(roce::Bytes frame, const roce::Packet& packet);

 private:
  void AddToBurst(rte_mbuf* frame);

  const bool exists_;
  const bool port_copies_at_once_;
  Network& network_;
  FramePool& pool_;
  roce::Counters& counters_;
  std::array<rte_mbuf*, kMaxBurst> burst_{};
  size_t burst_size_ = 0;
};

}  // namespace uroce::pmd
