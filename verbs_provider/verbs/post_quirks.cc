#include "verbs_provider/verbs/post_quirks.h"

#include "verbs_provider/runtime/log.h"
#include "verbs_provider/verbs/qp.h"

namespace uroce::verbs_provider {

bool HasPostQuirks(const pmd::Profile& profile, const ibv_qp_cap& capacity) {
  return !profile.atomics || profile.max_sge_rd < capacity.max_send_sge ||
         profile.max_msg_sz < roce::kMaxMessageBytes || profile.empty_sge_is_2gib ||
         profile.bad_opcode_completes || pmd::TakesEarlyPosts(profile);
}

int CheckAgainstProfile(const Qp& qp, const roce::SendRequest& request,
                        std::span<const roce::Sge> list) {
  using enum roce::SendOpcode;
  const pmd::Profile& profile = qp.owner().profile();
  if (!profile.atomics && (request.opcode == kCompareSwap || request.opcode == kFetchAdd)) {
    return Refuse(EINVAL, "wr_id 0x", text::Hex(request.id),
                  " is an atomic, and the device's atomic_cap is IBV_ATOMIC_NONE");
  }
  if (request.opcode == kRead &&
      CheckLimit("a read's num_sge", list.size(), "max_sge_rd", profile.max_sge_rd) != 0) {
    return EINVAL;
  }
  // Past its own limit the transport gives an error completion.
  if (profile.max_msg_sz == roce::kMaxMessageBytes) return 0;
  return CheckLimit("the length", roce::TotalLength(list), "max_msg_sz", profile.max_msg_sz);
}

void ReinterpretLengths(const Object& queue, uint64_t id, std::span<roce::Sge> list) {
  if (!queue.owner().profile().empty_sge_is_2gib) return;
  for (roce::Sge& sge : list) {
    if (sge.length != 0) continue;
    sge.length = roce::kMaxMessageBytes;
    const std::string wr_id = text::StrCat("0x", text::Hex(id));
    Say({"empty-sge",
         text::StrCat(queue.Name(), ": wr_id ", wr_id,
                      " has an SGE of length 0, which the device's profile reads as 2 GiB. "
                      "Leave that SGE out"),
         {{"object", queue.Name()}, {"wr_id", wr_id}}});
  }
}

bool LosesEarlyPost(const Qp& qp, uint64_t id, roce::QpState first_state) {
  const roce::QpState state = qp.transport()->state();
  const pmd::Profile& profile = qp.owner().profile();
  if (state >= first_state || !pmd::TakesEarlyPosts(profile)) return false;
  if (profile.early_post == pmd::EarlyPost::kHeld && first_state == roce::QpState::kRts) {
    return false;
  }
  const std::string wr_id = text::StrCat("0x", text::Hex(id));
  Say({"early-post-lost",
       text::StrCat(qp.Name(), ": wr_id ", wr_id, " is posted in ", std::string(NameOf(state)),
                    ", so the device's profile loses it. Post it from ",
                    std::string(NameOf(first_state)), " on"),
       {{"qp", qp.number()}, {"wr_id", wr_id}}});
  return true;
}

}  // namespace uroce::verbs_provider
