#pragma once

#include <algorithm>
#include <memory>
#include <unordered_map>
#include <vector>

#include "pmd/ipc/rings/qp_record_table.h"
#include "roce/transport/adapter.h"
#include "verbs_provider/runtime/engine_client.h"
#include "verbs_provider/runtime/peer_link.h"

namespace uroce::verbs_provider {

// The links that leave this process. One to a local peer is opened on first use.
class Outbound {
 public:
  Outbound(EngineClient& engine, pmd::Board& board, PortState& port, Outlet uplink);

  PeerLink& uplink() const { return *links_.front().link; }
  PeerLink& LinkTo(const roce::Path& path, uint32_t destination_qp,
                   const pmd::QpRecordTable& records);
  // The uplink, if the peer has gone.
  PeerLink& LinkTo(pmd::ProcessId peer);
  // Gives up the direct ring to a peer for one that the engine reads.
  void MoveToEngine(pmd::ProcessId peer);
  void OnPeerGone(pmd::ProcessId peer, roce::Adapter& adapter);

  void Flush() const {
    for (const Entry& entry : links_) entry.link->outlet().Flush();
  }
  bool HasStagedAck() const {
    return std::ranges::any_of(
        links_, [](const Entry& entry) { return entry.link->outlet().HasStagedAck(); });
  }
  void SendControlRecords();
  // Has the readers of full rings ring this process's doorbell once they have made room.
  void RequestWakes() const;

 private:
  struct Entry {
    pmd::ProcessId peer;
    std::unique_ptr<PeerLink> link;
  };

  // The uplink's, if there is no ring to be had.
  std::shared_ptr<Outlet> OutletOf(pmd::Answer<pmd::OpenLink::Reply>& opened) const;
  void ForgetClosedQps(const pmd::QpRecordTable& records);

  EngineClient& engine_;
  pmd::Board& board_;
  PortState& port_;
  std::shared_ptr<Outlet> uplink_outlet_;
  std::vector<Entry> links_;
  std::unordered_map<uint64_t, PeerLink*> located_;  // By device and QP.
  size_t forget_at_size_ = 0;
};

}  // namespace uroce::verbs_provider
