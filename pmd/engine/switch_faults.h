#pragma once

#include <functional>
#include <map>

#include "faults/delay_line.h"
#include "faults/stage.h"
#include "pmd/engine/capture.h"
#include "pmd/engine/census.h"
#include "pmd/engine/held_responses.h"
#include "pmd/engine/process_table.h"
#include "pmd/engine/qp_table.h"

namespace uroce::pmd {

// Brings the switch's frames to the fault stage, holds them until they are due, and remembers which
// QPs the faults have harmed.
class SwitchFaults {
 public:
  // Which way a frame is going.
  struct Way {
    std::optional<uint32_t> source_qp;           // Unset for a frame from the wire.
    std::optional<uint32_t> destination_device;  // Unset for the wire and for multicast.
    std::optional<uint32_t> source_device{};     // Needed only for QP 1, which all devices have.
    bool to_members = false;  // Reaches() will be asked about each member of its group.
  };
  // What the switch has to know of a frame that has been through the faults.
  struct Label {
    bool from_wire = false;
    bool corrupted = false;
    bool finds_no_receive = false;
    std::string mark;  // For the capture.
  };
  using DelayLine = faults::DelayLine<Label>;
  // Carries out a qp-error or a fatal that has struck a QP.
  using FailureHandler = std::function<void(const faults::Fault& fault, uint32_t qp)>;

  SwitchFaults(ProcessTable& processes, QpTable& qps, roce::Counters& counters)
      : processes_(processes), qps_(qps), counters_(counters) {}

  // While it is not active, frames must not be brought here.
  bool active() const { return active_; }
  void SetActive(bool active);
  void SetFailureHandler(FailureHandler handler) { on_failure_ = std::move(handler); }
  faults::Stage& stage() { return stage_; }
  DelayLine& delay_line() { return delay_line_; }
  const DelayLine& delay_line() const { return delay_line_; }
  // It starts with the first call.
  const Census& census() { return census_ ? *census_ : census_.emplace(); }
  // How often a fault has struck, as far as the engine sees it.
  uint64_t& strikes(const faults::Fault& fault) {
    return strikes_[fault.spec][static_cast<size_t>(fault.kind)];
  }
  void ForgetStrikes(const std::string& spec) { strikes_.erase(spec); }

  // Returns nothing for a frame that the faults leave alone. Any other is dropped, or is in the
  // delay line afterwards, and the result says until when its sender should get no room for more.
  std::optional<roce::Time> Apply(roce::Bytes frame, const roce::Packet& packet, const Way& way,
                                  roce::Time now, Capture* capture);
  // Whether a cluster's multicast frame gets from a device to a member, by that device's rail.
  bool Reaches(roce::Packet packet, uint32_t source_device, ProcessId member);
  // Call it when the delay line has been emptied early.
  void OnAllReleased();

  // A QP or a process, as the limits of faults see it.
  faults::End EndOf(uint32_t qp);
  faults::End EndOf(const Process& process) const;
  // Gives an end the host and the number there of one of the engine's devices.
  faults::End OnDevice(uint32_t device, faults::End end = {}) const;
  void SetName(ProcessId process, const std::string& name, uint32_t namesake) {
    names_[process] = {name, namesake};
  }
  void NoteFailed(uint32_t qp, const faults::Fault& fault);
  void ForgetProcess(ProcessId process) { names_.erase(process); }
  void ForgetQp(uint32_t qp);

 private:
  struct Failed {
    std::string spec;
    bool whole_device;
    roce::Time at;
  };

  faults::Route RouteOf(const roce::Packet& packet, const Way& way);
  const Failed* DeadDeviceOn(const faults::Route& route, roce::Time now);
  void Account(const faults::Route& route, const roce::Packet& packet, const faults::Fate& fate);
  Blames& blames() const { return processes_.board()->blames; }
  void NoteHarm(uint32_t requester, const std::string& spec, const char* deed);
  void Fail(const faults::Route& route, const faults::Fate& fate);
  void CountDrop(const faults::Route& route);
  void NoteHeld(uint32_t requester, roce::Time since, roce::Time until);

  ProcessTable& processes_;
  QpTable& qps_;
  roce::Counters& counters_;
  bool active_ = false;
  FailureHandler on_failure_;
  faults::Stage stage_;
  DelayLine delay_line_;
  HeldResponses held_responses_{processes_};
  std::map<ProcessId, std::pair<std::string, uint32_t>> names_;
  std::optional<Census> census_;
  std::map<std::string, std::array<uint64_t, faults::kFaultKinds>> strikes_;  // By spec.
  absl::flat_hash_map<uint32_t, Failed> failed_;
};

}  // namespace uroce::pmd
