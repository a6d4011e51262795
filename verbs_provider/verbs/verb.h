#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <string>
#include <string_view>
#include <tuple>

#include "roce/reasons/reason.h"
#include "roce/text.h"
#include "verbs_provider/calls/watched_call.h"
#include "verbs_provider/process/kept_errno.h"

// The way into every verb, and how a verb says no.
namespace uroce::verbs_provider {

// Keeps the reason until the verb returns, which then prints it.
void NoteReason(int error, const std::string& reason, bool only_if_verbose);

// Ends a verb that returns an errno. The reason is given in pieces, as to StrCat. Without one, the
// last that was given for this errno stands.
inline int Refuse(int error) {
  if (error != 0) errno = error;
  return error;
}
template <typename... Pieces>
[[gnu::cold, gnu::noinline]] int Refuse(int error, const Pieces&... reason) {
  NoteReason(error, text::StrCat(reason...), false);
  return Refuse(error);
}

// The same with a reason that the transport gave.
int Refuse(int error, const roce::Reason& reason);

// The same for a refusal that correct programs provoke, to find a limit or a capability.
template <typename... Pieces>
[[gnu::cold, gnu::noinline]] int Probe(int error, const Pieces&... reason) {
  NoteReason(error, text::StrCat(reason...), true);
  return Refuse(error);
}

// Ends a verb that returns a pointer.
template <typename... Pieces>
std::nullptr_t Fail(int error, const Pieces&... reason) {
  Refuse(error, reason...);
  return nullptr;
}

// Each of these returns an errno, and gives the reason. Those named Check return 0 if all is well.
int CheckLimit(const char* field, uint64_t value, const char* limit_name, uint64_t limit);
int CheckFlags(int error, const char* field, uint64_t flags, uint64_t known);
// A struct that the program passed is null, of another context or overwritten.
int RefuseUnknown(const char* kind, int error = ENOENT);
int RefuseForProfile(const char* capability);

// Returns 0, or the errno of a fault.
int InjectedFailure(const WatchedCall& call);
// The errors with which the first request of a post could complete. See post_faults.cc.
const char* StatusesOf(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** /*bad*/);
const char* StatusesOf(ibv_qp* qp, ibv_recv_wr* /*first*/, ibv_recv_wr** /*bad*/);
const char* StatusesOf(ibv_qp_ex* qp);
const char* StatusesOf(auto... /*of_any_other_verb*/) { return ""; }
// Has the next request that the QP takes complete with that status.
void Doom(void* qp, bool receive, int status);
// Prints the line for a verb that has failed, and leaves errno at `error`.
void ReportRefusal(const std::string& object, std::string_view verb, int error);

// What messages call the object that a verb is about.
std::string NameOf(const ibv_context* context);
std::string NameOf(const ibv_device* device);
std::string NameOf(const ibv_pd* pd);
std::string NameOf(const ibv_mr* mr);
std::string NameOf(const ibv_mw* mw);
std::string NameOf(const ibv_cq* cq);
std::string NameOf(const ibv_srq* srq);
std::string NameOf(const ibv_qp* qp);
inline std::string NameOf(const ibv_qp_ex* qp) { return NameOf(&qp->qp_base); }
inline std::string NameOf(const void* /*nameless*/) { return {}; }

// A verb's name without "ibv_".
template <size_t kSize>
struct VerbName {
  // NOLINTNEXTLINE(google-explicit-constructor): a literal has to serve as a template argument.
  constexpr VerbName(const char (&name)[kSize]) { std::copy_n(name, kSize, letters); }
  constexpr std::string_view view() const { return {letters, kSize - 1}; }

  char letters[kSize]{};
};

template <VerbName kName, auto kFunction>
struct VerbEntry;

template <VerbName kName, typename Result, typename First, typename... Rest,
          Result (*kFunction)(First, Rest...)>
struct VerbEntry<kName, kFunction> {
  static Result Call(First first, Rest... rest) {
    if (calls_are_watched.load(std::memory_order_relaxed)) [[unlikely]] {
      return CallWatched(first, rest...);
    }
    return CarryOut(first, rest...);
  }

 private:
  [[gnu::cold, gnu::noinline]] static Result CallWatched(First first, Rest... rest) {
    const WatchedCall call(kName.view(), StatusesOf(first, rest...));
    if (const int error = InjectedFailure(call); error != 0) {
      LeaveUndone(first, rest...);
      return Report(first, error);
    }
    if (call.status() != 0) Doom(first, kName.view() == "post_recv", call.status());
    return CarryOut(first, rest...);
  }

  static Result CarryOut(First first, Rest... rest) {
    int error = 0;
    try {
      const KeptErrno kept;
      const Result result = kFunction(first, rest...);
      if constexpr (std::is_pointer_v<Result>) {
        if (result != nullptr) return result;
        error = errno;
      } else {
        if (result == 0) return 0;
        error = result;
      }
    } catch (const std::bad_alloc&) {
      // The deepest queues take hundreds of megabytes, which `ulimit -v` may not allow.
      error = Refuse(ENOMEM, "the process has no memory for it");
    }
    return Report(first, error);
  }

  [[gnu::cold, gnu::noinline]] static Result Report(First first, int error) {
    ReportRefusal(NameOf(first), kName.view(), error);
    if constexpr (std::is_pointer_v<Result>) {
      return nullptr;
    } else {
      return error;
    }
  }

  // What a post owes its caller even when it fails.
  static void LeaveUndone([[maybe_unused]] First first, [[maybe_unused]] Rest... rest) {
    if constexpr (kName.view() == "wr_complete") {
      first->wr_abort(first);
    } else if constexpr (kName.view().starts_with("post_")) {
      const auto [request, bad] = std::tuple(rest...);
      if (bad != nullptr) *bad = request;
    }
  }
};

// `kFunction` as programs call it: a fault can fail it, and a failure is explained.
template <VerbName kName, auto kFunction>
inline constexpr auto kVerb = &VerbEntry<kName, kFunction>::Call;

}  // namespace uroce::verbs_provider
