#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "roce/time.h"
#include "roce/wire/packet.h"
#include "tools/conform/device.h"

namespace uroce::conform {

// The most frames that a target keeps for the runner, and that the runner takes in one case.
inline constexpr size_t kMaxFrames = 4096;

// The runner's QP numbers: this for the probe, and then one for each case.
inline constexpr uint32_t kProbePeerQp = 0x100;

struct Arrival {
  std::vector<uint8_t> frame;
  roce::Time time;  // Never earlier than it was sent.
};

// A device under test: verbs on one side, frames on the other.
class Target {
 public:
  virtual ~Target() = default;

  // That of the frames to inject.
  virtual roce::Envelope envelope() const = 0;
  // Not OK once the device is out of reach. The other calls then return at once.
  virtual absl::Status health() const { return absl::OkStatus(); }
  // A number for the runner's end of the next case. Frames for earlier ones are then dropped.
  virtual uint32_t NewPeerQp() = 0;

  // It takes effect after the frames injected so far. `data` is for kFill and kRead.
  virtual Reply Call(const Request& request, roce::MutableBytes data) = 0;
  virtual void Inject(roce::Bytes frame) = 0;
  // Returns once the device has dealt with the frames injected so far.
  virtual void Settle() = 0;
  virtual std::optional<Arrival> Receive(roce::Time deadline) = 0;

  virtual roce::Time Now() = 0;
  virtual void Sleep(roce::Duration duration) = 0;
};

// A roce::Adapter in this process, in virtual time.
std::unique_ptr<Target> MakeLocalTarget();

struct WireOptions {
  std::string agent;  // Its address, which is also the NIC's.
  uint16_t port = kDefaultPort;
  std::string interface;  // Empty for the one that has this end's address.
};

// A NIC whose host runs uroce-conform-agent. It has `patience` to answer anything.
absl::StatusOr<std::unique_ptr<Target>> ConnectWireTarget(const WireOptions& options,
                                                          roce::Duration patience);

// A VM or a simulated device, which it waits for on a frame socket. `step` is how long the device
// may take to deal with a frame.
absl::StatusOr<std::unique_ptr<Target>> AwaitSocketTarget(const std::string& path,
                                                          const Device& device,
                                                          roce::Duration step);

// Stands in for the agent of a device that has one fixed QP, by writing to it and reading from it.
std::unique_ptr<Target> WithFixedQp(std::unique_ptr<Target> frames, const Device& device,
                                    roce::Duration patience);

}  // namespace uroce::conform
