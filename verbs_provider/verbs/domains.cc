#include "verbs_provider/verbs/domains.h"

#include <fcntl.h>

#include "pmd/ipc/control/xrc_messages.h"
#include "verbs_provider/verbs/operations.h"

namespace uroce::verbs_provider {
namespace {

ibv_pd* AllocPd(ibv_context* verbs) {
  Context& context = Context::Of(verbs);
  const auto lock = context.Lock();
  Pd* pd = context.Create<Pd>();
  return pd != nullptr ? &pd->verbs : nullptr;
}

ibv_td* AllocThreadDomain(ibv_context* verbs, ibv_td_init_attr* attributes) {
  Context& context = Context::Of(verbs);
  if (!context.profile().parent_domains) return Fail(RefuseForProfile("thread domains"));
  if (CheckFlags(EINVAL, "comp_mask", attributes->comp_mask, 0) != 0) return nullptr;
  const auto lock = context.Lock();
  auto* domain = context.Create<ThreadDomain>();
  return domain != nullptr ? &domain->verbs : nullptr;
}

// The queues are in no memory that a program could place, so its allocators are never called.
ibv_pd* AllocParentDomain(ibv_context* verbs, ibv_parent_domain_init_attr* attributes) {
  constexpr uint32_t kKnown =
      IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
  Context& context = Context::Of(verbs);
  if (!context.profile().parent_domains) return Fail(RefuseForProfile("parent domains"));
  if (CheckFlags(EINVAL, "comp_mask", attributes->comp_mask, kKnown) != 0) return nullptr;
  const auto lock = context.Lock();
  Pd* base = context.Find<Pd>(attributes->pd);
  auto* thread_domain = context.Find<ThreadDomain>(attributes->td);
  if (base == nullptr) return Fail(RefuseUnknown("PD", EINVAL));
  if (base->is_parent()) return Fail(EINVAL, base->Name(), " is a parent domain itself");
  if (attributes->td != nullptr && thread_domain == nullptr) {
    return Fail(RefuseUnknown("thread domain", EINVAL));
  }
  Pd* parent = context.Create<Pd>(base, thread_domain);
  return parent != nullptr ? &parent->verbs : nullptr;
}

int ExplainUnopened(int error) {
  switch (error) {
    case EINVAL:
      return Refuse(error, "oflags has O_EXCL, and the file has a domain already");
    case ENOMEM:
      return Refuse(error, "the engine has all of its ", pmd::kMaxXrcDomains, " XRC domains");
    case EAGAIN:
      // This is how a process waits for the one that makes the domain.
      return Probe(error, "the file has no domain yet, and oflags lacks O_CREAT");
    default:
      return error;
  }
}

ibv_xrcd* OpenXrcDomain(ibv_context* verbs, ibv_xrcd_init_attr* attributes) {
  constexpr uint32_t kRequired = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
  Context& context = Context::Of(verbs);
  if (!context.profile().xrc) return Fail(RefuseForProfile("XRC"));
  if (CheckFlags(EOPNOTSUPP, "comp_mask", attributes->comp_mask, kRequired) != 0) return nullptr;
  if (attributes->comp_mask != kRequired) {
    return Fail(EINVAL, "comp_mask needs IBV_XRCD_INIT_ATTR_FD and IBV_XRCD_INIT_ATTR_OFLAGS");
  }
  const bool has_file = attributes->fd != -1;
  if (has_file && fcntl(attributes->fd, F_GETFD) < 0) {
    return Fail(EBADF, "fd ", attributes->fd, " is not open, and not -1");
  }

  const auto lock = context.Lock();
  auto* domain = context.Create<XrcDomain>();
  if (domain == nullptr) return nullptr;
  const auto opened =
      context.engine().Call(pmd::OpenXrcDomain{context.device(), attributes->oflags},
                            {&attributes->fd, has_file ? 1U : 0U});
  if (opened.error != 0) return context.Abandon(*domain, ExplainUnopened(opened.error));
  domain->number = opened.reply;
  return &domain->verbs;
}

}  // namespace

bool XrcDomain::OnClose() {
  if (number != 0) owner().engine().Call(pmd::CloseXrcDomain{number});
  return true;
}

void ProvideDomainVerbs(Library& library) {
  library.Provide<"alloc_pd", AllocPd>();
  library.Provide<"dealloc_pd", Context::Destroy<Pd, ibv_pd>>();
  library.Provide<"alloc_td", AllocThreadDomain>();
  library.Provide<"dealloc_td", Context::Destroy<ThreadDomain, ibv_td>>();
  library.Provide<"alloc_parent_domain", AllocParentDomain>();
  library.Provide<"open_xrcd", OpenXrcDomain>();
  library.Provide<"close_xrcd", Context::Destroy<XrcDomain, ibv_xrcd>>();
}

}  // namespace uroce::verbs_provider
