#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "pmd/engine/capture.h"
#include "pmd/engine/fault_stage.h"
#include "pmd/engine/process_table.h"
#include "pmd/engine/qp_table.h"
#include "pmd/ipc/rings/ring_copier.h"
#include "pmd/net/dpdk.h"
#include "pmd/net/network.h"

namespace uroce::pmd {

// Takes frames from processes and from the wire, passes them through the fault stage and the
// capture, and steers each by its destination address and QP.
class Switch {
 public:
  // The engine's own QPs.
  struct Endpoints {
    std::function<void(const roce::Packet&)> management;
    std::function<void(const roce::Packet&, roce::Bytes frame)> xrc_request;
    std::function<void(uint32_t target, const roce::Packet&)> xrc_response;
  };

  Switch(const Settings& settings, Network& network, FramePool& pool, EthernetPort& loopback,
         ProcessTable& processes, QpTable& qps, FaultStage& faults, roce::Counters& counters);

  void SetEndpoints(Endpoints endpoints) { endpoints_ = std::move(endpoints); }
  void SetCapture(Capture* capture) { capture_ = capture; }
  absl::Status PrepareCaptureForMarks() {
    return capture_ != nullptr ? capture_->PrepareForMarks() : absl::OkStatus();
  }

  // Adds a frame to the burst that Forward() will send on. It holds kMaxBurst.
  // Its bytes must stay in place until then.
  void Accept(roce::Bytes frame, uint32_t source_qp);
  size_t burst_bytes() const { return burst_bytes_; }
  void Forward();

  // Queues a frame of the engine's own.
  void Inject(roce::Bytes frame, uint32_t source_qp);
  // Deals with some injected, delayed and received frames. Returns whether there were any.
  bool Poll();
  // Sends on all delayed frames now, in their order.
  void ReleaseAllDelayed();

  // Puts a record in a process's downlink. It arrives at the next Publish().
  void Deliver(ProcessId to, const Record& record);
  void Publish();

  // Returns 0 or an errno.
  int SetMembership(const roce::Gid& group, ProcessId process, bool member);
  void LeaveAllGroups(ProcessId process);

  void ExpireClosedQps(roce::Time now);

 private:
  struct Injected {
    std::vector<uint8_t> frame;
    uint32_t source_qp;
  };

  void AddToBurst(rte_mbuf* buffer, uint32_t source_qp);
  bool Parse(roce::Bytes frame);
  bool ReceiveFromWire();
  bool AcceptFromWire(roce::Bytes frame);
  bool ReleaseDelayed(roce::Time until);
  std::optional<uint32_t> DestinationDevice() const;
  // These return whether the frame goes on to the wire now.
  bool Route(rte_mbuf* buffer, uint32_t source_qp);
  bool Impair(roce::MutableBytes frame, const FaultStage::Way& way);
  bool Emerge(roce::Bytes frame, const Passage& passage, std::optional<uint32_t> device);
  bool Dispatch(const Record& frame, std::optional<uint32_t> device, bool may_leave);
  void Steer(const Record& frame, uint32_t device);
  void Multicast(const Record& frame);
  void AnswerForClosedQp(const QpEntry& entry);

  const bool has_wire_;
  const bool port_copies_at_once_;
  const bool answers_for_closed_qps_;
  const size_t max_groups_;
  Network& network_;
  FramePool& pool_;
  EthernetPort& loopback_;
  ProcessTable& processes_;
  QpTable& qps_;
  FaultStage& faults_;
  roce::Counters& counters_;
  Endpoints endpoints_;
  Capture* capture_ = nullptr;
  std::map<roce::Gid, std::set<ProcessId>> groups_;

  std::array<rte_mbuf*, kMaxBurst> burst_{};
  std::array<uint32_t, kMaxBurst> burst_sources_{};
  size_t burst_size_ = 0;
  size_t burst_bytes_ = 0;
  std::deque<Injected> injected_;
  RingCopier copier_;
  std::map<ProcessId, Attention> unpublished_;
  roce::Packet packet_;  // The frame in hand.
};

}  // namespace uroce::pmd
