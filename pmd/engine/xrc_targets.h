#pragma once

#include <deque>
#include <map>
#include <set>
#include <vector>

#include "pmd/engine/downlinks.h"
#include "pmd/engine/own_frames.h"
#include "pmd/ipc/control/xrc_messages.h"
#include "roce/transport/adapter.h"

namespace uroce::pmd {

// The XRC target QPs. The engine's own Adapter has each one's attributes, and answers the requests
// that name no SRQ. For all others, the target is lent to the process that has the SRQ.
class XrcTargets : private roce::Host, private roce::Link {
 public:
  struct Srq {
    ProcessId owner;
    uint32_t domain;
  };
  struct Target {
    roce::QueuePair* qp = nullptr;
    std::multiset<ProcessId> handles;

    ProcessId holder = kEngineId;
    uint32_t serial = 0;
    bool recalled = false;
    std::set<ProcessId> borrowers;              // All that have a copy.
    std::deque<std::vector<uint8_t>> waiting;   // Requests that wait for the recall.
    std::optional<roce::Sequence> last_answer;  // In case the holder dies.
  };

  XrcTargets(ProcessTable& processes, Downlinks& downlinks, OwnFrames& own_frames,
             roce::Counters& counters);

  std::map<uint32_t, Srq>& srqs() { return srqs_; }
  const std::map<uint32_t, Target>& all() const { return targets_; }
  Target* Find(uint32_t qp);

  Target& Create(uint32_t qp, uint32_t domain);
  void Destroy(Target& target);
  // Returns why the change is refused, or nothing.
  roce::Reason Modify(Target& target, const roce::QpAttributes& attributes, uint32_t mask);

  void OnRequest(const roce::Packet& request, roce::Bytes frame);
  void OnResponse(uint32_t qp, const roce::Packet& response);
  void OnRecord(ProcessId from, const Record& record);
  void OnProcessGone(ProcessId id);

 private:
  bool TryDispatch(Target& target, const roce::Packet& request, roce::Bytes frame);
  void Lend(Target& target, ProcessId borrower);
  void Recall(Target& target);
  void TakeBack(Target& target, const roce::ResponderState& state);
  void Revoke(Target& target);
  void Tell(ProcessId process, const Target& target, RecordKind kind, roce::Bytes body = {});

  roce::Link& LinkTo(const roce::Path& /*path*/, uint32_t /*qp*/) override { return *this; }
  void Raise(roce::AsyncEvent event, void* owner) override;
  void NotifyCompletion(void* /*cq_owner*/) override {}
  void Explain(uint32_t qp, const roce::Reason& reason) override;
  roce::QpRecord* RecordOf(uint32_t qp) override { return processes_.ledger().RecordOf(qp); }
  uint8_t* Reserve(size_t /*bytes*/, roce::FrameKind /*kind*/) override { return frame_.data(); }
  void Commit(size_t bytes, roce::FrameKind kind, uint32_t source_qp) override;

  ProcessTable& processes_;
  Downlinks& downlinks_;
  OwnFrames& own_frames_;
  roce::Counters& counters_;
  roce::Dma dma_;
  std::map<uint32_t, Srq> srqs_;
  std::map<uint32_t, Target> targets_;
  std::array<uint8_t, roce::kMaxFrameBytes> frame_{};
  std::string last_reason_;
  roce::Adapter adapter_;
};

}  // namespace uroce::pmd
