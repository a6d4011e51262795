#pragma once

#include <array>

#include "pmd/ipc/rings/wire_record.h"
#include "pmd/net/dpdk.h"
#include "pmd/net/network.h"
#include "roce/wire/packet.h"

namespace uroce::pmd {

// The switch's side of the network's port. Frames cross it in bursts.
class Wire {
 public:
  Wire(const Settings& settings, Network& network, FramePool& pool, WireRecord& record,
       roce::Counters& counters);

  bool exists() const { return exists_; }

  // Adds a sealed frame to the burst that Flush() sends.
  void Send(roce::Bytes frame);
  // The same for a frame that stays in place until then, which may spare a copy.
  void SendInPlace(roce::Bytes frame);
  // Processes then know whether they may pass the engine by.
  void Flush();

  // Calls `take` with each frame of one burst. Returns whether there were any.
  bool Receive(FrameSink take) {
    return network_.Receive([&](const WireFrame& frame) {
      counters_.Add(roce::Counter::kWireRxFrames);
      take(frame);
    });
  }
  // Checks a received frame's size and ICRC, and counts one that fails.
  bool IsSound(const WireFrame& frame, const roce::Packet& packet);

 private:
  void AddToBurst(rte_mbuf* frame);
  void UpdateRecord() const;

  const bool exists_;
  const bool port_copies_at_once_;
  Network& network_;
  FramePool& pool_;
  WireRecord& record_;
  roce::Counters& counters_;
  std::array<rte_mbuf*, kMaxBurst> burst_{};
  size_t burst_size_ = 0;
};

}  // namespace uroce::pmd
