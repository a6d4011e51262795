#include "pmd/engine/xrc_service.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "pmd/ipc/os/clock.h"

namespace uroce::pmd {
namespace {

constexpr size_t kMaxSrqs = 1 << 20;

}  // namespace

template <typename Request, typename Handler>
void XrcService::Handle(ControlServer& server, Handler handler) {
  server.Handle<Request>(
      [this, handler](Connection& connection, const Request& request, Message& message) {
        if (processes_.Find(connection.id()) == nullptr) return connection.Refuse(EPROTO);
        const Answer<typename Request::Reply> answer = handler(connection.id(), request, message);
        answer.error == 0 ? connection.Reply(answer.reply)
                          : connection.Refuse(answer.error, answer.text);
      });
}

XrcService::XrcService(ControlServer& server, ProcessTable& processes, QpTable& qps,
                       XrcTargets& targets)
    : processes_(processes), qps_(qps), targets_(targets) {
  HandleDomains(server);
  HandleTargets(server);
}

void XrcService::HandleDomains(ControlServer& server) {
  Handle<OpenXrcDomain>(server, [this](ProcessId process, const auto& request, Message& message) {
    return OpenDomain(process, request, message);
  });
  Handle<CloseXrcDomain>(server, [this](ProcessId process, const auto& request, Message&) {
    if (HeldDomain(process, request.domain) == nullptr) return Answer<Empty>{ENOENT};
    auto& handles = domains_[request.domain].handles;
    handles.erase(handles.find(process));
    if (handles.empty()) domains_.erase(request.domain);
    return Answer<Empty>{};
  });
  Handle<AllocateXrcSrq>(server, [this](ProcessId process, const auto& request, Message&) {
    if (HeldDomain(process, request.domain) == nullptr) return Answer<uint32_t>{EINVAL};
    if (targets_.srqs().size() == kMaxSrqs) return Answer<uint32_t>{ENOMEM};
    do {
      last_srq_ = last_srq_ % roce::kLow24Bits + 1;
    } while (!targets_.srqs().insert({last_srq_, {process, request.domain}}).second);
    return Answer<uint32_t>{0, last_srq_};
  });
  Handle<ReleaseXrcSrq>(server, [this](ProcessId process, const auto& request, Message&) {
    const auto srq = targets_.srqs().find(request.srq);
    if (srq == targets_.srqs().end() || srq->second.owner != process) return Answer<Empty>{ENOENT};
    targets_.srqs().erase(srq);
    return Answer<Empty>{};
  });
}

void XrcService::HandleTargets(ControlServer& server) {
  Handle<OpenXrcTarget>(server, [this](ProcessId process, const auto& request, Message&) {
    return OpenTarget(process, request);
  });
  Handle<CloseXrcTarget>(server, [this](ProcessId process, const auto& request, Message&) {
    XrcTargets::Target* target = HeldTarget(process, request.qp);
    if (target == nullptr) return Answer<Empty>{ENOENT};
    target->handles.erase(target->handles.find(process));
    DropIfUnused(*target);
    return Answer<Empty>{};
  });
  Handle<ModifyXrcTarget>(server, [this](ProcessId process, const auto& request, Message&) {
    XrcTargets::Target* target = HeldTarget(process, request.qp);
    if (target == nullptr) return Answer<roce::Reason>{ENOENT};
    return Answer<roce::Reason>{0, targets_.Modify(*target, request.attributes, request.mask)};
  });
  Handle<QueryXrcTarget>(server, [this](ProcessId process, const auto& request, Message&) {
    const XrcTargets::Target* target = HeldTarget(process, request.qp);
    if (target == nullptr) return Answer<roce::QpAttributes>{ENOENT};
    return Answer<roce::QpAttributes>{0, target->qp->Query()};
  });
}

Answer<uint32_t> XrcService::OpenDomain(ProcessId process, const OpenXrcDomain& request,
                                        Message& message) {
  if (request.device >= processes_.devices_per_host()) return {ENODEV};
  Domain domain{.device = processes_.DeviceOf(*processes_.Find(process), request.device),
                .handles = {process}};
  if (!message.descriptors.empty()) {
    const int fd = message.descriptors.front().get();
    struct stat status {};
    if (fstat(fd, &status) != 0) return {errno};
    domain.key = FileKey(domain.device, status.st_dev, status.st_ino);
    const auto found = std::find_if(domains_.begin(), domains_.end(), [&](const auto& other) {
      return other.second.key == domain.key;
    });
    // The errors are those of Linux.
    if (found != domains_.end()) {
      if ((request.open_flags & O_EXCL) != 0) return {EINVAL};
      found->second.handles.insert(process);
      return {0, found->first};
    }
    if ((request.open_flags & O_CREAT) == 0) return {EAGAIN};
    // Not the caller's own descriptor, which would keep its locks.
    const std::string path = "/proc/self/fd/" + std::to_string(fd);
    domain.file = Descriptor(open(path.c_str(), O_PATH | O_CLOEXEC));
  }
  if (domains_.size() == kMaxXrcDomains) return {ENOMEM};
  domains_[next_domain_] = std::move(domain);
  return {0, next_domain_++};
}

Answer<uint32_t> XrcService::OpenTarget(ProcessId process, const OpenXrcTarget& request) {
  const Domain* domain = HeldDomain(process, request.domain);
  if (domain == nullptr) return {EINVAL};
  const uint32_t qp = request.qp != 0 ? request.qp : qps_.Allocate({kEngineId}, domain->device);
  if (qp == 0) return {ENOMEM};
  XrcTargets::Target* target =
      request.qp != 0 ? targets_.Find(qp) : &targets_.Create(qp, request.domain);
  if (target == nullptr || target->qp->config().xrc_domain != request.domain) return {EINVAL};
  target->handles.insert(process);
  return {0, qp};
}

const XrcService::Domain* XrcService::HeldDomain(ProcessId process, uint32_t id) const {
  const auto found = domains_.find(id);
  return found != domains_.end() && found->second.handles.contains(process) ? &found->second
                                                                            : nullptr;
}

XrcTargets::Target* XrcService::HeldTarget(ProcessId process, uint32_t qp) {
  XrcTargets::Target* target = targets_.Find(qp);
  return target != nullptr && target->handles.contains(process) ? target : nullptr;
}

void XrcService::DropIfUnused(XrcTargets::Target& target) {
  if (!target.handles.empty()) return;
  qps_.Close(target.qp->config().number, Now());
  targets_.Destroy(target);
}

void XrcService::OnProcessGone(ProcessId id) {
  for (auto next = targets_.all().begin(); next != targets_.all().end();) {
    XrcTargets::Target& target = *targets_.Find((next++)->first);
    target.handles.erase(id);
    DropIfUnused(target);
  }
  targets_.OnProcessGone(id);
  for (auto& [number, domain] : domains_) domain.handles.erase(id);
  std::erase_if(domains_, [](const auto& domain) { return domain.second.handles.empty(); });
}

}  // namespace uroce::pmd
