#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "pmd/ipc/settings/settings.h"
#include "pmd/net/network.h"
#include "pmd/server/control_server.h"
#include "pmd/server/event_loop.h"
#include "roce/counters.h"
#include "roce/wire/packet.h"

namespace uroce::pmd {

namespace cm {
struct Id;
}

// Serves /dev/infiniband/rdma_cm to applications, and speaks the CM protocol on QP 1 for them.
// Each host of a cluster has ids and ports of its own.
class CmService {
 public:
  // Queues a frame for the switch. It must not call back into the service.
  using SendFrame = std::function<void(roce::Bytes frame)>;

  CmService(const Settings& settings, EventLoop& loop, ControlServer& server, Network& network,
            roce::Counters& counters, const SendFrame& send);
  ~CmService();

  // Takes a UD packet for QP 1 whose ICRC has been checked.
  void Receive(const roce::Packet& packet, uint32_t host = 0);

  // The processes that have rdma_cm open.
  std::vector<pid_t> Users() const;
  // Each id, with the number of its connection's local QP or else 0.
  std::vector<std::pair<const cm::Id*, uint32_t>> Ids(uint32_t host) const;
  // The slots that the routes of ids start from.
  GidSlots GidsInUse(uint32_t device) const;
  // Until when a peer on the wire may still need a message about a connection that has ended.
  roce::Time NeededUntil() const;

 private:
  class Parts;
  std::vector<std::unique_ptr<Parts>> hosts_;
};

}  // namespace uroce::pmd
