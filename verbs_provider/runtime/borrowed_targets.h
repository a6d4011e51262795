#pragma once

#include <deque>
#include <map>
#include <set>

#include "pmd/ipc/control/xrc_messages.h"
#include "roce/transport/adapter.h"
#include "verbs_provider/runtime/event_source.h"
#include "verbs_provider/runtime/peer_link.h"

namespace uroce::verbs_provider {

// This process's copies of the XRC targets that the engine lends it: see xrc_messages.h.
class BorrowedTargets {
 public:
  BorrowedTargets(roce::Adapter& adapter, Outlet& uplink) : adapter_(adapter), uplink_(uplink) {}

  // Takes kXrcLend, kXrcRecall and kXrcForget.
  void OnRecord(const pmd::Record& record);
  // A target that a request has failed goes back unasked.
  void AfterRequest(uint32_t qp);

  bool HasWork() const { return !returning_.empty() || !events_.empty(); }
  // Sends events, and gives back the recalled targets that owe no more replies.
  void Settle();

 private:
  struct Target : EventSource {
    void OnAsyncEvent(roce::AsyncEvent event) override;

    BorrowedTargets* table = nullptr;
    roce::QueuePair* qp = nullptr;
    uint32_t serial = 0;
    bool held = false;
  };

  void Borrow(uint32_t qp, const pmd::XrcLease& lease);
  bool TryReturn(Target& target);

  roce::Adapter& adapter_;
  Outlet& uplink_;
  std::map<uint32_t, Target> targets_;
  std::set<uint32_t> returning_;
  std::deque<std::pair<uint32_t, roce::AsyncEvent>> events_;
};

}  // namespace uroce::verbs_provider
