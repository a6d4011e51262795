#pragma once

#include "pmd/engine/inlets.h"
#include "pmd/server/control_server.h"

namespace uroce::pmd {

// Serves the requests of verbs_messages.h: what a kernel driver does for its applications.
class VerbsService {
 public:
  VerbsService(const Settings& settings, EventLoop& loop, ControlServer& server, Network& network,
               ProcessTable& processes, QpTable& qps, MulticastGroups& groups, SwitchFaults& faults,
               Inlets& inlets);

  void SetPace(const FabricPace& pace) { pace_ = pace; }
  // Frees all that a process held, and tells the others.
  void Detach(ProcessId id);
  // Prints a line on the stderr of every process.
  void Announce(const std::string& text) const;

 private:
  // `handler(process, connection, request)` runs only for a connection that has attached. The
  // request's device is then the engine's number for it.
  template <typename Request>
  void Handle(void (VerbsService::*handler)(Process&, Connection&, const Request&));

  void OnAttach(Connection& connection);
  void OnAddLane(Connection& connection, const std::vector<Descriptor>& rings);
  void OnShareResources(Connection& connection, const std::vector<Descriptor>& files);
  void OnQueryDevice(Process& process, Connection& connection, const QueryDevice& request);
  void OnAllocateQp(Process& process, Connection& connection, const AllocateQp& request);
  void OnReleaseQp(Process& process, Connection& connection, const ReleaseQp& request);
  void OnSetRetryPeriod(Process& process, Connection& connection, const SetRetryPeriod& request);
  void OnResolvePath(Process& process, Connection& connection, const ResolvePath& request);
  ResolvePath::Reply ReplyFor(const Route& route) const;
  void OnSetMembership(Process& process, Connection& connection, const SetMembership& request);
  void AnnounceDevices(uint32_t host) const;
  void ExpireClosedQps();

  const Settings& settings_;  // Its faults may change.
  EventLoop& loop_;
  ControlServer& server_;
  Network& network_;
  ProcessTable& processes_;
  QpTable& qps_;
  MulticastGroups& groups_;
  SwitchFaults& faults_;
  Inlets& inlets_;
  FabricPace pace_;
};

}  // namespace uroce::pmd
