#pragma once

#include <map>
#include <vector>

#include "roce/transport/adapter.h"

namespace uroce::sim {

// A machine with one adapter and no network: its user brings the links and the frames.
class Node : public roce::Host {
 public:
  // Only the first events are kept.
  static constexpr size_t kMaxEvents = 1024;

  Node(const roce::Gid& address, const roce::Mac& mac, uint64_t seed)
      : address_(address), mac_(mac), adapter_(*this, dma_, counters_, seed) {}

  const roce::Gid& address() const { return address_; }
  roce::Adapter& adapter() { return adapter_; }
  const roce::Counters& counters() const { return counters_; }
  const std::vector<roce::AsyncEvent>& events() const { return events_; }

  uint32_t NewQpNumber() { return next_qp_number_++; }
  roce::Path PathTo(const Node& peer) const;
  // Frames for an address without a route vanish.
  void AddRoute(const roce::Gid& destination, roce::Link& link) { routes_[destination] = &link; }
  // Takes a frame off a wire, which includes checking its ICRC.
  void Deliver(roce::Bytes frame);

  roce::Link& LinkTo(const roce::Path& path, uint32_t destination_qp) override;
  void Raise(roce::AsyncEvent event, void* owner) override;
  void NotifyCompletion(void* /*cq_owner*/) override {}
  void Explain(uint32_t /*qp*/, const roce::Reason& /*reason*/) override {}

 private:
  class Nowhere : public roce::Link {
    uint8_t* Reserve(size_t /*bytes*/, roce::FrameKind /*kind*/) override { return frame_.data(); }
    void Commit(size_t /*bytes*/, roce::FrameKind /*kind*/, uint32_t /*source_qp*/) override {}

    std::array<uint8_t, roce::kMaxFrameBytes> frame_{};
  };

  roce::Gid address_;
  roce::Mac mac_;
  uint32_t next_qp_number_ = 17;
  std::map<roce::Gid, roce::Link*> routes_;
  Nowhere nowhere_;
  std::vector<roce::AsyncEvent> events_;
  roce::Dma dma_;
  roce::Counters counters_;
  roce::Adapter adapter_;
};

}  // namespace uroce::sim
