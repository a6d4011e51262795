#pragma once

#include <array>
#include <memory>
#include <string>

#include "roce/explain/describe.h"
#include "roce/transport/adapter.h"
#include "sim/fabric/network.h"

namespace uroce::sim::fabric {

// What all hosts of a run share.
struct Site {
  const Scenario& scenario;
  const Plan& plan;
  EventQueue& events;
  Network& network;
  roce::Counters counters{};
  std::vector<std::string> notes{};
  // The `owner` of each CQ that has notified.
  std::vector<void*> notified{};
  // The frame that is being built, and the one that is being read.
  FrameBuffer outgoing{};
  FrameBuffer incoming{};
  roce::Packet packet{};  // Of `incoming`.

  void Note(uint32_t host, const std::string& text);
};

// Keeps an event queued for a deadline that moves.
class Alarm {
 public:
  Alarm(EventKind kind, uint32_t target) : kind_(kind), target_(target) {}

  void Set(EventQueue& events, roce::Time deadline) {
    if (deadline >= set_for_) return;
    set_for_ = deadline;
    events.Push(std::max<Picos>(deadline.time_since_epoch(), events.now()), kind_, target_);
  }

  // At an event. False if an earlier one has overtaken it.
  bool Rings(Picos now) {
    if (set_for_ > ClockAt(now)) return false;
    set_for_ = roce::kNever;
    return true;
  }

 private:
  EventKind kind_;
  uint32_t target_;
  roce::Time set_for_ = roce::kNever;
};

// A host's adapter on its link. The adapter is asked for a frame only when the link can take it, so
// frames wait in their QPs, as in hardware.
class Nic : public roce::Host {
 public:
  Nic(Site& site, uint32_t host, roce::Dma& dma);

  // Before any call to one of its QPs. Call Pump() afterwards.
  void SetClock() { adapter_.SetTime(ClockAt(site_.events.now())); }
  roce::Adapter& adapter() {
    SetClock();
    return adapter_;
  }
  uint32_t NewQpNumber() { return next_qp_number_++; }
  // The largest RoCE MTU that it may use.
  uint32_t mtu() const { return mtu_; }
  roce::Path PathTo(uint32_t host, uint32_t priority) const;

  // Takes the frame. Returns its packet, valid until the next one, if that is for QP 1.
  const roce::Packet* Receive(Frame* frame);
  void SendManagementFrame(roce::Bytes frame);
  void OnTimer();
  // Sends what it can, and arranges to be called when it can send more.
  void Pump();

  roce::Link& LinkTo(const roce::Path& path, uint32_t destination_qp) override;
  void Raise(roce::AsyncEvent /*event*/, void* /*owner*/) override {}
  void NotifyCompletion(void* cq_owner) override { site_.notified.push_back(cq_owner); }
  void Explain(uint32_t qp, const roce::Reason& reason) override {
    site_.Note(host_, ExplanationOf(qp, reason).message);
  }

 private:
  class PriorityLink : public roce::Link {
   public:
    PriorityLink(Nic& nic, uint8_t bit) : nic_(nic), bit_(bit) {}

    uint8_t* Reserve(size_t bytes, roce::FrameKind kind) override;
    void Commit(size_t bytes, roce::FrameKind kind, uint32_t source_qp) override;

   private:
    Nic& nic_;
    uint8_t bit_;
  };

  void Offer(roce::Bytes bytes, uint32_t source_qp, bool keep_payload);

  Site& site_;
  uint32_t host_;
  uint32_t edge_;
  const Port& port_;
  uint32_t mtu_;
  uint32_t next_qp_number_ = 17;
  Alarm alarm_;
  std::array<std::unique_ptr<PriorityLink>, roce::kPriorities> links_;
  roce::Adapter adapter_;  // After the links, because a QP leaves its link as it is destroyed.
};

}  // namespace uroce::sim::fabric
