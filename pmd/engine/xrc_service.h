#pragma once

#include <sys/types.h>

#include <map>
#include <set>
#include <tuple>

#include "pmd/engine/xrc_targets.h"
#include "pmd/server/control_server.h"

namespace uroce::pmd {

// Serves the requests of xrc_messages.h, and counts who holds each domain and target.
class XrcService {
 public:
  XrcService(ControlServer& server, ProcessTable& processes, QpTable& qps, XrcTargets& targets);

  void OnProcessGone(ProcessId id);

 private:
  using FileKey = std::tuple<uint32_t, dev_t, ino_t>;  // With the RDMA device first.
  struct Domain {
    uint32_t device = 0;
    std::multiset<ProcessId> handles;
    std::optional<FileKey> key;
    Descriptor file;  // Keeps the inode's number from being reused.
  };

  // `handler(process, request, message)` returns an Answer.
  template <typename Request, typename Handler>
  void Handle(ControlServer& server, Handler handler);
  void HandleDomains(ControlServer& server);
  void HandleTargets(ControlServer& server);

  Answer<uint32_t> OpenDomain(ProcessId process, const OpenXrcDomain& request, Message& message);
  Answer<uint32_t> OpenTarget(ProcessId process, const OpenXrcTarget& request);
  const Domain* HeldDomain(ProcessId process, uint32_t id) const;
  XrcTargets::Target* HeldTarget(ProcessId process, uint32_t qp);
  void DropIfUnused(XrcTargets::Target& target);

  ProcessTable& processes_;
  QpTable& qps_;
  XrcTargets& targets_;
  std::map<uint32_t, Domain> domains_;
  uint32_t next_domain_ = 1;
  uint32_t last_srq_ = 0;
};

}  // namespace uroce::pmd
