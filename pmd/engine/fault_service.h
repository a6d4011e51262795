#pragma once

#include <deque>
#include <list>
#include <set>

#include "pmd/engine/direct_links.h"
#include "pmd/ipc/control/fault_messages.h"

namespace uroce::pmd {

// Keeps the engine's faults: it takes changes, opens and shuts their windows, and brings about
// those that act on a device or in a process. Frames are SwitchFaults's business.
class FaultService {
 public:
  struct Parts {
    EventLoop& loop;
    ControlServer& server;
    Network& network;
    ProcessTable& processes;
    QpTable& qps;
    SwitchFaults& switch_faults;
    Switch& frames;
    Downlinks& downlinks;
    Inlets& inlets;
    DirectLinks& direct_links;
  };

  // It keeps the faults and the seed of `settings` up to date.
  FaultService(Settings& settings, const Parts& parts);

  void OnChanged(std::function<void(const Settings&)> listener) {
    on_changed_ = std::move(listener);
  }
  // The listener gets the faults whose windows are open: at once, and whenever that may have
  // changed.
  void OnInForce(std::function<void(const faults::Faults&)> listener) {
    on_in_force_ = std::move(listener);
    TellInForce();
  }
  void OnProcessGone(ProcessId id);

 private:
  struct Entry {
    faults::Fault fault;
    uint64_t id;
    roce::Time since;
    const faults::Fault* injected = nullptr;  // Null for one that does not act on frames.
    std::optional<roce::Time> next_change;
    bool open = false;
    bool awaits_call = false;  // Its clock starts with the call that `at` names.
  };
  // A command that waits for its change to be in force.
  struct Waiter {
    ConnectionId connection;
    roce::Time deadline;
    uint64_t version;  // That each process must confirm.
  };

  void OnChange(Connection& connection, const ChangeFaults& change, const std::string& text);
  absl::StatusOr<std::vector<std::string>> SpecsAfter(ChangeFaults::Action action,
                                                      const std::vector<std::string>& given) const;
  void Add(const std::string& spec, bool at_start);
  void StartClock(Entry& entry, bool at_start);
  uint32_t NamesakeOf(pid_t pid, const std::string& name);
  void OnCallStruck(uint64_t id, const Connection& caller);
  void RemoveAllBut(const std::vector<std::string>& specs);
  void OnTimer();
  bool MoveWindows();
  void TellInForce() const;
  std::set<uint32_t> DevicesOf(const faults::Fault& fault) const;
  void Announce();
  FaultsChanged NoticeFor(const faults::End& process) const;
  void StrikeAll(const faults::Fault& fault);
  void Strike(const faults::Fault& fault, uint32_t qp);
  void FailDevice(const faults::Fault& fault, const Process& process);
  void AnswerWaiters();
  void Answer(Connection& connection, pid_t lagging_pid);
  void SetTimer();

  Settings& settings_;
  Parts parts_;
  std::function<void(const Settings&)> on_changed_ = [](const Settings&) {};
  std::function<void(const faults::Faults&)> on_in_force_;
  std::list<Entry> entries_;
  uint64_t next_id_ = 1;
  std::map<std::string, std::deque<std::pair<pid_t, uint32_t>>> namesakes_;  // The latest.
  uint64_t version_ = 1;
  uint64_t version_for_processes_ = 0;  // The last that changed what they see.
  std::map<ProcessId, uint64_t> confirmed_;
  std::set<ProcessId> failed_processes_;  // Until the event loop drops them.
  std::list<Waiter> waiters_;
  EventLoop::Timer timer_;
};

}  // namespace uroce::pmd
