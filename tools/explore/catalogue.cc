#include "tools/explore/catalogue.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace uroce::explore {
namespace {

using absl::StrCat;

// Long enough for a peer to take several steps, and shorter than any timeout should be.
constexpr char kPause[] = "50ms";

enum Trait : uint8_t {
  kDies = 1,   // A step of making or using a connection, at which something may die.
  kRaces = 2,  // Events may come in another order around it.
};

struct CallInfo {
  std::string_view verb;
  // What its manual page names, or else what Linux and its providers return. The likeliest is
  // first.
  const char* errors;
  int traits = 0;
};

// The calls that destroy fail only if their object is in use. No fault can make that true.
constexpr CallInfo kCalls[] = {
    {"open_device", "ENOMEM EMFILE ENODEV"},
    {"query_device", "EIO"},
    {"query_port", "EIO"},
    {"query_qp", "EIO"},
    {"query_srq", "EIO"},
    {"alloc_pd", "ENOMEM"},
    {"alloc_td", "ENOMEM EOPNOTSUPP"},
    {"alloc_parent_domain", "ENOMEM EOPNOTSUPP"},
    {"alloc_mw", "ENOMEM EOPNOTSUPP"},
    {"alloc_dm", "ENOMEM EOPNOTSUPP"},
    {"alloc_null_mr", "ENOMEM EOPNOTSUPP"},
    {"open_xrcd", "ENOMEM EOPNOTSUPP"},
    {"open_qp", "ENOMEM EINVAL"},
    {"reg_mr", "ENOMEM EFAULT EPERM"},
    {"reg_dm_mr", "ENOMEM"},
    {"reg_dmabuf_mr", "ENOMEM EOPNOTSUPP"},
    {"rereg_mr", "ENOMEM"},
    {"advise_mr", "ENOMEM EFAULT EOPNOTSUPP"},
    {"create_comp_channel", "EMFILE ENOMEM"},
    {"create_cq", "ENOMEM EINVAL"},
    {"resize_cq", "ENOMEM EOPNOTSUPP"},
    {"create_srq", "ENOMEM EINVAL EOPNOTSUPP"},
    {"modify_srq", "EINVAL"},
    {"create_qp", "ENOMEM EINVAL"},
    {"modify_qp", "EINVAL ETIMEDOUT", kDies | kRaces},
    {"destroy_qp", "", kRaces},
    {"create_ah", "ENOMEM ETIMEDOUT"},
    {"attach_mcast", "ENOMEM"},
    {"post_send", "ENOMEM EINVAL", kDies | kRaces},
    {"wr_complete", "ENOMEM EINVAL", kDies | kRaces},
    {"bind_mw", "ENOMEM"},
    {"post_recv", "ENOMEM", kDies | kRaces},
    {"post_srq_recv", "ENOMEM", kRaces},
    {"poll_cq", "EIO", kDies | kRaces},
    {"req_notify_cq", "EIO", kRaces},
    {"get_cq_event", "EINTR EIO", kDies | kRaces},
    {"rdma_create_event_channel", "EMFILE ENODEV"},
    {"rdma_create_id", "ENOMEM"},
    {"rdma_bind_addr", "EADDRINUSE ENODEV"},
    {"rdma_listen", "EADDRINUSE"},
    {"rdma_resolve_addr", "ENODEV ENOMEM"},
    {"rdma_resolve_route", "ENOMEM"},
    {"rdma_connect", "ENOMEM EINVAL", kRaces},
    {"rdma_accept", "EINVAL ENOMEM", kDies | kRaces},
    {"rdma_reject", "ENOMEM"},
    {"rdma_init_qp_attr", "EINVAL"},
    {"rdma_get_cm_event", "EINTR", kDies | kRaces},
    {"rdma_disconnect", "", kDies | kRaces},
    {"rdma_set_option", "EINVAL"},
    {"rdma_join_multicast", "ENOMEM"},
    {"rdma_migrate_id", "EINVAL"},
};

}  // namespace

std::string FunctionOfVerb(const std::string& verb) {
  return verb.starts_with("rdma_") ? verb : "ibv_" + verb;
}

