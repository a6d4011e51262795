#pragma once

#include "pmd/ipc/control/device_state.h"
#include "roce/transport/host.h"

namespace uroce::verbs_provider {

// What the `owner` pointers of the transport's QPs, CQs and SRQs point to.
class EventSource {
 public:
  virtual ~EventSource() = default;
  virtual void OnAsyncEvent(roce::AsyncEvent event) = 0;
  virtual void OnCompletionEvent() {}
};

// An open device, as the runtime sees it. Each call has the runtime's mutex.
class DeviceListener {
 public:
  virtual ~DeviceListener() = default;
  virtual void OnDeviceChanged(uint32_t device, const pmd::DeviceState& before,
                               const pmd::DeviceState& after) = 0;
  virtual void OnDeviceFatal() = 0;
  // Follows OnDeviceFatal() if the device is out of reach for good.
  virtual void OnDeviceRemoved() = 0;
  virtual void OnXrcTargetEvent(uint32_t qp, roce::AsyncEvent event) = 0;
};

}  // namespace uroce::verbs_provider
