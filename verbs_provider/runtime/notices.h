#pragma once

#include <set>
#include <vector>

#include "pmd/ipc/control/fault_messages.h"
#include "verbs_provider/runtime/event_source.h"
#include "verbs_provider/runtime/lanes.h"

namespace uroce::verbs_provider {

// Acts on what the engine tells the process, in a thread that otherwise sleeps. All but the
// destructor need the runtime's mutex.
class Notices {
 public:
  Notices(Attachment& attachment, Lanes& lanes, Mutex& mutex)
      : attachment_(attachment), lanes_(lanes), mutex_(mutex) {}
  ~Notices();

  // Returns 0 or an errno.
  int Start();
  // Does so for all that the engine has said by now.
  void Read();

  const pmd::DeviceState& device_state(uint32_t device) const { return devices_[device]; }
  std::set<DeviceListener*>& listeners() { return listeners_; }

 private:
  void RunThread();
  void OnNotice(const pmd::Message& notice);
  void OnLinkOpened(const pmd::LinkOpened& link, const pmd::Message& notice);
  void HandOver(const pmd::LinkEnds& ends);
  void OnDeviceChanged(const pmd::DeviceChanged& change);
  void OnFaultsChanged(const pmd::FaultsChanged& change);
  // Does nothing for a lane that this process lacks.
  template <typename Change>
  void Update(pmd::LaneId id, Change change);
  void FailDevices(const std::string& reason);
  void RemoveDevices(const std::string& reason);

  Attachment& attachment_;
  Lanes& lanes_;
  Mutex& mutex_;
  std::vector<pmd::DeviceState> devices_;
  std::set<DeviceListener*> listeners_;
  std::atomic<bool> stopping_ = false;
  Thread thread_;
};

}  // namespace uroce::verbs_provider
