#pragma once

#include "verbs_provider/verbs/context.h"

namespace uroce::verbs_provider {

// Every verb is thread-safe anyway, so this only has to exist.
class ThreadDomain : public VerbsObject<ibv_td, Kind::kTd> {
 public:
  explicit ThreadDomain(Context& context) : VerbsObject(context) {
    verbs.context = context.verbs();
  }
};

// A protection domain, or a parent domain that stands for one.
class Pd : public VerbsObject<ibv_pd, Kind::kPd> {
 public:
  explicit Pd(Context& context, Pd* base = nullptr, ThreadDomain* thread_domain = nullptr)
      : VerbsObject(context), base_(base), thread_domain_(thread_domain) {
    verbs = {context.verbs(), id()};
  }

  bool is_parent() const { return base_.get() != nullptr; }
  roce::DomainId domain() const { return is_parent() ? base_->id() : id(); }
  bool Uses(const Object& other) const override {
    return base_.Is(other) || thread_domain_.Is(other);
  }

 private:
  Use<Pd> base_;
  Use<ThreadDomain> thread_domain_;
};

class XrcDomain : public VerbsObject<ibv_xrcd, Kind::kXrcd> {
 public:
  explicit XrcDomain(Context& context) : VerbsObject(context) { verbs.context = context.verbs(); }

  uint32_t number = 0;  // The engine's, once it has one.

 private:
  bool OnClose() override;
};

}  // namespace uroce::verbs_provider