bool CanFail(std::string_view function) {
  if (function.starts_with("ibv_")) function.remove_prefix(4);
  const CallInfo* info = std::ranges::find(kCalls, function, &CallInfo::verb);
  return info != std::end(kCalls) && *info->errors != '\0';
}

std::vector<Candidate> CandidatesAt(const Call& call, const std::string& process, bool has_peers) {
  std::vector<Candidate> all;
  const CallInfo* info = std::ranges::find(kCalls, call.verb, &CallInfo::verb);
  if (info == std::end(kCalls)) return all;
  const std::string function = FunctionOfVerb(call.verb);
  const auto add = [&](const std::string& label, const std::string& effect,
                       const std::string& story, Rank rank) {
    all.push_back({{effect, process, call.site, call.nth, call.verb, story, label == "pause"},
                   call.nth == 1 ? label : label + ", 2nd call",
                   rank});
  };
  // The second call of a site gets only the first error of each sort.
  Rank rank = call.nth == 1 ? Rank::kFirstError : Rank::kStep;
  const std::vector<std::string> errors = absl::StrSplit(info->errors, ' ', absl::SkipEmpty());
  for (const std::string& error : errors) {
    add(error, StrCat("fail=", call.verb, error == "ENOMEM" ? "" : ",errno=" + error),
        StrCat(function, " failed", error == "ENOMEM" ? "" : " with " + error),
        std::exchange(rank, Rank::kOtherError));
    if (call.nth > 1) break;
  }
  rank = call.nth == 1 ? Rank::kFirstError : Rank::kStep;
  for (const std::string& status : call.statuses) {
    add(status, StrCat("status=", status, ",at=", call.verb),
        StrCat(status, " for the request of ", function), std::exchange(rank, Rank::kOtherError));
    if (call.nth > 1) break;
  }
  if (call.nth > 1) return all;

  const auto add_step = [&](const std::string& label, const char* effect, const char* story,
                            Rank order) {
    add(label, StrCat(effect, ",at=", call.verb), StrCat(story, " in ", function), order);
  };
  if ((info->traits & kRaces) != 0) {
    add_step("pause", StrCat("pause=", kPause).c_str(), "a pause", Rank::kStep);
  }
  if ((info->traits & kDies) == 0) return all;
  if (has_peers) add_step("kill", "kill", "the death of a process", Rank::kStep);
  if (!call.connected) return all;
  add_step("qp-error", "qp-error", "a QP failed", Rank::kStep);
  add_step("fatal", "fatal", "the device failed", Rank::kRareStep);
  add_step("link-down", "link-down", "the port went down", Rank::kRareStep);
  if (has_peers) {
    add_step("host dies", "kill,link-down", "the silent death of a host", Rank::kRareStep);
  }
  return all;
}

std::vector<Candidate> CandidatesFor(const Packets& packets, const std::string& process,
                                     uint64_t last) {
  const bool of_cm = packets.operation.starts_with("cm");
  const std::string what = StrCat(packets.operation, of_cm ? " message" : " packet",
                                  packets.process.empty() ? "" : " of " + packets.process);
  std::vector<Candidate> all;
  const auto add = [&](const char* label, const std::string& effect, const std::string& which,
                       const char* fate, Rank rank) {
    const std::string number = which == "last"    ? StrCat(",packet=", last)
                               : which == "first" ? ",packet=1"
                                                  : "";
    all.push_back({{.effect = StrCat(effect, ",op=", packets.operation,
                                     process.empty() ? "" : ",dir=tx", number),
                    .process = process,
                    .story = StrCat(number.empty() ? "" : "the ", which, " ", what, " was ", fate),
                    .hidden = packets.reliable && !number.empty()},
                   label,
                   rank});
  };
  add("lost", "loss", "first", "lost", Rank::kErrorPath);
  add("late", StrCat("delay=", kPause), "first", "late", Rank::kStep);
  add("doubled", "duplicate", "first", "doubled", Rank::kStep);
  if (last > 1) add("last one lost", "loss", "last", "lost", Rank::kStep);
  if (of_cm) add("all lost", "loss", "every", "lost", Rank::kRareStep);
  return all;
}

}  // namespace uroce::explore
