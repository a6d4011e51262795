#include "verbs_provider/verbs/verb.h"

#include <array>
#include <cstring>
#include <utility>

#include "pmd/ipc/os/shortage.h"
#include "roce/explain/describe.h"
#include "verbs_provider/calls/journal.h"
#include "verbs_provider/runtime/log.h"

namespace uroce::verbs_provider {
namespace {

// It has no destructor, since programs call verbs while their threads end.
struct NotedReason {
  int error = 0;
  bool only_if_verbose = false;
  std::array<char, 400> text{};
  roce::Reason details{};
};
thread_local NotedReason last_reason;

std::string DefaultReason(int error) {
  if (error == EMFILE) return pmd::ErrorText(error);
  return error == EIO ? "the device is dead: it has failed, its engine has gone, or this process "
                        "is a forked child of the one that opened it"
                      : std::strerror(error);
}

}  // namespace

void NoteReason(int error, const std::string& reason, bool only_if_verbose) {
  last_reason = {error, only_if_verbose};
  reason.copy(last_reason.text.data(), last_reason.text.size() - 1);
}

int Refuse(int error, const roce::Reason& reason) {
  last_reason = {.error = error, .details = reason};
  return Refuse(error);
}

int CheckLimit(const char* field, uint64_t value, const char* limit_name, uint64_t limit) {
  if (value <= limit) return 0;
  return Refuse(EINVAL, field, " is ", value, ", above the device's ", limit_name, " of ", limit);
}

int CheckFlags(int error, const char* field, uint64_t flags, uint64_t known) {
  if ((flags & ~known) == 0) return 0;
  return Refuse(error, field, " has the bits 0x", text::Hex(flags & ~known),
                ", which the device does not support");
}

int RefuseUnknown(const char* kind, int error) {
  return Refuse(error, "the ", kind, " is missing, of another context, or has a wrong handle");
}

int RefuseForProfile(const char* capability) {
  return Refuse(EOPNOTSUPP, "the device's profile lacks ", capability);
}

int InjectedFailure(const WatchedCall& call) {
  return call.error() == 0 ? 0 : Refuse(call.error(), "a fault was injected");
}

void ReportRefusal(const std::string& object, std::string_view verb, int error) {
  if (last_reason.error != error) NoteReason(error, DefaultReason(error), false);
  const NotedReason noted = std::exchange(last_reason, {});
  roce::Explanation line = roce::ExplanationOfRefusal(object, "ibv_" + std::string(verb), error,
                                                      noted.text.data(), noted.details);
  line.only_if_verbose = noted.only_if_verbose;
  Say(line);
  if (error == EIO) NoteBadNews("EIO");
  errno = error;
}

std::string NameOf(const ibv_context* context) { return NameOf(context->device); }
std::string NameOf(const ibv_device* device) { return device->name; }
std::string NameOf(const ibv_pd* pd) { return text::StrCat("PD ", pd->handle); }
std::string NameOf(const ibv_mr* mr) { return text::StrCat("MR lkey 0x", text::Hex(mr->lkey)); }
std::string NameOf(const ibv_mw* mw) { return text::StrCat("window 0x", text::Hex(mw->rkey)); }
std::string NameOf(const ibv_cq* cq) { return text::StrCat("CQ ", cq->handle); }
std::string NameOf(const ibv_srq* srq) { return text::StrCat("SRQ ", srq->handle); }
std::string NameOf(const ibv_qp* qp) { return text::StrCat("QP ", qp->qp_num); }

}  // namespace uroce::verbs_provider
