#pragma once

#include <map>
#include <memory>

#include "roce/transport/adapter.h"
#include "verbs_provider/runtime/peer_link.h"

namespace uroce::verbs_provider {

void SayNoRing(const std::string& cause);

// The links that leave a lane. One to a local peer is opened on first use, and nothing here waits
// for the engine.
class Outbound {
 public:
  Outbound(PortState& port, pmd::RingWriter uplink);

  PeerLink& uplink() const { return *links_.front(); }
  PeerLink& LinkTo(const roce::Path& path, uint32_t destination_qp);
  PeerLink& LinkTo(pmd::LaneId peer);
  // A bit for each other lane of this process that this one sends to.
  uint32_t siblings() const { return siblings_; }

  // Nobody reads the ring to that peer, so its frames take the uplink from here on.
  void OnLinkRefused(pmd::LaneId peer, roce::Adapter& adapter);
  void OnPeerGone(pmd::ProcessId peer, roce::Adapter& adapter);

  void Flush() const {
    for (const auto& link : links_) link->outlet().Flush();
  }
  bool HasStagedAck() const {
    return std::ranges::any_of(links_,
                               [](const auto& link) { return link->outlet().HasStagedAck(); });
  }
  void SendControlRecords();
  // Has the readers of full rings ring this lane's doorbell once they have made room.
  void RequestWakes() const;

 private:
  // The uplink's, if there is no ring to be had.
  std::shared_ptr<Outlet> OpenOutlet(pmd::LaneId peer) const;

  PortState& port_;
  std::shared_ptr<Outlet> uplink_outlet_;
  std::vector<std::unique_ptr<PeerLink>> links_;
  uint32_t siblings_ = 0;
};

}  // namespace uroce::verbs_provider
