#pragma once

#include <set>

#include "verbs_provider/verbs/srq.h"
#include "verbs_provider/verbs/work_batch.h"

namespace uroce::verbs_provider {

// What a QP is made from.
struct QpParts {
  Use<Pd> pd;
  Use<Cq> send_cq;
  Use<Cq> receive_cq;
  Use<Srq> srq;
  Use<XrcDomain> xrc_domain;
};

// A QP of this process, or a handle to an XRC target, which is the engine's.
class Qp : public VerbsObject<ibv_qp_ex, Kind::kQp> {
 public:
  // Takes over `number` from the engine.
  Qp(Context& context, uint32_t number, Lane& lane, QpParts parts,
     const ibv_qp_init_attr& creation);

  ibv_qp& base() { return verbs.qp_base; }
  uint32_t number() const { return number_; }
  const ibv_qp_init_attr& creation() const { return creation_; }
  roce::DomainId domain() const { return domain_; }
  Lane& lane() const { return lane_; }
  // Null for an XRC target, and once it is closed. Changing it takes the lane's lock too.
  roce::QueuePair* transport() const { return transport_; }
  // In a forked child, nothing would ever complete a request.
  bool TakesPosts() const { return transport_ != nullptr && !lane_.inherited(); }

  // These two return 0 or an errno.
  int Attach(const roce::Gid& group);
  int Detach(const roce::Gid& group);

  std::string Name() const override { return NameOf(&verbs); }
  bool Uses(const Object& other) const override;
  int CheckClose() const override;
  void* EventElement() override { return &verbs; }

  ibv_ah_attr address{};  // These two are as the program gave them.
  uint8_t timeout = 0;
  bool has_post_quirks = false;
  roce::WorkStatus doomed_send{};  // See Doom().
  roce::WorkStatus doomed_receive{};
  std::unique_ptr<WorkBatch> batch;  // With the extended interface.

 private:
  bool OnClose() override;

  const uint32_t number_;
  roce::DomainId domain_ = 0;
  Lane& lane_;
  QpParts parts_;
  const ibv_qp_init_attr creation_;
  roce::QueuePair* transport_ = nullptr;
  std::set<roce::Gid> groups_;
};

}  // namespace uroce::verbs_provider
