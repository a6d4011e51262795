#pragma once

#include "verbs_provider/verbs/cq.h"

namespace uroce::verbs_provider {

class Srq : public VerbsObject<ibv_srq, Kind::kSrq> {
 public:
  // The last three are for XRC.
  Srq(Context& context, Pd& pd, const ibv_srq_attr& size, XrcDomain* xrc_domain, Cq* cq,
      uint32_t xrc_number);

  roce::ReceiveQueue& queue() { return queue_; }
  bool is_xrc() const { return xrc_domain_.get() != nullptr; }
  LaneUse& lane_use() { return lane_use_; }

  bool Uses(const Object& other) const override {
    return pd_.Is(other) || xrc_domain_.Is(other) || cq_.Is(other);
  }
  void* EventElement() override { return &verbs; }

 private:
  bool OnClose() override;

  LaneUse lane_use_;
  Use<Pd> pd_;
  Use<XrcDomain> xrc_domain_;
  Use<Cq> cq_;
  roce::ReceiveQueue queue_;
};

}  // namespace uroce::verbs_provider
